import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, jest, test } from '@jest/globals';
import { appAndRival, outcomeAfter, sleep, useVirtualTime } from './engine.js';

useVirtualTime();

describe('under strict', () => {
  const join = (locks, key = 'k') =>
    locks.withLock(key, () => 'joined', { waitMs: 0 }).catch((error) => error.code);

  test('reenter lets calls join, also after an await and through another key', async () => {
    const { locks } = appAndRival({ strict: true });
    const outcomes = locks.withLock('k', async () => [
      await join(locks),
      await locks.reenter(() => Promise.resolve().then(() => join(locks))),
      await locks.reenter(() => locks.withLock('other', () => locks.reenter(() => join(locks)))),
    ]);
    expect(await outcomes).toEqual(['LOCK_TIMEOUT', 'joined', 'joined']);
  });

  test("the permission ends at the joined call's body, and when its function settles", async () => {
    const { locks } = appAndRival({ strict: true });
    const outcomes = locks.withLock('k', async () => {
      const [later] = await locks.reenter(() => [sleep(0).then(() => join(locks))]);
      return [await later, await locks.reenter(() => locks.withLock('k', () => join(locks)))];
    });
    expect(await outcomeAfter(5, outcomes)).toEqual(['LOCK_TIMEOUT', 'LOCK_TIMEOUT']);
  });

  test("a permission does not grow to the holder's locks when its giver has ended", async () => {
    const { locks, rival } = appAndRival({ strict: true });
    await rival.acquire('c', { leaseMs: 20, renew: false });
    const inner = () => locks.withLock('c', () => locks.reenter(() => join(locks)));
    const outcome = locks.withLock('k', async () => {
      const [started] = await locks.withLock('stranger', () => locks.reenter(() => [inner()]));
      return started;
    });
    expect(await outcomeAfter(50, outcome)).toBe('LOCK_TIMEOUT');
  });

  test('only a timeout behind the enclosing call names reenter', async () => {
    const { locks, rival, logs } = appAndRival({ strict: true });
    await rival.acquire('busy');
    const fail = (key) => locks.withLock(key, () => {}).catch((error) => error.message);
    const call = locks.withLock('k', () => Promise.all([fail('k'), fail('busy')]));
    const [own, other] = await outcomeAfter(2100, call);
    expect(own).toMatch(/its own enclosing call.*locks\.reenter/);
    expect(other).not.toMatch(/reenter/);
    expect(logs).toEqual([own]);
  });

  test('current() needs a key under several, however they were taken', async () => {
    const { locks } = appAndRival({ strict: true });
    const current = () => locks.current().key;
    const refused = { code: 'LOCK_CONFIG', message: expect.stringContaining('current(key)') };
    await expect(locks.withLocks(['a', 'b'], current)).rejects.toMatchObject(refused);
    const nested = (key) =>
      locks.withLock('a', () => locks.reenter(() => locks.withLock(key, current)));
    await expect(nested('b')).rejects.toMatchObject(refused);
    expect(await nested('a')).toBe('a');
    expect(await locks.withLocks(['a', 'b'], () => locks.current('b').key)).toBe('b');
  });
});

describe('without strict, one warning for each label', () => {
  test('about an ambiguous current()', async () => {
    const { locks, logs } = appAndRival();
    for (const label of ['transfer', 'transfer', 'swap']) {
      await locks.withLock('a', () => locks.current(), { label: 'one key' });
      expect(await locks.withLocks(['b', 'a'], () => locks.current().key, { label })).toBe('a');
    }
    expect(logs).toEqual(
      [/transfer.*several/, /swap.*several/].map((text) => expect.stringMatching(text)),
    );
  });
});

describe('inTransaction', () => {
  const transactions = new AsyncLocalStorage<boolean>();
  const transaction = (fn) => transactions.run(true, fn);
  const start = () => appAndRival({ inTransaction: () => transactions.getStore() === true });

  test.each<[string, any]>([
    ['withLock', (locks, work) => locks.withLock('k', work)],
    ['withLocks', (locks, work) => locks.withLocks(['held', 'k'], work)],
    ['runOnce', (locks, work) => locks.runOnce('k', work, { windowMs: 1000 })],
    ['resume', (locks, work, ticket) => locks.resume(ticket, work)],
    ['handOver', (locks) => locks.current().handOver()],
  ])('refuses %s before anything is taken', async (_, call) => {
    const [{ locks, store }, work] = [start(), jest.fn()];
    const ticket = await (await locks.acquire('ticket')).handOver();
    await locks.withLock('held', async () => {
      store.calls.length = 0;
      await expect(transaction(() => call(locks, work, ticket))).rejects.toMatchObject({
        code: 'LOCK_CONFIG',
        message: expect.stringContaining('inside a transaction'),
      });
      expect([store.calls, work.mock.calls]).toEqual([[], []]);
    });
    expect(await locks.isLocked('held')).toBe(false);
  });

  test('lets through a call that joins, a call that opts out, and a handle', async () => {
    const { locks } = start();
    const calls = () => [
      locks.withLock('held', () => 1),
      locks.withLock('k', () => 2, { allowInTransaction: true }),
      locks.acquire('handle').then(() => 3),
    ];
    const results = locks.withLock('held', () => transaction(() => Promise.all(calls())));
    expect(await results).toEqual([1, 2, 3]);
  });
});

describe("onLost: 'return'", () => {
  test.each([
    [{ defaults: { onLost: 'return' } }, {}, 'booked'],
    [{}, { onLost: 'return' }, 'booked'],
    [{ defaults: { onLost: 'return' } }, { onLost: 'throw' }, 'LOCK_LOST'],
  ])('with %j and %j gives %s, and logs the loss', async (options, callOptions: any, expected) => {
    const { locks, rival, logs } = appAndRival(options);
    const book = () => rival.forceUnlock('k').then(() => 'booked');
    expect(await locks.withLock('k', book, callOptions).catch((e) => e.code)).toBe(expected);
    expect(logs).toEqual([expect.stringContaining('was lost')]);
  });

  test('does not make a call run, or seem to have run, under a lost lock', async () => {
    const [{ locks }, work] = [appAndRival({ defaults: { onLost: 'return' } }), jest.fn()];
    const call = locks.withLock('k', () =>
      locks.forceUnlock('k').then(() => locks.withLock('k', work)),
    );
    await expect(call).rejects.toMatchObject({ code: 'LOCK_LOST' });
    expect(work).not.toHaveBeenCalled();
  });
});

describe('fence refuses, and names the cure,', () => {
  const tx: any = { query: jest.fn() };

  test.each<[string, string, any]>([
    ['under no lock', 'LOCK_NOT_HELD', (locks) => locks.fence(tx)],
    [
      'after its call has ended, though an outer lock is held',
      'LOCK_NOT_HELD',
      (locks) =>
        locks.withLock('leader', async () => {
          const [late] = await locks.withLock('k', () => [sleep(0).then(() => locks.fence(tx))]);
          await late;
        }),
    ],
    [
      'on a released handle',
      'LOCK_NOT_HELD',
      (locks) => locks.acquire('k').then((lock) => lock.release().then(() => lock.fence(tx))),
    ],
    [
      'under a read lock',
      'LOCK_CONFIG',
      (l) => l.withLock('k', () => l.fence(tx), { mode: 'read' }),
    ],
    ['under a permit', 'LOCK_CONFIG', (l) => l.withLock('k', () => l.fence(tx), { limit: 2 })],
  ])('%s', async (_, code, call) => {
    expect(await outcomeAfter(5, call(appAndRival().locks))).toMatchObject({
      code,
      message: expect.stringMatching(/needs an? (exclusive )?lock|was released/),
    });
    expect(tx.query).not.toHaveBeenCalled();
  });
});
