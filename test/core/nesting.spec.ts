import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { setTimeout as realSleep } from 'node:timers/promises';
import { describe, expect, jest, test } from '@jest/globals';
import { Scope } from '../../lib/core/call/scope.js';
import { gate } from '../support/wait.mjs';
import { leftRunning, Room, times } from '../contract/suite/helpers.js';
import { advance, appAndRival, block, never, outcomeAfter, sleep } from './engine.js';
import { useVirtualTime } from './engine.js';

useVirtualTime();

/** Nests `rounds` deep, with or without waiting for each level, and stays in the innermost. */
async function nest(locks, rounds, awaited, onRound: any = () => {}) {
  const [innermost, leave] = [gate(), gate()];
  const errors: any[] = [];
  const step = (round) =>
    locks
      .withLock('k', (lock) => {
        onRound(round, lock);
        if (round === rounds) return (innermost.open(lock), leave.promise);
        return awaited ? step(round + 1) : leftRunning(locks, () => step(round + 1));
      })
      .catch((error) => void errors.push(error.code ?? error));
  const done = step(1);
  return { lock: await innermost.promise, errors, leave: () => (leave.open(), done) };
}

describe.each([
  ['that each start the next and return', false],
  ['that each wait for the next', true],
])('nested calls %s', (_, awaited) => {
  test('free the key after 20,000 rounds', async () => {
    const { locks, rival } = appAndRival();
    const { leave, errors } = await nest(locks, 20_000, awaited);
    expect(await rival.isLocked('k')).toBe(true);
    await leave();
    await advance(0);
    expect([await rival.isLocked('k'), errors]).toEqual([false, []]);
  });

  test.each([
    ['a forced unlock', ({ rival }) => rival.forceUnlock('k')],
    ['an outage', ({ store }) => (store.overrides.renew = () => Promise.reject(new Error('down')))],
  ])('tell the innermost of %s', async (_, fault) => {
    const rig = appAndRival();
    const { lock, leave, errors } = await nest(rig.locks, 6000, awaited);
    const { signal } = lock;
    await fault(rig);
    await advance(20_000);
    expect([signal.aborted, lock.isHeld]).toEqual([true, false]);
    await leave();
    await advance(0);
    expect(new Set(errors)).toEqual(new Set(['LOCK_LOST']));
  });
});

test('a look at the async stack reads no more frames for a far holder than for a near one', async () => {
  const { locks } = appAndRival();
  const capture = Error.captureStackTrace.bind(Error);
  let most = 0;
  const spy = jest.spyOn(Error, 'captureStackTrace').mockImplementation((...args) => {
    most = Math.max(most, Error.stackTraceLimit);
    capture(...args);
  });
  const step = (depth) =>
    locks.withLock(`k${depth}`, async () => {
      await locks.withLock('k0', () => {}, { waitMs: 0 });
      if (depth < 400) await step(depth + 1);
    });
  await step(0).finally(() => spy.mockRestore());
  expect(most).toBeGreaterThan(0);
  expect(most).toBeLessThanOrEqual(256);
});

/** How many of the objects survive garbage collection. */
async function countKept(refs: WeakRef<object>[]) {
  setFlagsFromString('--expose-gc');
  // While V8 optimises a function in the background, it keeps what that function last saw.
  let kept = refs.length;
  for (let tries = 0; kept > 0 && tries < 50; tries++) {
    await realSleep(20);
    runInNewContext('gc')();
    kept = refs.filter((ref) => ref.deref()).length;
  }
  return kept;
}

test('calls that have ended are not kept in memory by the one that runs', async () => {
  const signals: WeakRef<object>[] = [];
  const watch = (round, lock) => round % 10 === 0 && signals.push(new WeakRef(lock.signal));
  const { leave } = await nest(appAndRival().locks, 205, false, watch);
  expect([signals.length, await countKept(signals)]).toEqual([20, 0]);
  await leave();
});

test('closed scopes are not kept in memory by the one that is open', async () => {
  const closed: WeakRef<object>[] = [];
  let scope = new Scope([], undefined, Infinity, {} as any, '');
  for (let round = 1; round <= 205; round++) {
    const next = new Scope([], scope, Infinity, {} as any, '');
    scope.close();
    if (round % 10 === 0) closed.push(new WeakRef(scope));
    scope = next;
  }
  expect([closed.length, await countKept(closed), scope.isOpen]).toEqual([20, 0, true]);
});

test.each([
  ['share a read lock', { mode: 'read' }, { mode: 'read' }, 10],
  ['take turns within one permit', { limit: 3 }, { limit: 3 }, 1],
  ['take turns within one capped read', { mode: 'read', limit: 3 }, { mode: 'read', limit: 3 }, 1],
  ['take turns under an exclusive lock, where each may nest a write', {}, { mode: 'read' }, 1],
])('ten parallel nested calls %s', async (_, outer, inner, peak) => {
  const [{ locks }, room] = [appAndRival(), new Room()];
  const visit = () => locks.withLock('k', () => room.visit(1, () => sleep(100)), inner as any);
  const call = locks.withLock('k', () => times(10, visit), outer as any);
  expect(await outcomeAfter(1000, call)).toHaveLength(10);
  expect(room.peak).toBe(peak);
});

test("the un-awaited calls of an ended call go before that call's siblings", async () => {
  const [{ locks }, order] = [appAndRival(), [] as string[]];
  const run = (name, body: any = () => sleep(10)) =>
    locks.withLock('k', () => (order.push(name), body()));
  const first = () => run('a', () => leftRunning(locks, () => [run('a1'), run('a2')]));
  await outcomeAfter(
    100,
    locks.withLock('k', () => Promise.all([first(), run('b')])),
  );
  expect(order).toEqual(['a', 'a1', 'a2', 'b']);
});

describe("a nested call's maxHoldMs", () => {
  test('aborts its signal on time, and leaves the enclosing lock alone', async () => {
    const { locks } = appAndRival();
    const call = locks.withLock('k', async (outer) => {
      const watch = async ({ signal }) => [
        await sleep(99).then(() => signal.aborted),
        await sleep(2).then(() => signal.aborted),
      ];
      const error = await locks.withLock('k', watch, { maxHoldMs: 100 }).catch((e) => e);
      return [error.code, error.result, outer.isHeld];
    });
    expect(await outcomeAfter(200, call)).toEqual(['LOCK_LOST', [false, true], true]);
  });

  test('also ends the renewals for the un-awaited call that it leaves behind', async () => {
    const { locks, rival } = appAndRival({ defaults: { leaseMs: 1000 } });
    const work = () => leftRunning(locks, () => locks.withLock('k', never)).then(() => sleep(200));
    void locks.withLock('k', () => locks.withLock('k', work, { maxHoldMs: 100 }).catch(() => {}));
    await advance(2000);
    expect(await rival.isLocked('k')).toBe(false);
  });

  test.each([0, 500])('stops the renewals once only it is left, after %d ms', async (parentMs) => {
    const { locks, rival } = appAndRival({ defaults: { leaseMs: 1000 } });
    const hang = () => locks.withLock('k', never, { maxHoldMs: 100 });
    void locks.withLock('k', () => leftRunning(locks, hang).then(() => sleep(parentMs)));
    await advance(2000);
    expect(await rival.isLocked('k')).toBe(false);
  });
});

test("a nested call sees at once that the enclosing call's other key has run out", async () => {
  const { locks } = appAndRival({ defaults: { leaseMs: 1000 } });
  let isHeld;
  const call = locks.withLocks(['a', 'b'], async ([a]) => {
    await a!.extend(60_000);
    await locks.withLock('a', (lock) => (block(2000), (isHeld = lock.isHeld)));
  });
  await expect(call).rejects.toMatchObject({ code: 'LOCK_LOST', key: 'b' });
  expect(isHeld).toBe(false);
});

describe('parallel nested calls under several keys', () => {
  const child = (locks, [first, second], awaited = true) =>
    locks.withLock(first, async () => {
      await (awaited ? sleep(5) : undefined);
      const inner = () => locks.withLock(second, () => 'ran');
      return awaited ? inner() : leftRunning(locks, inner);
    });

  test.each([[['ab', 'ba']], [['ab', 'bc', 'ca']]])(
    'name a deadlock at once: %j',
    async (orders) => {
      const { locks } = appAndRival();
      const call = locks.withLocks(['a', 'b', 'c'], () =>
        Promise.all(orders.map((keys) => child(locks, keys as any).catch((e) => e.message))),
      );
      const outcomes = (await outcomeAfter(10, call)).toSorted();
      expect(outcomes).toEqual([expect.stringMatching(/deadlock/), ...orders.slice(1).fill('ran')]);
    },
  );

  test('see no deadlock where nobody waits for the inner calls, or the order is one', async () => {
    const { locks } = appAndRival();
    const call = locks.withLocks(['a', 'b'], async () => {
      const started = await times(2, (i) => child(locks, i ? ['a', 'b'] : ['b', 'a'], false));
      return Promise.all([...started.flat(), ...(await times(2, () => child(locks, ['a', 'b'])))]);
    });
    expect(await outcomeAfter(50, call)).toEqual(['ran', 'ran', 'ran', 'ran']);
  });
});

test('a lazy thenable runs inside the scope', async () => {
  const { locks } = appAndRival({ strict: true });
  // oxlint-disable-next-line unicorn/no-thenable
  const lazy = (start): any => ({
    then: (...handlers) => (async () => start())().then(...handlers),
  });
  expect(await locks.withLock('k', () => lazy(() => locks.current().key))).toBe('k');
  const nested = lazy(() => locks.withLock('k', () => 'joined', { waitMs: 0 }));
  expect(await locks.withLock('k', () => locks.reenter(() => nested))).toBe('joined');
});
