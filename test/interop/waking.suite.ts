import { afterEach, describe, expect, it } from '@jest/globals';
import { until } from '../support/wait.mjs';
import { CURRENT_REDISSON } from './java.mjs';
import { javaLock, kindsIn } from './kinds.js';
import { FOREVER_MS, newUser, type Stage } from './stage.js';

/**
 * No test here measures a delay. A Java waiter's timer is set beyond the test's end, and a Nest
 * waiter's timers are stopped. Once Redis sees that neither asks any more, only a message is left.
 */
export function wakingSuite(stage: Stage) {
  const forever = { waitMs: FOREVER_MS, leaseMs: FOREVER_MS };

  describe('a release', () => {
    afterEach(() => stage.nest.resumeTimers());

    const listening = kindsIn(stage.version, ['plain', 'fenced', 'multi']);

    it.each(listening)('of ours wakes a waiter for a Java %s lock by message', async (kind) => {
      const { userId, name } = newUser();
      const lock = javaLock(stage.java, kind, name);
      await stage.nest.enter(userId, forever);
      const entered = lock.tryLock(FOREVER_MS, FOREVER_MS);
      await stage.untilAsleep(name);

      const sharded = stage.version === CURRENT_REDISSON && 'cluster' in stage.server.redis;
      expect(await stage.listeners(name)).toEqual({ classic: +!sharded, sharded: +sharded });
      await stage.nest.leave(userId);

      expect(await entered).toBe(true);
      await lock.unlock();
    });

    it.each(listening)('of a Java %s lock wakes our waiter by message', async (kind) => {
      const { userId, name } = newUser();
      const lock = javaLock(stage.java, kind, name);
      await lock.tryLock(2000, FOREVER_MS);
      const entered = stage.nest.enter(userId, forever);
      await stage.untilListening(name);

      await stage.nest.stopTimers();
      await stage.untilQuiet();
      await lock.unlock();

      await expect(entered).resolves.toHaveProperty('token');
      await stage.nest.leave(userId);
    });

    it('by the last of our readers wakes a Java waiter by message', async () => {
      const { userId, name } = newUser();
      const lock = stage.java.lock(name);
      await stage.nest.enter(userId, { ...forever, mode: 'read' });
      const entered = lock.tryLock(FOREVER_MS);
      await stage.untilAsleep(name);

      await stage.nest.leave(userId);

      expect(await entered).toBe(true);
      await lock.unlock();
    });

    it('that sends no message wakes neither side, so the tests above can fail', async () => {
      const [ours, javas] = [newUser(), newUser()];
      await stage.nest.enter(ours.userId, forever);
      await stage.java.lock(javas.name).tryLock(2000, FOREVER_MS);
      const javaEntered = stage.java.lock(ours.name).tryLock(FOREVER_MS);
      const nestEntered = stage.nest.enter(javas.userId, forever);
      await Promise.all([ours, javas].map(({ name }) => stage.untilListening(name)));

      await stage.nest.stopTimers();
      await stage.untilQuiet();
      await Promise.all([ours, javas].map(({ name }) => stage.client.del(name)));
      await stage.untilQuiet();
      const taken = await Promise.all([ours, javas].map(({ name }) => stage.client.exists(name)));
      expect(taken).toEqual([0, 0]);

      // With its timers back, our waiter finds the key free by itself. Java's needs a release.
      await stage.nest.resumeTimers();
      await nestEntered;
      await stage.nest.leave(javas.userId);
      await expect(stage.nest.leave(ours.userId)).rejects.toThrow('LOCK_LOST');
      await stage.nest.enter(ours.userId);
      await stage.nest.leave(ours.userId);
      expect(await javaEntered).toBe(true);
      await stage.java.lock(ours.name).unlock();
    });

    const deaf = kindsIn(stage.version, ['fair', 'read', 'write', 'spin']);

    it('of a Java fair, read, write or spin lock is found by our poll', async () => {
      const handOvers = deaf.map(async (kind) => {
        const { userId, name } = newUser();
        const lock = javaLock(stage.java, kind, name);
        await lock.tryLock(2000, FOREVER_MS);
        const entered = stage.nest.enter(userId, forever);
        await stage.untilListening(name);
        await lock.unlock();
        await expect(entered).resolves.toHaveProperty('token');
        await stage.nest.leave(userId);
      });
      await Promise.all(handOvers);
    });

    it('of ours leaves waiters for Java fair, read and write locks asleep until the lease ends', async () => {
      const leaseMs = 3000;
      const waiters = [];
      const start = performance.now();
      for (const kind of ['fair', 'read', 'write']) {
        const { userId, name } = newUser();
        const lock = javaLock(stage.java, kind, name);
        await stage.nest.enter(userId, { leaseMs, renew: false });
        const entered = lock.tryLock(FOREVER_MS).then(() => performance.now() - start);
        waiters.push({ userId, lock, entered });
      }
      await stage.untilQuiet();

      // On a stalled machine the lease may be over already, which the bound below allows.
      await Promise.allSettled(waiters.map(({ userId }) => stage.nest.leave(userId)));

      for (const { lock, entered } of waiters) {
        expect(await entered).toBeGreaterThan(leaseMs - 100);
        await lock.unlock();
      }
    });

    if (!deaf.includes('spin')) return;

    it('of ours is found by the poll of a Java spin lock', async () => {
      const { userId, name } = newUser();
      const lock = javaLock(stage.java, 'spin', name);
      await stage.nest.enter(userId, forever);
      const before = await stage.scriptCalls();
      const entered = lock.tryLock(FOREVER_MS);
      await until(async () => (await stage.scriptCalls()) > before + 1);

      await stage.nest.leave(userId);

      expect(await entered).toBe(true);
      await lock.unlock();
    });
  });
}
