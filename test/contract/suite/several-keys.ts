import { expect, test } from '@jest/globals';
import { until } from '../../support/wait.mjs';
import { occupy, queued, Room, times } from './helpers.js';

export function severalKeys({ services, newKey }) {
  test('opposite transfers, and one to oneself, all finish without overlap', async () => {
    const [apps, a, b, room] = [await services(2), newKey(), newKey(), new Room()];
    const pairs = [
      [a, b],
      [b, a],
      [a, a],
    ];
    const given = await times(30, (i) =>
      apps[i % 2].withLocks(
        pairs[i % 3],
        async (held) => (await room.visit(), held.map((l) => l.key)),
      ),
    );
    expect(given).toEqual(given.map((_, i) => pairs[i % 3]));
    expect(room.peak).toBe(1);
  });

  test('when the second key times out, the first is freed and nothing runs', async () => {
    const [[locks, rival], key] = [await services(2), newKey()];
    await rival.acquire(`${key}:b`);
    let ran = false;
    const call = locks.withLocks([`${key}:a`, `${key}:b`], () => (ran = true), { waitMs: 20 });
    await expect(call).rejects.toMatchObject({ code: 'LOCK_TIMEOUT', key: `${key}:b` });
    expect([ran, await locks.isLocked(`${key}:a`)]).toEqual([false, false]);
  });

  test('when the first key is lost during the wait for the second, nothing runs', async () => {
    const [[locks, rival], key] = [await services(2), newKey()];
    const held = await rival.acquire(`${key}:b`);
    let ran = false;
    const call = locks.withLocks([`${key}:a`, `${key}:b`], () => (ran = true)).catch((e) => e);
    await queued(rival, `${key}:b`, 1);
    await locks.forceUnlock(`${key}:a`);
    await held.release();
    expect(await call).toMatchObject({ code: 'LOCK_UNAVAILABLE', cause: { code: 'LOCK_LOST' } });
    expect(ran).toBe(false);
  });

  test('maxHoldMs does not count the wait for a later key', async () => {
    const [[locks, rival], key] = [await services(2), newKey()];
    await rival.acquire(`${key}:b`, { leaseMs: 600, renew: false });
    const keys = [`${key}:a`, `${key}:b`];
    expect(await locks.withLocks(keys, () => 'ran', { maxHoldMs: 300 })).toBe('ran');
  });

  test('losing one aborts all, while the others stay taken until the work ends', async () => {
    const [[locks], a, b] = [await services(1), newKey(), newKey()];
    const call = locks.withLocks([a, b], async (held) => {
      await locks.forceUnlock(b);
      return [
        ...held.flatMap((lock) => [lock.isHeld, lock.signal.aborted]),
        await locks.isLocked(a),
      ];
    });
    await expect(call).rejects.toMatchObject({ key: b, result: [false, true, false, true, true] });
    expect(await locks.isLocked(a)).toBe(false);
  });

  test('a nested call joins the keys that are held, and keeps them while it waits for more', async () => {
    const [[locks, rival], key] = [await services(2), newKey()];
    const [a, b] = [`${key}:a`, `${key}:b`];
    const blocker = await rival.acquire(a);
    let nested: any;
    const token = await locks.withLock(b, async (lock) => {
      [nested] = await locks.reenter(() => [locks.withLocks([a, b], (held) => held[1].token)]);
      return lock.token;
    });
    expect(await rival.tryAcquire(b)).toBeNull();
    await blocker.release();
    expect(await nested).toBe(token);
  });

  test('many keys are taken in order too: none after a busy one is kept meanwhile', async () => {
    const [[locks, rival], key] = [await services(2), newKey()];
    const keys = Array.from({ length: 200 }, (_, i) => `${key}:${100 + i}`);
    const blocker = occupy(rival, keys[100]);
    await blocker.entered;
    const call = locks.withLocks(keys.toReversed(), (held) => held.filter((l) => l.isHeld).length);
    await queued(rival, keys[100], 1);
    await until(async () => !(await rival.isLocked(keys[199])));
    expect(await rival.isLocked(keys[99])).toBe(true);
    await blocker.leave();
    expect(await call).toBe(200);
  });
}
