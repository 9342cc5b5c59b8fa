import { expect, test } from '@jest/globals';
import { gate } from '../../support/wait.mjs';
import { occupy, queued } from './helpers.js';

const unavailable = { code: 'LOCK_UNAVAILABLE' };

export function shutdown({ instance, services, newKey }) {
  test('closing refuses waiters, and waits for a holder, which may take further locks', async () => {
    const { app, locks } = await instance({ shutdownTimeoutMs: 20_000 });
    const [[other], key, entered, proceed] = [await services(1), newKey(), gate(), gate()];
    const holder = locks.withLock(key, async () => {
      entered.open();
      await proceed.promise;
      return locks.withLock(newKey(), () => 'finished');
    });
    await entered.promise;
    const waiter = locks.acquire(key, { waitMs: Infinity }).catch((error) => error);
    const closed = app.close();
    expect(await waiter).toMatchObject(unavailable);
    await expect(locks.acquire(newKey())).rejects.toMatchObject(unavailable);
    proceed.open();
    expect(await holder).toBe('finished');
    await closed;
    expect(await other.isLocked(key)).toBe(false);
  });

  test('past the time limit a holder is told, and its key is left to expire', async () => {
    const { app, locks } = await instance({ shutdownTimeoutMs: 20 });
    const [[other], key] = [await services(1), newKey()];
    const held = occupy(locks, key);
    const { signal } = await held.entered;
    await app.close();
    expect(signal.reason).toMatchObject({ code: 'LOCK_LOST' });
    await expect(held.leave()).rejects.toMatchObject({ code: 'LOCK_LOST' });
    expect(await other.isLocked(key)).toBe(true);
  });

  test('a closed app leaves no place in the queue', async () => {
    const { app, locks } = await instance({ shutdownTimeoutMs: 20_000 });
    const [[holder], key] = [await services(1), newKey()];
    await holder.acquire(key);
    locks.acquire(key).catch(() => {});
    await queued(holder, key, 1);
    await app.close();
    expect((await holder.inspect(key)).waiting).toBe(0);
  });

  test('drain resolves after the last of a line of holders', async () => {
    const [[locks], key, order] = [await services(1), newKey(), [] as unknown[]];
    const held = await locks.acquire(key);
    for (const i of [1, 2, 3]) void locks.withLock(key, () => order.push(i));
    const drained = locks.drain().then(() => order.push('drained'));
    await held.release();
    await drained;
    expect(order).toEqual([1, 2, 3, 'drained']);
  });
}
