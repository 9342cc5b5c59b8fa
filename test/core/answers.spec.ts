import { describe, expect, test } from '@jest/globals';
import { MemoryLockStore, StoreError } from 'nestjs-distributed-lock/core';
import { times } from '../contract/suite/helpers.js';
import { gate } from '../support/wait.mjs';
import { advance, appAndRival, intercept, newLocker, outcomeAfter, sleep } from './engine.js';
import { useVirtualTime } from './engine.js';

useVirtualTime();

const slowly = async (send) => {
  const answer = await sleep(2).then(send);
  return sleep(2).then(() => answer);
};

describe('a refusal answers only the calls that it was about', () => {
  test.each([
    [{ mode: 'read' }, {}],
    [{ limit: 3 }, { limit: 3, weight: 3 }],
    [{ limit: 3 }, { mode: 'read' }],
  ])('beside a holder of %j, after a try for %j', async (fits: any, refused: any) => {
    const { locks, rival } = appAndRival();
    await rival.acquire('k', fits);
    const tries = await Promise.all([refused, fits].map((mode) => locks.tryAcquire('k', mode)));
    expect(tries.map((lock) => lock?.isHeld)).toEqual([undefined, true]);
  });

  test('not a call that began after the holder had released', async () => {
    const { locks, rival, store } = appAndRival();
    const [held, reply] = [await rival.acquire('k'), gate()];
    store.overrides.acquire = (send) => send().then((answer) => reply.promise.then(() => answer));
    const early = locks.tryAcquire('k');
    await held.release();
    const late = locks.tryAcquire('k');
    reply.open();
    expect([await early, (await late)?.isHeld]).toEqual([null, true]);
  });

  test('not a reader that came after the writer had left, behind one that has yet to hear', async () => {
    const { locks, rival } = appAndRival({}, { context: { wake() {} } });
    const held = await rival.acquire('k');
    const waiter = locks.acquire('k', { mode: 'read' });
    await advance(10);
    await held.release();
    expect((await locks.tryAcquire('k', { mode: 'read' }))?.isHeld).toBe(true);
    await waiter;
  });

  test('and a failure not a call that began after the store was back', async () => {
    const { locks, store } = appAndRival();
    store.overrides.acquire = () => Promise.reject(new Error('down'));
    const waiter = locks.acquire('k', { mode: 'read' });
    await advance(10);
    store.overrides.acquire = undefined;
    expect((await locks.tryAcquire('k', { mode: 'read' }))?.isHeld).toBe(true);
    await waiter;
  });

  test('but a thousand tries in one tick share two', async () => {
    const { locks, rival, store } = appAndRival();
    await rival.acquire('k');
    expect(new Set(await times(1000, () => locks.tryAcquire('k')))).toEqual(new Set([null]));
    expect(store.count('acquire')).toBe(2);
  });
});

describe('300 keys', () => {
  const keys = Array.from({ length: 300 }, (_, i) => `k${100 + i}`);

  async function requestsAfterWait(busyMs, busyKeys = [keys[0]]) {
    const { locks, rival, store } = appAndRival();
    store.overrides.acquire = slowly;
    for (const [i, key] of busyKeys.entries()) {
      await rival.acquire(key!, { leaseMs: busyMs * (i + 1), renew: false });
    }
    const call = locks.withLocks(keys, (held) => held.length, { waitMs: 10_000, renew: false });
    expect(await outcomeAfter(11_000, call)).toBe(300);
    return store.count('acquire');
  }

  test('cost no more after a long wait for the first', async () => {
    expect(await requestsAfterWait(1200)).toBeLessThan(310);
  });

  test('cost a few requests each when all are busy', async () => {
    expect(await requestsAfterWait(20, keys)).toBeLessThan(300 * 6);
  });
});

describe.each([
  ['rejects with a plain Error', () => Promise.reject(new Error('boom'))],
  ['rejects with text', () => Promise.reject('boom')],
  [
    'throws',
    () => {
      throw new TypeError('boom');
    },
  ],
])('a store that %s', (_, fail) => {
  const unavailable = { code: 'LOCK_UNAVAILABLE', message: expect.stringContaining('boom') };

  test('is unavailable, not busy', async () => {
    const { locks, store } = appAndRival();
    const lock = await locks.acquire('held');
    Object.assign(store.overrides, { acquire: fail, renew: fail, inspect: fail });
    await expect(locks.tryAcquire('k')).rejects.toMatchObject(unavailable);
    expect(await outcomeAfter(2001, locks.acquire('k'))).toMatchObject(unavailable);
    await expect(lock.extend(1)).rejects.toMatchObject(unavailable);
    await expect(locks.inspect('k')).rejects.toMatchObject(unavailable);
  });

  test('in a release still gives the result, and is asked again', async () => {
    const { locks, rival, store } = appAndRival();
    store.overrides.release = fail;
    expect(await locks.withLock('k', () => 'done')).toBe('done');
    store.overrides.release = undefined;
    await advance(201);
    expect(await rival.isLocked('k')).toBe(false);
  });
});

test('a release that the next acquire overtakes reports no loss, and is no contention', async () => {
  const { locks, store } = appAndRival();
  store.overrides.release = (send) => ((store.overrides.release = undefined), sleep(20).then(send));
  const lock = await locks.acquire('k');
  const outcomes = Promise.all([lock.release(), locks.tryAcquire('k').then(Boolean)]);
  expect(await outcomeAfter(21, outcomes)).toEqual([true, true]);
});

describe('failed releases', () => {
  async function withDeadServer() {
    const rig = appAndRival();
    const refusals = { healthy: 0 };
    rig.store.overrides.release = (send, key) => {
      const server = key === 'healthy' ? key : 'dead';
      const fails = server === 'dead' || refusals.healthy-- > 0;
      return fails ? Promise.reject(new StoreError('no', { server })) : send();
    };
    await times(3000, (i) => rig.locks.withLock(`dead:${i}`, () => {}));
    await advance(1000);
    return { ...rig, refusals };
  }

  test.each([1, 3])("don't wait behind a dead server's, when refused %d times", async (count) => {
    const { locks, rival, refusals } = await withDeadServer();
    refusals.healthy = count;
    await locks.withLock('healthy', () => {});
    await advance(200 * count + 5);
    expect(await rival.isLocked('healthy')).toBe(false);
  });

  test('only probe a dead server, and all follow the first success', async () => {
    const { rival, store } = await withDeadServer();
    store.calls.length = 0;
    await advance(1000);
    expect(store.count('release')).toBeLessThanOrEqual(5 * 64);
    store.overrides.release = undefined;
    await advance(210);
    expect(await rival.list()[Symbol.asyncIterator]().next()).toMatchObject({ done: true });
  });
});

test('a wait, a lease and a hold of 30 days last that long', async () => {
  const days30 = 30 * 86_400_000;
  const { locks, rival } = appAndRival();
  const options = { waitMs: days30, leaseMs: days30, maxHoldMs: days30, renew: false };
  const lock = await locks.acquire('k', options);
  await lock.extend(days30);
  await advance(days30 * 0.98);
  expect([lock.isHeld, await rival.isLocked('k')]).toEqual([true, true]);
  await advance(days30 * 0.02);
  expect([lock.signal.aborted, await rival.isLocked('k')]).toEqual([true, false]);
});

test('what a store lacks is refused by name', async () => {
  const members = {
    supportsSharing: undefined,
    transfer: undefined,
    inspect: undefined,
    forceUnlock: undefined,
  };
  const { locker: locks } = newLocker(intercept(new MemoryLockStore(), { members }));
  const lock = await locks.acquire('k');
  const calls = {
    supportsSharing: locks.acquire('r', { mode: 'read' }),
    transfer: lock.handOver(),
    inspect: locks.isLocked('k'),
    keys: locks.list()[Symbol.asyncIterator]().next(),
    forceUnlock: locks.forceUnlock('k'),
  };
  const errors = await Promise.all(Object.values(calls).map((call) => call.catch((e) => e)));
  expect(errors.map(({ code, message }) => [code, /no (\w+)\.$/.exec(message)?.[1]])).toEqual(
    Object.keys(calls).map((member) => ['LOCK_CONFIG', member]),
  );
  expect(lock.isHeld).toBe(true);
});

describe('runOnce', () => {
  const run = (locks, windowMs = 30_000) => locks.runOnce('job', () => 'ran', { windowMs });

  test('rides out a short outage, on one instance only', async () => {
    const { locks, rival, store } = appAndRival();
    store.overrides.acquire = () => Promise.reject(new Error('down'));
    void sleep(900).then(() => (store.overrides.acquire = undefined));
    expect(await outcomeAfter(1500, run(locks))).toBe('ran');
    expect(await run(rival)).toBeUndefined();
  });

  test('runs if it was its own request that marked the window', async () => {
    const { locks, rival, store } = appAndRival();
    // Another instance has the key at the first retry, only to find the window used.
    void sleep(150).then(() => rival.withLock('job', () => sleep(100)));
    store.overrides.acquire = async (send, { key }) => {
      const answer = await send();
      if (key === 'job') return answer;
      store.overrides.acquire = undefined;
      throw new Error('The reply was lost.');
    };
    expect(await outcomeAfter(500, run(locks))).toBe('ran');
  });

  test("gives up before another instance's window is over", async () => {
    const { locks, rival, store, logs } = appAndRival();
    store.overrides.acquire = () => Promise.reject(new Error('down'));
    void sleep(1100).then(() => (store.overrides.acquire = undefined));
    const runs = Promise.all([run(locks, 1000), run(rival, 1000)]);
    expect(await outcomeAfter(3000, runs)).toEqual([undefined, 'ran']);
    expect(logs).toEqual([expect.stringMatching(/Skipped.*down/)]);
  });
});

test('each call that times out has an error of its own, and other errors keep their stacks', async () => {
  const { locks, rival } = appAndRival();
  await rival.acquire('k');
  const fail = () => locks.acquire('k').catch((error) => error);
  const errors = await outcomeAfter(2001, times(100, fail));
  expect(new Set(errors).size).toBe(100);
  expect(errors[99]).toMatchObject({ code: 'LOCK_TIMEOUT', key: 'k' });
  expect(new Error('later').stack).toContain('answers.spec');
});
