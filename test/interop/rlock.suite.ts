import { describe, expect, it } from '@jest/globals';
import { FOREVER_MS, newUser, type Stage, WATCHDOG_MS } from './stage.js';

const JAVA_OWNER = /^[\da-f-]{36}:\d+$/;
const BY_WATCHDOG = -1;

export function rlockSuite(stage: Stage) {
  describe('beside our lock', () => {
    it("Java's re-entry keeps us out until its last unlock", async () => {
      const { userId, name } = newUser();
      const lock = stage.java.lock(name);
      await lock.tryLock();
      expect(await lock.tryLock()).toBe(true);
      expect(await lock.getHoldCount()).toBe(2);

      await lock.unlock();
      await expect(stage.nest.enter(userId, { waitMs: 0 })).rejects.toThrow('LOCK_TIMEOUT');

      await lock.unlock();
      await stage.nest.enter(userId, { waitMs: 0 });
      expect(await lock.getHoldCount()).toBe(0);
      await stage.nest.leave(userId);
    });

    it("Java's watchdog and our renewal each keep the other out past the lease", async () => {
      const [javas, ours] = [newUser(), newUser()];
      const waitMs = WATCHDOG_MS + 500;
      await stage.java.lock(javas.name).tryLock(2000, BY_WATCHDOG);
      await stage.nest.enter(ours.userId, { leaseMs: WATCHDOG_MS });

      await Promise.all([
        expect(stage.nest.enter(javas.userId, { waitMs })).rejects.toThrow('LOCK_TIMEOUT'),
        expect(stage.java.lock(ours.name).tryLock(waitMs)).resolves.toBe(false),
      ]);

      // Each throws if its lock was lost.
      await stage.java.lock(javas.name).unlock();
      await stage.nest.leave(ours.userId);
    });

    it("Java's isLocked and remainTimeToLive show our holder", async () => {
      const { userId, name } = newUser();
      const lock = stage.java.lock(name);
      await stage.nest.enter(userId);

      expect(await lock.isLocked()).toBe(true);
      expect(await lock.isHeldByCurrentThread()).toBe(false);
      const ttl = await lock.remainTimeToLive();
      expect(ttl).toBeGreaterThan(10_000);
      expect(ttl).toBeLessThanOrEqual(20_000);

      await stage.nest.leave(userId);
      expect(await lock.isLocked()).toBe(false);
      expect(await lock.remainTimeToLive()).toBe(-2);
    });

    it('our isLocked, inspect and timeout show a Java holder, which has no token', async () => {
      const { userId, name } = newUser();
      const lock = stage.java.lock(name);
      await lock.tryLock(2000, 20_000);
      const [owner] = await stage.client.hkeys(name);
      expect(owner).toMatch(JAVA_OWNER);

      expect(await stage.nest.isLocked(userId)).toBe(true);
      const { ttlMs, ...info } = await stage.nest.inspect(userId);
      expect(info).toEqual({ key: `asset:${userId}`, holders: [{ owner }], waiting: 0 });
      expect(ttlMs).toBeGreaterThan(10_000);
      expect(ttlMs).toBeLessThanOrEqual(20_000);
      await expect(stage.nest.enter(userId, { waitMs: 0 })).rejects.toThrow(owner);

      await lock.unlock();
      expect(await stage.nest.isLocked(userId)).toBe(false);
      expect(await stage.nest.inspect(userId)).toBeNull();
    });

    it("Java's forceUnlock frees our lock; our holder is told and leaves Java's hold alone", async () => {
      const { userId, name } = newUser();
      const lock = stage.java.lock(name);
      await stage.nest.enter(userId, { leaseMs: WATCHDOG_MS });

      expect(await lock.forceUnlock()).toBe(true);
      expect(await lock.tryLock(2000, FOREVER_MS)).toBe(true);
      const held = await stage.snapshot(name);

      expect(await stage.nest.whenLost(userId)).toBe('LOCK_LOST');
      await expect(stage.nest.leave(userId)).rejects.toThrow('LOCK_LOST');
      expect(await stage.snapshot(name)).toEqual(held);
      await lock.unlock();
    });

    it("our forceUnlock frees a re-entered Java lock and wakes Java's waiter by message", async () => {
      const { userId, name } = newUser();
      const holder = stage.java.lock(name);
      const waiter = stage.java.lock(name, { thread: `${name} waiter` });
      await holder.tryLock(2000, FOREVER_MS);
      await holder.tryLock(2000, FOREVER_MS);
      const entered = waiter.tryLock(FOREVER_MS);
      await stage.untilAsleep(name);

      expect(await stage.nest.forceUnlock(userId)).toBe(true);

      expect(await entered).toBe(true);
      await expect(holder.unlock()).rejects.toThrow('IllegalMonitorStateException');
      await waiter.unlock();
    });

    it('a killed holder on either side frees its lock within its lease', async () => {
      const [java, nest] = await Promise.all([stage.startJava(), stage.startNest()]);
      const [javas, ours] = [newUser(), newUser()];
      await java.lock(javas.name).tryLock(2000, BY_WATCHDOG);
      await nest.enter(ours.userId, { leaseMs: WATCHDOG_MS });
      const nestEntered = stage.nest.enter(javas.userId, { waitMs: FOREVER_MS });
      const javaEntered = stage.java.lock(ours.name).tryLock(FOREVER_MS);
      await Promise.all([javas, ours].map(({ name }) => stage.untilListening(name)));

      await Promise.all([java.kill(), nest.kill()]);

      for (const { name } of [javas, ours]) {
        const ttl = await stage.client.pttl(name);
        expect(ttl).toBeGreaterThan(0);
        expect(ttl).toBeLessThanOrEqual(WATCHDOG_MS);
      }
      await expect(nestEntered).resolves.toHaveProperty('token');
      expect(await javaEntered).toBe(true);
      await stage.nest.leave(javas.userId);
      await stage.java.lock(ours.name).unlock();
    });
  });
}
