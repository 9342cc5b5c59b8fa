import { expect, test } from '@jest/globals';
import { until } from '../../support/wait.mjs';
import { occupy, queued, times } from './helpers.js';

const lost = { code: 'LOCK_LOST' };
const ticketOf = (locks, keys, options?) =>
  locks.withLocks(keys, ([lock]) => lock.handOver(options));
const mustNotRun = () => Promise.reject(new Error('It ran.'));

export function handOver({ instance, services, newKey }) {
  test('the key is held without a gap, and the resumed call has a higher token', async () => {
    const [[origin, worker, rival], key] = [await services(3), newKey()];
    const steps: string[] = [];
    let waiters;
    const [first, ticket] = await origin.withLock(key, async (lock) => {
      const wait = (app) => app.withLock(key, () => steps.push('waiter'), { reentrant: false });
      waiters = [origin, rival].map(wait);
      await queued(worker, key, 2);
      return [lock, await lock.handOver({ leaseMs: 60_000 })];
    });
    expect([first.isHeld, await first.release(), await first.handOver()]).toEqual([
      false,
      true,
      ticket,
    ]);
    expect((await rival.inspect(key)).ttlMs).toBeGreaterThan(40_000);

    await worker.resume(ticket, async (lock) => {
      expect(lock.token).toBeGreaterThan(first.token);
      expect(await worker.withLock(key, () => worker.current().token)).toBe(lock.token);
      expect((await rival.inspect(key)).ttlMs).toBeLessThanOrEqual(20_000);
      steps.push('resumed');
    });
    await Promise.all(waiters);
    expect(steps).toEqual(['resumed', 'waiter', 'waiter']);
  });

  test("the origin's next acquire is refused, and its close does not wait", async () => {
    const [{ app, locks }, [worker], key] = [
      await instance({ shutdownTimeoutMs: 600_000 }),
      await services(1),
      newKey(),
    ];
    const ticket = await (await locks.acquire(key)).handOver();
    expect(await locks.tryAcquire(key)).toBeNull();
    await app.close();
    const lock = await worker.resumeHandle(ticket);
    expect([lock.isHeld, await lock.release(), await worker.isLocked(key)]).toEqual([
      true,
      true,
      false,
    ]);
  });

  test('of many resumes of one ticket exactly one runs, with all the keys', async () => {
    const [apps, key] = [await services(2), newKey()];
    const keys = [`${key}:a`, `${key}:b`, `${key}:c`];
    const ticket = await ticketOf(apps[0], keys);
    const held = (_, locks) => locks.filter((lock) => lock.isHeld).map((lock) => lock.key);
    const outcomes = await times(6, (i) => apps[i % 2].resume(ticket, held).catch((e) => e.code));
    expect(outcomes.filter((outcome) => outcome !== 'LOCK_LOST')).toEqual([keys]);
    expect(await Promise.all(keys.map((key) => apps[0].isLocked(key)))).toEqual([
      false,
      false,
      false,
    ]);
  });

  test('a used, discarded or expired ticket leaves a later holder alone', async () => {
    const [[locks, other], key] = [await services(2), newKey()];
    const used = await ticketOf(locks, [key]);
    const discarded = await other.resume(used, (lock) => lock.handOver());
    expect(await locks.discard(discarded)).toBe(true);
    const expired = await ticketOf(locks, [key], { leaseMs: 20 });
    const later = occupy(other, key);
    await later.entered;
    for (const ticket of [used, discarded, expired]) {
      await expect(locks.resume(ticket, mustNotRun)).rejects.toMatchObject(lost);
      expect(await locks.discard(ticket)).toBe(false);
    }
    expect(await later.leave('whole')).toBe('whole');
  });

  test('a changed ticket is lost, other text is no ticket, and neither uses the real one', async () => {
    const [[locks], keys] = [await services(1), [newKey(), newKey()]];
    const ticket = await ticketOf(locks, keys);
    const [format, secret, leaseMs, prefix, ...encodedKeys] = ticket.split('.');
    const info = await locks.inspect(keys[0]);
    expect(JSON.stringify(info)).not.toContain(secret);
    for (const parts of [
      [format, 'A'.repeat(22), leaseMs, prefix, ...encodedKeys],
      [format, secret, leaseMs, prefix, encodedKeys[0]],
    ]) {
      await expect(locks.resume(parts.join('.'), mustNotRun)).rejects.toMatchObject(lost);
    }
    for (const text of ['', undefined, { ticket }, info.holders[0].owner, `${format}.${secret}`]) {
      await expect(locks.resume(text, mustNotRun)).rejects.toMatchObject({ code: 'LOCK_KEY' });
    }
    await expect(locks.resumeHandle(ticket)).rejects.toMatchObject({ code: 'LOCK_CONFIG' });
    expect(await locks.discard(ticket)).toBe(true);
  });

  test('if one key is gone, neither step goes on, and the others are freed', async () => {
    const [[locks, rival], key] = [await services(2), newKey()];
    const [a, b] = [`${key}:a`, `${key}:b`];
    const handOverLate = ([lock]) => rival.forceUnlock(b).then(() => lock.handOver());
    await expect(locks.withLocks([a, b], handOverLate)).rejects.toMatchObject({ ...lost, key: b });
    const ticket = await ticketOf(locks, [a, b], { leaseMs: 600_000 });
    await rival.forceUnlock(b);
    await expect(locks.resume(ticket, mustNotRun)).rejects.toMatchObject({ ...lost, key: b });
    await until(async () => !(await rival.isLocked(a)));
  });

  test('a shared, re-entered or still nested lock is refused, and stays held', async () => {
    const [[locks], key] = [await services(1), newKey()];
    const refuse = async (lock) => [await lock.handOver().catch((e) => e.code), lock.isHeld];
    const withNested = async (lock) => {
      const [nested] = await locks.reenter(() => [occupy(locks, key)]);
      return nested.leave(await refuse(lock));
    };
    expect([
      await locks.withLock(key, refuse, { mode: 'read' }),
      await locks.withLock(key, () => locks.withLock(key, refuse)),
      await locks.withLock(key, withNested),
    ]).toEqual(Array.from({ length: 3 }, () => ['LOCK_CONFIG', true]));
  });
}
