import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { LockLostError, LockUnavailableError } from 'nestjs-distributed-lock/core';
import { connectorTo, failureOf, lossOf, open, own, server } from '../hosting/rig.js';
import { startProxy } from '../support/proxy.mjs';
import { inSync, startReplica } from '../support/replication.mjs';
import { startCluster } from '../support/topologies.mjs';
import { until } from '../support/wait.mjs';

const holdOffMs = 900;
const patient = { waitMs: 20_000 };

/** An app that Redis has finished holding off. */
async function settled(redis, options = {}) {
  const locks = await open({ redis, holdOffMs, ...options });
  await locks.withLock('settle', () => {}, patient);
  return locks;
}

/** How long a server that has just been asked says that it holds off, by an app with `ms`. */
async function remainingMs(redis, ms) {
  const locks = await open({ redis, holdOffMs: ms });
  const { message } = await failureOf(locks.tryAcquire('k'));
  return Number(/another (\d+) ms/.exec(message)[1]);
}

const follow = async (replica, primary) => {
  await replica.client.replicaof(primary.host, primary.port);
  await inSync(primary, replica);
};

/** Each prepares a server, and returns the way in which it then forgets the latest grants. */
const LOSSES = {
  'an empty restart': (redis) => () => redis.restart(),
  async 'a restart from an old snapshot'(redis) {
    await redis.client.save();
    return async () => {
      await redis.kill();
      await redis.restart({ keepData: true });
    };
  },
  'a flush': (redis) => () => redis.client.flushall(),
  'a removal of all keys': (redis) => async () => redis.client.del(await redis.client.keys('*')),
  async 'a failover there and back'(redis) {
    const other = await own(startReplica(redis));
    await other.client.replicaof('NO', 'ONE');
    return async () => {
      await follow(redis, other);
      await redis.client.multi().config('RESETSTAT').replicaof('NO', 'ONE').exec();
    };
  },
};

describe.each(Object.entries(LOSSES))('after %s', (_name, prepare) => {
  it('a rival gets the key only when its holder knows that it is lost', async () => {
    const redis = await server();
    const proxy = await own(startProxy(redis.port));
    const [holder, rival] = await Promise.all([settled(proxy.url), settled(redis.url)]);
    const forget = await prepare(redis);
    const held = await holder.acquire('k', { leaseMs: 60_000, renew: false });
    await held.extend(120_000);

    proxy.silence();
    await forget();

    expect(await rival.withLock('k', () => held.isHeld, patient)).toBe(false);
    expect(held.signal.reason).toBeInstanceOf(LockLostError);
  });
});

it('a promoted replica that has the marker but not the grant holds off', async () => {
  const primary = await server();
  const [link, proxy] = await Promise.all([0, 1].map(() => own(startProxy(primary.port))));
  const holder = await settled(proxy.url);
  const replica = await own(startReplica(primary, { through: link }));
  await sleep(holdOffMs + 1000); // Its own start no longer counts.
  link.silence();
  const held = await holder.acquire('k');

  proxy.silence();
  await replica.client.replicaof('NO', 'ONE');
  const rival = await open({ redis: replica.url, holdOffMs });

  expect((await failureOf(rival.tryAcquire('k'))).message).toMatch(/taken over/);
  expect(await rival.withLock('k', () => held.isHeld, patient)).toBe(false);
});

it('a replacement that started before the old server stopped holds off', async () => {
  const [old, replacement] = await Promise.all([server(), server()]);
  const target = { port: old.port };
  const locks = await settled({ Connector: connectorTo(target) });
  await sleep(1000);

  target.port = replacement.port;
  await old.kill();

  await until(async () => (await failureOf(locks.tryAcquire('k'))).message.includes('holdOffMs'));
});

it('so does one that an app meets after it was cut off for a long time', async () => {
  const [old, replacement] = await Promise.all([server(), server()]);
  const proxy = await own(startProxy(old.port));
  const target = { port: proxy.port };
  const [holder, rival] = await Promise.all(
    [old.url, { Connector: connectorTo(target) }].map((redis) => settled(redis)),
  );
  proxy.refuse();
  await sleep(holdOffMs + 1000);
  await holder.acquire('k');

  target.port = replacement.port;

  await until(async () => (await failureOf(rival.tryAcquire('k'))).message.includes('holdOffMs'));
});

describe('during a hold-off', () => {
  it('boot succeeds, a call is told why and for how long, and other apps go on', async () => {
    const redis = await server();
    const [locks, other] = await Promise.all([
      open({ redis: redis.url, holdOffMs: 60_000 }),
      open({ redis: redis.url }),
    ]);

    for (const mode of ['write', 'read'] as const) {
      const error = await failureOf(locks.acquire('k', { waitMs: 50, mode }));
      expect(error).toBeInstanceOf(LockUnavailableError);
      expect(error.message).toMatch(/has just started.* another [56]\d{4} ms \(holdOffMs\)/);
    }
    expect(await other.withLock('k', () => 'in')).toBe('in');
  });

  it('what survived is renewed, released and handed over, and nothing is resumed', async () => {
    const redis = await server();
    const locks = await settled(redis.url, { holdOffMs: 1500 });
    const [kept, leaving] = await Promise.all([locks.acquire('kept'), locks.acquire('leaving')]);

    await redis.client.del('lock:__nest:hold-off');

    expect((await failureOf(locks.tryAcquire('other'))).message).toContain('holdOffMs');
    const ticket = await leaving.handOver({ leaseMs: 60_000 });
    expect((await failureOf(locks.resume(ticket, () => {}, { waitMs: 0 }))).message).toContain(
      'holdOffMs',
    );
    await kept.extend(90_000);
    expect(await redis.client.pttl('lock:kept')).toBeGreaterThan(60_000);
    expect(await kept.release()).toBe(true);
    expect(await locks.resume(ticket, () => 'in', { ...patient, leaseMs: 600 })).toBe('in');
  });

  it('a release by an app without the option does not let a waiter in', async () => {
    const redis = await server();
    const [locks, other] = await Promise.all([settled(redis.url), open({ redis: redis.url })]);
    const held = await other.acquire('k');
    const entry = locks.withLock('k', () => performance.now(), patient);
    await until(async () => (await other.inspect('k')).waiting === 1);

    const forgottenAt = performance.now();
    await redis.client.del('lock:__nest:hold-off');
    await held.release();

    expect((await entry) - forgottenAt).toBeGreaterThan(holdOffMs - 2);
  });
});

it('an old server costs nothing, nor does its first replica or a reconnection', async () => {
  const redis = await server();
  await sleep(holdOffMs + 1000);
  const locks = await open({ redis: redis.url, holdOffMs });
  const fixed = await locks.tryAcquire('fixed', { leaseMs: 60_000, renew: false });

  await own(startReplica(redis));
  await redis.client.client('KILL', 'TYPE', 'normal');
  await until(() => locks.isLocked('fixed').catch(() => false));

  expect(await locks.tryAcquire('k')).not.toBeNull();
  expect(await Promise.race([lossOf(fixed), sleep(holdOffMs, 'held')])).toBe('held');

  // The same server, flushed, is new to an app that has just started.
  await locks.close();
  await redis.client.flushall();
  expect(await remainingMs(redis.url, 1900)).toBeGreaterThan(1000);
});

it('after a promotion, min-replicas-max-lag is added', async () => {
  const primary = await server();
  const replica = await own(startReplica(primary));
  await primary.client.config('SET', 'min-replicas-max-lag', 40);

  await replica.client.replicaof('NO', 'ONE');
  await follow(primary, replica);
  await primary.client
    .multi()
    .replicaof('NO', 'ONE')
    .config('SET', 'min-replicas-to-write', 1)
    .exec();
  await follow(replica, primary);

  // It notices the promotion before it has read the lag, and until then assumes 10 s.
  const later = await open({ redis: primary.url, holdOffMs });
  const { message } = await failureOf(later.acquire('k', { waitMs: 1000 }));
  expect(Number(/another (\d+)/.exec(message)![1])).toBeGreaterThan(30_000);
});

it('a Cluster slot that no node serves is unavailable', async () => {
  const node = await server({
    config: ['cluster-enabled yes', 'cluster-require-full-coverage no'],
  });
  await node.client.cluster('ADDSLOTS', 0);
  const redis = { cluster: [{ host: node.host, port: node.port }] };
  const locks = await open({ redis, holdOffMs }, { connect: false });

  expect(await failureOf(locks.acquire('k', { waitMs: 500 }))).toBeInstanceOf(LockUnavailableError);
});

it('on a Cluster, each primary has one marker, and holds off alone', async () => {
  const cluster = await own(startCluster());
  const locks = await open({ redis: cluster.redis, holdOffMs }, { connect: false });
  const keys = Array.from({ length: 60 }, (_, n) => `k${n}`);
  await Promise.all(keys.map((key) => locks.withLock(key, () => {}, patient)));
  for (const { client } of cluster.primaries()) {
    expect(await client.keys('*hold-off*')).toHaveLength(1);
  }

  const flushed = cluster.primaries()[1];
  await flushed.client.flushall();
  const outcomes = await Promise.allSettled(keys.map((key) => locks.tryAcquire(key)));

  expect(outcomes.map(({ status }) => status === 'rejected')).toEqual(
    keys.map((key) => cluster.primary(`lock:${key}`) === flushed),
  );
});

it('boot fails where INFO is denied, and without it no lock is granted', async () => {
  const redis = await server({ args: ['--rename-command', 'INFO', ''] });

  const error = await failureOf(open({ redis: redis.url, holdOffMs }));
  const lazy = await open({ redis: redis.url, holdOffMs }, { connect: false });

  expect(error.message).toContain('holdOffMs needs INFO');
  expect((await failureOf(lazy.tryAcquire('k'))).message).toContain('holdOffMs needs INFO');
});
