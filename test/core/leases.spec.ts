import { describe, expect, jest, test } from '@jest/globals';
import { Room, times } from '../contract/suite/helpers.js';
import { gate } from '../support/wait.mjs';
import { advance, appAndRival, block, never, outcomeAfter, sleep } from './engine.js';
import { useVirtualTime } from './engine.js';

useVirtualTime();

describe('awaitRelease: false', () => {
  const options = { defaults: { awaitRelease: false }, shutdownTimeoutMs: 1000 };

  test.each(['drain', 'close'])('returns before the release, which %s waits for', async (wait) => {
    const [{ locks, rival, store }, answer] = [appAndRival(options), gate()];
    store.overrides.release = (send) => answer.promise.then(send);
    expect(await locks.withLock('k', () => 'done')).toBe('done');
    const waiting = locks[wait]();
    expect(await outcomeAfter(10, waiting)).toBe('pending');
    answer.open();
    expect(await outcomeAfter(10, waiting)).toBeUndefined();
    expect(await rival.isLocked('k')).toBe(false);
  });

  test('logs a loss that only the release finds, and throws one that was known', async () => {
    const { locks, rival, logs } = appAndRival(options);
    expect(await locks.withLock('k', () => rival.forceUnlock('k'))).toBe(true);
    await advance(0);
    expect(logs).toEqual([expect.stringContaining('was lost')]);
    const known = locks.withLock('k', () => locks.forceUnlock('k'));
    await expect(known).rejects.toMatchObject({ code: 'LOCK_LOST' });
  });
});

test('a waiter whose work blocks the event loop from its first line has its whole lease', async () => {
  const { locks, rival, store } = appAndRival();
  store.overrides.renew = never;
  await locks.withLock('k', () => {});
  const held = await rival.acquire('k');
  const call = locks.withLock('k', (lock) => (block(1300), lock.isHeld), { leaseMs: 60_000 });
  await advance(100);
  await held.release();
  expect(await call).toBe(true);
});

test('permits pass within an app, keep to the limit, and let another app in on time', async () => {
  const [{ locks, rival, store }, room, tokens] = [appAndRival(), new Room(), new Set()];
  const visit = (app) =>
    app.withLock('k', ({ token }) => (tokens.add(token), room.visit(1, () => sleep(5))), {
      limit: 3,
    });
  const local = times(120, () => visit(locks));
  await advance(1);
  expect(await outcomeAfter(60, visit(rival))).toBeUndefined();
  await outcomeAfter(500, local);
  expect([room.peak, tokens.size]).toEqual([3, 121]);
  expect(store.count('release')).toBeLessThan(30);
});

test('a logger that throws keeps no key and no drain waiting', async () => {
  const fail = () => JSON.parse('{');
  const { locks, rival } = appAndRival({ logger: { warn: fail, error: fail } });
  const warning = jest.spyOn(process, 'emitWarning').mockImplementation(() => {});
  await locks.withLocks(['j', 'k'], () => locks.current());
  const lost = locks.withLock('other', () => rival.forceUnlock('other'));
  expect(await outcomeAfter(5, lost)).toMatchObject({ code: 'LOCK_LOST' });
  expect([await outcomeAfter(5, locks.drain()), await rival.isLocked('k')]).toEqual([
    undefined,
    false,
  ]);
  expect(warning).toHaveBeenCalledTimes(2);
  warning.mockRestore();
});

describe("a store's trustMs", () => {
  const start = () => appAndRival({}, { members: { trustMs: 3000 } });

  test.each([true, false])('limits a holder in an outage, with renew: %s', async (renew) => {
    const { locks, store } = start();
    const lock = await locks.acquire('k', { renew });
    await lock.extend(60_000);
    store.overrides.renew = never;
    await advance(3000);
    expect(lock.signal.aborted).toBe(true);
  });

  test('neither shortens nor lengthens a fixed lease', async () => {
    const { locks, rival } = start();
    const lock = await locks.acquire('k', { leaseMs: 10_000, renew: false });
    await advance(9700);
    expect(lock.isHeld).toBe(true);
    await advance(350);
    expect([lock.isHeld, await rival.isLocked('k')]).toEqual([false, false]);
  });
});

test('polls keep to a budget, however many keys an app waits for', async () => {
  const { locks, rival, store } = appAndRival();
  await times(2000, (i) => rival.acquire(`k${i}`));
  const calls = times(2000, (i) => locks.tryAcquire(`k${i}`, { waitMs: 5000 }));
  await advance(2000);
  store.calls.length = 0;
  await advance(2000);
  expect(store.count('acquire')).toBeLessThanOrEqual(4100);
  expect(new Set(await outcomeAfter(1005, calls))).toEqual(new Set([null]));
});

test('after a reconnection every lease is checked, a part in each turn of the event loop', async () => {
  const { locks, store } = appAndRival();
  await times(3000, (i) => locks.acquire(`k${i}`));
  store.context.reconnected();
  jest.advanceTimersToNextTimer();
  expect(store.count('renew')).toBe(1024);
  await advance(5);
  expect(store.count('renew')).toBe(3000);
});
