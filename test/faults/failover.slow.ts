import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { LockUnavailableError } from 'nestjs-distributed-lock';
import { inSync } from '../support/replication.mjs';
import { startCluster, startSentinel } from '../support/topologies.mjs';
import { gate, until } from '../support/wait.mjs';
import { errorCount, failureOf, instance, own, queued } from './rig.js';

/** No renewal is due during a test, so only a check made on purpose can notice anything. */
const defaults = { leaseMs: 600_000, waitMs: 25_000 };
/** The hash tag puts all of a test's locks on one shard. */
const key = 'lock:{t}';
const AT_ONCE_MS = 2000;

describe.each([
  ['Sentinel', 'crash', startSentinel],
  ['Sentinel', 'switch', startSentinel],
  ['Cluster', 'crash', () => startCluster({ replicas: 1 })],
])('after a %s %s', (_, kind, start) => {
  it('every held lock is checked at once, the latest is put back, and waiters resume', async () => {
    const topology = await own(start());
    const [a, b] = await Promise.all([1, 2].map(() => instance(topology, { defaults })));
    const idle = await instance(topology, { defaults });
    const kept = await a.locks.acquire('{t}kept');
    const forgotten = await idle.locks.acquire('{t}forgotten');
    const waiter = b.locks.withLock('{t}kept', ({ token }) => ({ token, overlap: kept.isHeld }));
    await queued(a.locks, '{t}kept');
    const { client } = topology.primary(key);
    await client.del('lock:{t}forgotten');
    // The replica ends up as if it had not heard of the last grant.
    const latest = await idle.locks.acquire('{t}latest');
    await client.del('lock:{t}latest');
    for (const counter of await client.keys('*token*')) await client.set(counter, forgotten.token);
    await inSync(topology.primary(key), topology.replica(key));

    await topology.failover({
      key,
      crash: kind === 'crash',
      async midway() {
        await until(() => forgotten.signal.aborted, { timeoutMs: AT_ONCE_MS });
        expect(await kept.release()).toBe(true);
        const { token, overlap } = await waiter;
        expect(overlap).toBe(false);
        expect(token).toBeGreaterThan(kept.token);
        expect((await b.locks.inspect('{t}latest')).holders[0].token).toBe(latest.token);
        expect(await latest.release()).toBe(true);
      },
    });

    expect(idle.logs.length).toBeLessThan(10);
  });
});

it('a failover is followed though the only configured sentinel dies with the primary', async () => {
  const topology = await own(startSentinel());
  const [configured, other] = topology.sentinels;
  await topology.canFailOver();
  // ioredis learns only of the sentinels to which this one has connected.
  await until(async () => {
    const known = await configured.client.sentinel('SENTINELS', topology.redis.name);
    return !known.flat().some((field) => field.includes('disconnected'));
  });
  const redis = { ...topology.redis, sentinels: [configured.redis] };
  const { locks } = await instance({ redis }, { defaults });
  const held = await locks.acquire('k');

  await Promise.all([configured.kill(), topology.primary().kill()]);

  // An election needs both sentinels that are left, and has no deadline. So one is told to go ahead.
  await until(
    async () => {
      const [, port] = await other.client.sentinel('GET-MASTER-ADDR-BY-NAME', redis.name);
      if (Number(port) === topology.replica().port) return true;
      await other.client.sentinel('FAILOVER', redis.name).catch((error) => {
        if (!/^(INPROG|NOGOODSLAVE)/.test(error.message)) throw error;
      });
      return false;
    },
    { timeoutMs: 30_000, everyMs: 100 },
  );

  expect(await locks.withLock('other', () => 'in')).toBe('in');
  expect(await held.release()).toBe(true);
});

describe.each([0, 1])('on a Cluster, with replicas: %d', (replicas) => {
  it('holders and waiters follow MOVED after a planned failover and a slot migration', async () => {
    const cluster = await own(startCluster({ replicas: 1 }));
    const [a, b] = await Promise.all([1, 2].map(() => instance(cluster, { defaults, replicas })));

    for (const move of [
      () => cluster.failover({ key, crash: false }),
      () => cluster.moveSlot(key),
    ]) {
      const lock = await a.locks.acquire('{t}k', { leaseMs: 3000 });
      const waiter = b.locks.withLock('{t}k', ({ token }) => token);
      await queued(a.locks, '{t}k');
      const old = cluster.primary(key);
      const before = await errorCount(old, 'MOVED');

      await move();
      await until(async () => (await errorCount(old, 'MOVED')) > before);
      await until(() =>
        lock.extend(60_000).then(
          () => true,
          () => lock.assertHeld(),
        ),
      );

      expect(await lock.release()).toBe(true);
      expect(await waiter).toBeGreaterThan(lock.token);
    }
  });

  it('a slot in mid-migration is unavailable, never free, and patient calls get through', async () => {
    const cluster = await own(startCluster({ replicas }));
    const [a, b] = await Promise.all([1, 2].map(() => instance(cluster, { defaults, replicas })));
    const lock = await a.locks.acquire('{t}k');
    const source = cluster.primary(key);
    const patient = gate();

    await cluster.moveSlot(key, {
      async midway() {
        patient.open(b.locks.withLock('{t}other', () => 'in'));
        const error = await failureOf(b.locks.tryAcquire('{t}k'));
        expect(error).toBeInstanceOf(LockUnavailableError);
        expect(error.cause.message).toMatch(/TRYAGAIN|ASK|MOVED/);
        expect(await errorCount(source, 'ASK')).toBeGreaterThan(0);
      },
    });

    expect(await patient.promise).toBe('in');
    expect(await b.locks.tryAcquire('{t}k')).toBeNull();
    expect(await lock.release()).toBe(true);
  });
});

describe('on a Cluster', () => {
  it('an ASK that points to a dead node is unavailable, and no unhandled rejection', async () => {
    const cluster = await own(startCluster());
    const { locks } = await instance(cluster);
    const source = cluster.primary(key);
    const target = cluster.primaries().find((node) => node !== source);
    const slot = await source.client.cluster('KEYSLOT', key);
    await source.client.cluster('SETSLOT', slot, 'MIGRATING', target.id);
    await target.kill();

    // Jest fails a test during which a rejection goes unhandled.
    const error = await failureOf(locks.acquire('{t}k', { waitMs: 500 }));

    expect(error).toBeInstanceOf(LockUnavailableError);
    expect(await errorCount(source, 'ASK')).toBeGreaterThan(0);
  });

  it('a key that nobody else wants is not busy right after its release', async () => {
    const { locks } = await instance(await own(startCluster()));
    const lock = await locks.acquire('k');
    // Long enough for the app to make way for Redisson's waiters, which it can't always see.
    await sleep(300);

    const [, next] = await Promise.all([lock.release(), locks.tryAcquire('k', { waitMs: 3 })]);

    expect(next).not.toBeNull();
  });
});

describe('with replicas: 1', () => {
  it('a Cluster shard without its replica grants nothing, and holds up no other', async () => {
    const cluster = await own(startCluster({ replicas: 1 }));
    const { locks } = await instance(cluster, { replicas: 1 });
    const elsewhere = ['a', 'b', 'c'].find(
      (k) => cluster.primary(`lock:${k}`) !== cluster.primary(key),
    );
    const long = await locks.acquire(elsewhere, { leaseMs: 1200 });
    // Counting keys would not do: the lock of the boot check leaves a counter on a random shard.
    expect(await cluster.replica(`lock:${elsewhere}`).client.keys('lock:?')).toEqual([
      `lock:${elsewhere}`,
    ]);
    await cluster.replica(key).kill();

    const error = await failureOf(locks.acquire('{t}k', { waitMs: 1500 }));

    expect(error).toBeInstanceOf(LockUnavailableError);
    expect(error.message).toContain('0 of 1 replicas');
    await until(async () => (await cluster.primary(key).client.exists('lock:{t}k')) === 0);
    expect(await long.release()).toBe(true);
  });

  it('a waiter outlasts a slot that moves between its grant and its WAIT', async () => {
    const cluster = await own(startCluster({ replicas: 1 }));
    const { locks } = await instance(cluster, { defaults, replicas: 1, commandTimeoutMs: 5000 });
    await locks.withLock('{t}warm', () => {});
    const [primary, replica] = [cluster.primary(key), cluster.replica(key)];
    // The first call's WAIT keeps the second call's confirmation back until the slot has moved.
    process.kill(replica.pid, 'SIGSTOP');
    const first = locks.withLock('{t}first', () => 'in');
    await until(async () => /flags=b .*cmd=wait/.test(await primary.client.client('LIST')));
    const second = locks.withLock('{t}second', () => 'in').catch((error) => error);
    await until(() => primary.client.exists('lock:{t}second'));

    const moved = cluster.moveSlot(key);
    await until(() =>
      primary.client.exists('lock:{t}second').then(
        () => false,
        ({ message }) => message.startsWith('MOVED'),
      ),
    );
    process.kill(replica.pid, 'SIGCONT');
    await moved;

    expect(await Promise.all([first, second])).toEqual(['in', 'in']);
  });
});
