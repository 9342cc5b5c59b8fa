import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { expectRising, pending, queued } from './helpers.js';
import { BOTH_WAYS, type Stage } from './stage.js';
import { resumeTimers } from './timers.js';

/** More than two polls. */
const QUIET_MS = 450;
const read = { mode: 'read' };

export function waitingSuite(stage: Stage) {
  describe.each(BOTH_WAYS)('with timers stopped, a %s app wakes a %s waiter', (ours, theirs) => {
    it.each([
      ['an exclusive lock', 'plain', {}, {}],
      ['a key with a hash tag', '{tag}', {}, {}],
      ['the last read lock', 'plain', read, {}],
      ['a write lock, for a reader', 'plain', {}, read],
      ['a permit', 'plain', { limit: 2, weight: 2 }, { limit: 2 }],
    ])('by releasing %s', async (_what, name, held, wanted) => {
      const [holder, waiter] = await stage.services([ours, theirs]);
      const key = `${name}:${stage.newKey()}`;
      const lock = await holder.acquire(key, held);
      const granted = pending(waiter.acquire(key, wanted));
      await stage.putToSleep(key, [waiter]);

      await lock.release();

      expect((await granted).token).toBeGreaterThan(lock.token);
      expect(await (await granted).release()).toBe(true);
      expect(await holder.isLocked(key)).toBe(false);
    });

    it('by a forced unlock', async () => {
      const [holder, operator, waiter] = await stage.services([theirs, ours, theirs]);
      const key = stage.newKey();
      const lock = await holder.acquire(key);
      const granted = pending(waiter.acquire(key));
      await stage.putToSleep(key, [waiter]);

      await operator.forceUnlock(key);

      expect((await granted).token).toBeGreaterThan(lock.token);
    });

    it('by giving up the place ahead of it', async () => {
      const [reader, writer, waiter] = await stage.services([theirs, ours, theirs]);
      const key = stage.newKey();
      const impatience = new AbortController();
      await reader.acquire(key, read);
      void pending(writer.acquire(key, { signal: impatience.signal }));
      await queued(reader, key, 1);
      const granted = pending(waiter.acquire(key, read));
      await stage.putToSleep(key, [writer, waiter]);

      impatience.abort();

      expect((await granted).isHeld).toBe(true);
    });

    it('and a reader of its own version, by one release', async () => {
      const [holder, ...readers] = await stage.services([ours, theirs, ours]);
      const key = stage.newKey();
      const lock = await holder.acquire(key);
      const granted = readers.map((locks) => pending(locks.acquire(key, read)));
      await stage.putToSleep(key, readers);

      await lock.release();

      await Promise.all(granted);
      expect((await holder.inspect(key)).holders).toHaveLength(2);
    });

    it('and so on down a queue of both versions, in order of arrival', async () => {
      const [holder, ...waiters] = await stage.services([ours, theirs, ours, ours, theirs, theirs]);
      const key = stage.newKey();
      // After a quick call, an app of 6ad0504 leaves a claim with its place, for a release to grant.
      for (const locks of waiters) await locks.withLock(key, () => {});
      const lock = await holder.acquire(key);
      const [order, tokens] = [[], [lock.token]];
      const calls: Promise<unknown>[] = [];
      for (const [i, locks] of waiters.entries()) {
        calls.push(
          pending(locks.withLock(key, ({ token }) => order.push(i) && tokens.push(token))),
        );
        await queued(holder, key, i + 1);
      }
      await stage.putToSleep(key, waiters);

      await lock.release();
      await Promise.all(calls);

      expect(order).toEqual([0, 1, 2, 3, 4]);
      expectRising(tokens);
    });

    it('only by message, so the tests above can fail, and its place keeps others out', async () => {
      const [holder, waiter, latecomer] = await stage.services([ours, theirs, ours]);
      const key = stage.newKey();
      await holder.acquire(key);
      const granted = pending(waiter.acquire(key));
      await stage.putToSleep(key, [waiter]);

      await stage.client.del(`lock:${key}`);
      await sleep(QUIET_MS);

      expect(await stage.client.exists(`lock:${key}`)).toBe(0);
      expect(await latecomer.tryAcquire(key, { waitMs: 0 })).toBeNull();
      resumeTimers();
      expect((await granted).isHeld).toBe(true);
    });
  });
}
