import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { MemoryLockStore } from 'nestjs-distributed-lock';
import { newLocker } from './engine.js';

// The clock stands still unless a test moves it, so no poll can stand in for a wake-up.
beforeEach(() => void jest.useFakeTimers({ doNotFake: ['nextTick', 'queueMicrotask'] }));
afterEach(() => void jest.useRealTimers());

function twoApps() {
  const store = new MemoryLockStore();
  return [newLocker(store).locker, newLocker(store).locker] as const;
}

test('a caller behind a single attempt gets a place, and is woken', async () => {
  const [holder, locker] = twoApps();
  const held = await holder.acquire('k');
  const [attempt, waiter] = [locker.tryAcquire('k'), locker.acquire('k')];
  expect(await attempt).toBeNull();
  await jest.advanceTimersByTimeAsync(0);
  expect((await holder.inspect('k'))!.waiting).toBe(1);
  await held.release();
  expect((await waiter).isHeld).toBe(true);
});

test("a reader behind a writer's single attempt joins the readers at once", async () => {
  const [holder, locker] = twoApps();
  await holder.acquire('k', { mode: 'read' });
  const [attempt, reader] = [locker.tryAcquire('k'), locker.acquire('k', { mode: 'read' })];
  expect([await attempt, (await reader).isHeld]).toEqual([null, true]);
});
