import { setImmediate as turn } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { LockLostError, LockNotHeldError } from 'nestjs-distributed-lock';
import { gate } from '../../support/wait.mjs';
import { aborted, leftRunning, occupy, queued, Room, times } from './helpers.js';

const once = { waitMs: 0 };
const busy = { code: 'LOCK_TIMEOUT' };

export function reentry({ instance, services, newKey }) {
  test('a nested call shares the token, and current() finds each lock', async () => {
    const [[locks], a, b] = [await services(1), newKey(), newKey()];
    await locks.withLock(a, (outer) =>
      locks.withLock(b, async () => {
        expect([locks.current().key, locks.current(a).token]).toEqual([b, outer.token]);
        expect(await locks.withLock(a, () => locks.current().token, once)).toBe(outer.token);
        expect(() => locks.current('other')).toThrow(LockNotHeldError);
        expect(() => locks.detached(() => locks.current())).toThrow(LockNotHeldError);
      }),
    );
    expect(() => locks.current()).toThrow(LockNotHeldError);
  });

  test('handles, detached work, reentrant: false and other apps are strangers', async () => {
    const [[locks, other], key] = [await services(2), newKey()];
    const enter = (service, options = {}) =>
      service.withLock(key, () => {}, { ...once, ...options });
    await locks.withLock(key, async () => {
      expect(await locks.tryAcquire(key)).toBeNull();
      await expect(locks.detached(() => enter(locks))).rejects.toMatchObject(busy);
      await expect(enter(locks, { reentrant: false })).rejects.toMatchObject(busy);
      await expect(enter(other)).rejects.toMatchObject(busy);
    });
    await locks.acquire(key);
    await expect(enter(locks)).rejects.toMatchObject(busy);
  });

  test('parallel nested read-modify-writes take turns at every depth', async () => {
    const [[locks], key, room] = [await services(1), newKey(), new Room()];
    let balance = 0;
    const deposit = () => room.visit(1, async () => void (balance = 1 + (await turn(balance))));
    const nest = (depth) =>
      locks.withLock(key, depth ? () => times(3, () => nest(depth - 1)) : deposit);
    await nest(3);
    expect([balance, room.peak]).toEqual([27, 1]);
  });

  test('a holder re-enters however many others wait', async () => {
    const [{ locks }, key] = [await instance({ maxWaiters: 1 }), newKey()];
    await locks.withLock(key, async () => {
      locks.acquire(key).catch(() => {});
      expect(await times(2, (i) => locks.withLock(key, () => i))).toEqual([0, 1]);
    });
  });

  test('a nested call waits for its sibling within its own waitMs', async () => {
    const [[locks], key] = [await services(1), newKey()];
    await locks.withLock(key, async () => {
      const [sibling] = await leftRunning(locks, () => occupy(locks, key));
      await expect(locks.withLock(key, () => {}, { waitMs: 10 })).rejects.toMatchObject(busy);
      await sibling.leave();
    });
    expect(await locks.isLocked(key)).toBe(false);
  });

  test('a timer set under the lock acquires afresh after the release', async () => {
    const [[locks], key, released] = [await services(1), newKey(), gate()];
    let later: any;
    const token = await locks.withLock(key, (lock) => {
      later = released.promise.then(() => locks.withLock(key, (fresh) => fresh.token));
      return lock.token;
    });
    released.open();
    expect(await later).toBeGreaterThan(token);
  });

  test('a call that its holder does not await takes the lock afresh, after the release', async () => {
    const [[locks], key, room] = [await services(1), newKey(), new Room()];
    let later: any;
    const token = await locks.withLock(key, async (lock) => {
      later = locks.withLock(key, (fresh) => room.visit().then(() => fresh.token));
      await room.visit(1, () => queued(locks, key, 1));
      return lock.token;
    });
    expect([(await later) > token, room.peak]).toEqual([true, 1]);
  });

  test('a nested call that is left running keeps the lock past its parent, and nests again', async () => {
    const [[locks, rival], key, proceed] = [await services(2), newKey(), gate()];
    let nested: any;
    const token = await locks.withLock(key, async (lock) => {
      const again = () => locks.withLock(key, (inner) => inner.token, once);
      [nested] = await leftRunning(locks, () =>
        locks.withLock(key, () => proceed.promise.then(again)),
      );
      return lock.token;
    });
    expect(await rival.tryAcquire(key)).toBeNull();
    proceed.open();
    expect(await nested).toBe(token);
    expect(await rival.tryAcquire(key)).not.toBeNull();
  });

  test("a sibling also waits for the first one's un-awaited call", async () => {
    const [[locks], key] = [await services(1), newKey()];
    await locks.withLock(key, async () => {
      const [grandchild] = await locks.withLock(key, () =>
        leftRunning(locks, () => occupy(locks, key)),
      );
      await expect(locks.withLock(key, () => {}, once)).rejects.toMatchObject(busy);
      await grandchild.leave();
    });
  });

  test("a nested handle's release ends only its own hold", async () => {
    const [[locks], key] = [await services(1), newKey()];
    await locks.withLock(key, async (outer) => {
      await locks.withLock(key, async (inner) => {
        expect(await inner.release()).toBe(true);
        expect([inner.isHeld, outer.isHeld, await locks.isLocked(key)]).toEqual([
          false,
          true,
          true,
        ]);
      });
      await outer.release();
      expect(await locks.isLocked(key)).toBe(false);
      expect(() => locks.current()).toThrow(LockNotHeldError);
    });
  });

  test('a loss reaches running and waiting nested calls, and no later one runs', async () => {
    const [[locks], key] = [await services(1), newKey()];
    let ran = false;
    let outcomes;
    const outer = locks.withLock(key, async () => {
      const running = () => locks.withLock(key, ({ signal }) => aborted(signal));
      const waiting = () => locks.withLock(key, () => (ran = true));
      const [settled] = await leftRunning(locks, () => Promise.allSettled([running(), waiting()]));
      await locks.forceUnlock(key);
      const later = await Promise.allSettled([locks.withLock(key, () => (ran = true))]);
      outcomes = [...(await settled), ...later].map((outcome: any) => outcome.reason?.code);
    });
    await expect(outer).rejects.toBeInstanceOf(LockLostError);
    expect(outcomes).toEqual(['LOCK_LOST', 'LOCK_LOST', 'LOCK_LOST']);
    expect(ran).toBe(false);
  });

  test('a loss listener does not run inside the scope of whoever noticed the loss', async () => {
    const [[locks], a, b] = [await services(1), newKey(), newKey()];
    const lock = await locks.acquire(a);
    let attempt: any;
    lock.signal.onabort = () => (attempt = locks.withLock(b, () => 'joined', once).catch((e) => e));
    await locks.withLock(b, () => locks.forceUnlock(a));
    expect(await attempt).toMatchObject(busy);
  });

  test('any mode enters an exclusive lock, and only the same enters a shared one', async () => {
    const [[locks], key] = [await services(1), newKey()];
    const nest = (outer, inner) =>
      locks.withLock(key, () => locks.withLock(key, () => 'in', inner), outer).catch((e) => e.code);
    expect(await nest({}, { mode: 'read' })).toBe('in');
    expect(await nest({}, { limit: 3, weight: 2 })).toBe('in');
    expect(await nest({ mode: 'read' }, { mode: 'read' })).toBe('in');
    expect(await nest({ limit: 2, weight: 2 }, { limit: 2, weight: 2 })).toBe('in');
    expect(await nest({ mode: 'read' }, {})).toBe('LOCK_CONFIG');
    expect(await nest({ limit: 3 }, { limit: 3, weight: 2 })).toBe('LOCK_CONFIG');
    expect(await nest({ limit: 3 }, { limit: 4 })).toBe('LOCK_CONFIG');
    expect(await locks.isLocked(key)).toBe(false);
  });
}
