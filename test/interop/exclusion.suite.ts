import { describe, expect, it } from '@jest/globals';
import { until } from '../support/wait.mjs';
import { CURRENT_REDISSON } from './java.mjs';
import { FOREVER_MS, newUser, type Stage, sum } from './stage.js';

export function exclusionSuite(stage: Stage, isCluster) {
  // The race costs more than all other tests together, so the long one runs once.
  const updates = stage.version === CURRENT_REDISSON && !isCluster ? 10_000 : 1000;

  describe('tryLock(2, 20, SECONDS) and @WithUserAssetLock', () => {
    it('keep each other out for the whole wait, and let each other in afterwards', async () => {
      const { java, nest } = stage;
      const [javas, ours] = [newUser(), newUser()];
      expect(await java.lock(javas.name).tryLock(2000, 20_000)).toBe(true);
      await nest.enter(ours.userId);

      await Promise.all([
        expect(nest.enter(javas.userId)).rejects.toThrow('LOCK_TIMEOUT'),
        expect(java.lock(ours.name).tryLock(2000, 20_000)).resolves.toBe(false),
      ]);

      await java.lock(javas.name).unlock();
      await nest.leave(ours.userId);
      await nest.enter(javas.userId);
      expect(await java.lock(ours.name).tryLock(2000, 20_000)).toBe(true);
      await java.lock(ours.name).unlock();
      await nest.leave(javas.userId);
    });

    it(`lose none of ${updates} updates by two JVMs and two Nest processes, which all get turns`, async () => {
      const [java, nest] = await Promise.all([stage.startJava(), stage.startNest()]);
      const { userId, name } = newUser();
      const job = { userId, name, counter: `balance:${userId}`, callers: 2, goal: updates };

      const tallies = await Promise.all(
        [stage.java, java, stage.nest, nest].map((each) => each.race({ ...job, ms: FOREVER_MS })),
      );
      await Promise.all([java.kill(), nest.kill()]);

      const done = tallies.map((tally) => tally.done);
      expect(sum(done)).toBeGreaterThanOrEqual(updates);
      expect(Number(await stage.client.get(job.counter))).toBe(sum(done));
      // A starved process would still get one update for each caller, after the others have ended.
      expect(Math.min(...done)).toBeGreaterThan(10 * job.callers);
    }, 300_000);

    it('let Java in while a Nest process has callers queued without a break', async () => {
      // Redisson 3.9.0 listens on one node for all keys, and PUBLISH counts only its own node's.
      for (const { userId, name } of stage.newUserOnEachNode()) {
        const lock = stage.java.lock(name);
        await cutIn(userId, {
          crowd: (job) => stage.nest.race({ ...job, userId, callers: 16 }),
          enter: () => expect(lock.tryLock(2000, 20_000)).resolves.toBe(true),
          leave: () => lock.unlock(),
        });
      }
    });

    it('let Nest in while a JVM has threads queued without a break', async () => {
      const { userId, name } = newUser();
      await cutIn(userId, {
        crowd: (job) => stage.java.race({ ...job, name, callers: 4, ms: FOREVER_MS }),
        enter: () => expect(stage.nest.enter(userId)).resolves.toHaveProperty('token'),
        leave: () => stage.nest.leave(userId),
      });
    });
  });

  /** Takes the lock five times from a crowd that updates a counter, then ends the crowd's work. */
  async function cutIn(userId, { crowd, enter, leave }) {
    const job = { counter: `balance:${userId}`, goal: 2 ** 40 };
    let ended = false;
    const tally = crowd(job).finally(() => (ended = true));
    try {
      for (let turn = 0, seen = null; turn < 5; turn++) {
        await until(async () => (await stage.client.get(job.counter)) !== seen);
        await enter();
        seen = await stage.client.get(job.counter);
        await leave();
      }
    } finally {
      // Written without the lock, so it may take several tries to reach a caller.
      await until(async () => (await stage.client.set(job.counter, job.goal)) && ended);
    }
    await tally;
  }
}
