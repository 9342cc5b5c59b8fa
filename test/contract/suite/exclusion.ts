import { expect, test } from '@jest/globals';
import { LockTimeoutError } from 'nestjs-distributed-lock';
import { occupy, queued, Room, times } from './helpers.js';

export function exclusion({ instance, services, newKey }) {
  test('callers in three apps never overlap, and each gets a greater token', async () => {
    const [apps, key, room, tokens] = [await services(3), newKey(), new Room(), [] as number[]];
    await times(150, (i) =>
      apps[i % 3].withLock(key, (lock) => (tokens.push(lock.token), room.visit())),
    );
    expect(room.peak).toBe(1);
    expect(tokens.every(Number.isSafeInteger)).toBe(true);
    expect(tokens).toEqual([...new Set(tokens)].sort((a, b) => a - b));
  });

  test('different keys are held together', async () => {
    const [[locks], room] = [await services(1), new Room()];
    const held = await times(100, () => locks.acquire(newKey(), { waitMs: 0 }));
    await times(100, (i) => room.visit(Number(held[i].isHeld)));
    expect(room.peak).toBe(100);
  });

  test('gives back the result, or the very error, and frees the key either way', async () => {
    const [[locks, other], key, error] = [await services(2), newKey(), new Error('declined')];
    expect(await locks.withLock(key, () => 7)).toBe(7);
    await expect(locks.withLock(key, () => Promise.reject(error))).rejects.toBe(error);
    expect(await other.isLocked(key)).toBe(false);
  });

  test('a timeout names the holder, in its own app and in another, and runs nothing', async () => {
    const [apps, key] = [await services(2), newKey()];
    await apps[0].acquire(key, { label: 'Wallet.withdraw' });
    for (const locks of apps) {
      let ran = false;
      const error = await locks.withLock(key, () => (ran = true), { waitMs: 20 }).catch((e) => e);
      expect(error).toBeInstanceOf(LockTimeoutError);
      expect(error).toMatchObject({ code: 'LOCK_TIMEOUT', key });
      expect(error.message).toContain(`:${process.pid} Wallet.withdraw`);
      expect(ran).toBe(false);
    }
  });

  test('of simultaneous single attempts exactly one gets the lock', async () => {
    const [apps, key] = [await services(2), newKey()];
    const attempts = await times(10, (i) => apps[i % 2].tryAcquire(key));
    expect(attempts.filter(Boolean)).toHaveLength(1);
    expect(attempts.filter((lock) => lock === null)).toHaveLength(9);
  });

  test('a second release leaves the next holder alone', async () => {
    const [[locks], key] = [await services(1), newKey()];
    const first = await locks.acquire(key);
    const waiting = locks.acquire(key);
    expect(await first.release()).toBe(true);
    const second = await waiting;
    expect(await first.release()).toBe(true);
    await first[Symbol.asyncDispose]();
    expect([first.isHeld, second.isHeld, await locks.isLocked(key)]).toEqual([false, true, true]);
    expect(() => first.assertHeld()).toThrow(expect.objectContaining({ code: 'LOCK_NOT_HELD' }));
    await second[Symbol.asyncDispose]();
    expect(await locks.isLocked(key)).toBe(false);
  });

  test('a signal cancels the wait with its reason, and gives up the place', async () => {
    const [[holder, waiter], key, reason] = [await services(2), newKey(), new Error('gone')];
    const held = occupy(holder, key);
    await held.entered;
    const controller = new AbortController();
    const waits = times(20, () =>
      waiter.acquire(key, { signal: controller.signal }).catch((e) => e),
    );
    await queued(holder, key, 20);
    controller.abort(reason);
    expect(new Set(await waits)).toEqual(new Set([reason]));
    await queued(holder, key, 0);
    await held.leave();
    await expect(waiter.acquire(key, { signal: controller.signal })).rejects.toBe(reason);
    expect(await holder.tryAcquire(key)).not.toBeNull();
  });

  test('the call after maxWaiters is refused, and room comes back', async () => {
    const [{ locks }, key] = [await instance({ maxWaiters: 2 }), newKey()];
    const held = await locks.acquire(key);
    const waits = times(2, (i) => locks.withLock(key, () => i));
    await expect(locks.acquire(key)).rejects.toMatchObject({ code: 'LOCK_UNAVAILABLE' });
    await held.release();
    expect(await waits).toEqual([0, 1]);
    expect(await locks.withLock(key, () => 'in')).toBe('in');
  });

  test('keys with tags, spaces, quotes and other scripts are keys like any other', async () => {
    const [a, b] = await services(2);
    for (const key of ['{t}x', 'x{t}y{z}', 'a b\n"c"\\', '口座:😀', '[*]?', 'k'.repeat(1024)]) {
      const lock = await a.acquire(key, { label: 'ü \ud800 "x"' });
      expect(await b.tryAcquire(key)).toBeNull();
      const next = b.withLock(key, () => key);
      await queued(a, key, 1);
      await lock.release();
      expect(await next).toBe(key);
    }
  });
}
