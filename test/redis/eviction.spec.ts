import { describe, expect, it } from '@jest/globals';
import { failureOf, open, server } from '../hosting/rig.js';
import { until } from '../support/wait.mjs';

const BACKUPS = 'lock:__nest:backup';
const limited = (policy, ...args) =>
  server({ args: ['--maxmemory', '8mb', '--maxmemory-policy', policy, ...args] });

/** Fills the server with a cache's keys until it has evicted `key`. */
async function evict({ client }, key) {
  for (let n = 0; await client.exists(`lock:${key}`); n++) {
    await client.set(`cache:${key}:${n}`, 'x'.repeat(20_000), 'EX', 3600);
  }
}

describe.each([
  ['volatile-ttl', []],
  ['volatile-random', ['--rename-command', 'INFO', '']],
])('under %s %j', (policy, args) => {
  it('an evicted lock, permit or window is not granted again, and is still held', async () => {
    const redis = await limited(policy, ...args);
    const [holder, rival] = await Promise.all([1, 2].map(() => open({ redis: redis.url })));
    const held = await holder.acquire('k');
    const permit = await holder.acquire('p', { limit: 3, weight: 2 });
    await holder.runOnce('job', () => {}, { windowMs: 60_000 });

    for (const key of ['k', 'p', '__nest:once:job']) await evict(redis, key);

    expect(await rival.tryAcquire('k')).toBeNull();
    expect(await rival.tryAcquire('p', { limit: 3, weight: 2 })).toBeNull();
    expect(await rival.runOnce('job', () => 'again', { windowMs: 60_000 })).toBeUndefined();
    await evict(redis, 'k');
    await held.extend(60_000);
    await evict(redis, 'k');
    expect((await rival.inspect('k')).ttlMs).toBeGreaterThan(30_000);
    await evict(redis, 'k');
    expect([await held.release(), await permit.release()]).toEqual([true, true]);
    expect(await redis.client.hkeys(BACKUPS)).toEqual(['lock:__nest:once:job']);
    expect(await rival.tryAcquire('k')).not.toBeNull();
  });
});

it('a lock that was removed on purpose, or has expired, stays away', async () => {
  const redis = await limited('volatile-lru');
  const locks = await open({ redis: redis.url });
  const deleted = await locks.acquire('deleted');
  await redis.client.del('lock:deleted');
  expect(await deleted.release()).toBe(false);

  await locks.acquire('forced');
  await evict(redis, 'forced');
  expect([await locks.forceUnlock('forced'), await locks.isLocked('forced')]).toEqual([
    true,
    false,
  ]);

  await locks.acquire('short', { leaseMs: 200, renew: false });
  await until(async () => !(await locks.isLocked('short')));
});

it('the backups of expired locks are dropped as others are taken', async () => {
  const redis = await limited('volatile-lru');
  const locks = await open({ redis: redis.url });
  const dead = Array.from({ length: 200 }, (_, n) => [`lock:${n}`, `1 ${'x'.repeat(100)}`]);
  await redis.client.hset(BACKUPS, Object.fromEntries(dead));

  await Promise.all(dead.map(([key]) => locks.withLock(`new:${key}`, () => {})));

  expect(await redis.client.hlen(BACKUPS)).toBeLessThan(100);
});

it('under allkeys-lru with a memory limit, no lock is granted without allowEviction', async () => {
  const redis = await limited('allkeys-lru');
  const lazy = await open({ redis: redis.url }, { connect: false });

  for (const refused of [() => open({ redis: redis.url }), () => lazy.acquire('k')]) {
    expect((await failureOf(refused())).message).toMatch(/allkeys-lru.*noeviction.*allowEviction/);
  }
  const allowed = await open({ redis: redis.url, allowEviction: true });
  expect(await allowed.tryAcquire('a')).not.toBeNull();

  await redis.client.config('SET', 'maxmemory', 0);
  expect(await lazy.tryAcquire('b')).not.toBeNull();
  expect(await redis.client.exists(BACKUPS)).toBe(0);
});
