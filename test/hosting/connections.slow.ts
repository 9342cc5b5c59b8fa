import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { createClient } from '@redis/client';
import { Cluster, Redis } from 'ioredis';
import { startReplica } from '../support/replication.mjs';
import { startProxy } from '../support/proxy.mjs';
import { startCluster, startSentinel } from '../support/topologies.mjs';
import { until } from '../support/wait.mjs';
import { failureOf, open, own, server } from './rig.js';
import { startLoadBalancer } from './stand-ins.mjs';

const keys = Array.from({ length: 12 }, (_, n) => `k${n}`);
const patient = { waitMs: 20_000 };

/** A user whose password can be replaced, as an IAM token is. That also ends its connections. */
async function rotatingUser(nodes) {
  const login = { username: 'app', password: '' };
  const rotate = async () => {
    const password = `${login.password}x`;
    const rules = ['on', 'resetpass', `>${password}`, '~*', '&*', '+@all'];
    for (const { client } of nodes) await client.acl('SETUSER', 'app', ...rules);
    login.password = password;
  };
  await rotate();
  const disconnect = () =>
    Promise.all(nodes.map(({ client }) => client.client('KILL', 'USER', 'app')));
  return { login, rotate, disconnect };
}

describe('with a password that expires', () => {
  const TOPOLOGIES = {
    async 'one server'() {
      const node = await server();
      return { nodes: [node], redis: node.redis };
    },
    async Sentinel() {
      const topology = await own(startSentinel());
      return { nodes: [topology.primary()], redis: topology.redis };
    },
    async Cluster() {
      const { nodes, redis } = await own(startCluster());
      return { nodes, redis };
    },
  };

  it.each(Object.entries(TOPOLOGIES))('on %s, every new connection logs in', async (_, start) => {
    const { nodes, redis } = await start();
    const user = await rotatingUser(nodes);
    const credentials = async () => ({ ...user.login });
    const [holder, waiter] = await Promise.all([0, 1].map(() => open({ redis, credentials })));
    const held = await Promise.all(keys.map((key) => holder.acquire(key)));
    // Both apps have their two connections, so none is logging in while the password changes.
    for (const { client } of nodes) {
      await until(async () => (await client.client('LIST')).split('user=app').length > 4);
    }

    await user.rotate();
    await user.disconnect();

    const calls = keys.map((key) => waiter.withLock(key, () => 'in', patient));
    for (const { client } of nodes) {
      await until(async () => / sub=1 .*user=app/.test(await client.client('LIST')));
    }
    for (const lock of held)
      await until(() =>
        lock.extend(30_000).then(
          () => true,
          () => false,
        ),
      );
    expect(await Promise.all(held.map((lock) => lock.release()))).not.toContain(false);
    expect(new Set(await Promise.all(calls))).toEqual(new Set(['in']));
    for (const { client } of nodes) expect(await client.acl('LOG')).toEqual([]);
  });

  it('a client that was passed in is read afresh', async () => {
    const [node, cluster] = await Promise.all([server(), own(startCluster())]);
    const user = await rotatingUser([node, ...cluster.nodes]);
    const single = new Redis({ ...node.redis, ...user.login, lazyConnect: true });
    const redisOptions = { ...user.login };
    const clustered = new Cluster(cluster.redis.cluster, { redisOptions, lazyConnect: true });
    const apps = await Promise.all([single, clustered].map((redis) => open({ redis })));

    await user.rotate();
    single.options.password = clustered.options.redisOptions!.password = user.login.password;
    await user.disconnect();

    for (const locks of apps) expect(await locks.withLocks(keys, () => 'in', patient)).toBe('in');
  });

  it('a Cluster waits for a function that takes more than a second', async () => {
    const { redis } = await own(startCluster({ password: 'right' }));
    const credentials = () => sleep(1200, { password: 'right' });
    const locks = await open(
      { redis: { cluster: redis.cluster }, credentials },
      { connect: false },
    );

    expect(await locks.withLock('k', () => 'in', patient)).toBe('in');
  });

  it("node-redis's credentials provider is asked too", async () => {
    const node = await server({ password: 'right' });
    const credentials = async () => ({ password: 'right' });
    const redis = createClient({
      socket: { host: node.host, port: node.port },
      credentialsProvider: { type: 'async-credentials-provider', credentials },
    });

    expect(await (await open({ redis })).withLock('k', () => 'in')).toBe('in');
  });

  it("the function runs in no caller's context, and its failures are named and outlived", async () => {
    const node = await server({ password: 'right' });
    const request = new AsyncLocalStorage();
    const contexts = new Set();
    let answer: () => any = () => Promise.reject(new Error('STS is down'));
    const credentials = () => (contexts.add(request.getStore()), answer());
    const locks = await open(
      { redis: { host: node.host, port: node.port }, credentials, commandTimeoutMs: 1000 },
      { connect: false },
    );
    const failsWith = (text) =>
      until(async () => (await failureOf(locks.tryAcquire('k'))).message.includes(text));

    await request.run('user 1', () => failsWith('credentials function failed: STS is down'));
    answer = () => 'right';
    await failsWith('must return { password }');
    answer = () => new Promise(() => {});
    await failsWith('credentials function failed: No answer');
    answer = () => ({ password: 'right' });

    expect(await locks.withLock('k', () => 'in', patient)).toBe('in');
    expect([...contexts]).toEqual([undefined]);
  });
});

describe.each([false, true])(
  'when a load balancer forgets idle connections (silently: %p)',
  (silently) => {
    const options = { commandTimeoutMs: 2000 };
    const idle = async (balancers) => {
      await sleep(600);
      for (const balancer of balancers) balancer.forget({ silently });
    };

    it('no call fails, and a release is not taken for a loss', async () => {
      const primary = await server();
      await own(startReplica(primary));
      const balancer = await own(startLoadBalancer(primary.port));
      const redis = { host: balancer.host, port: balancer.port };
      // With replicas there is a second connection to lose.
      const locks = await open({ redis, ...options, replicas: silently ? 0 : 1 });

      await idle([balancer]);
      const [lock, ran] = await Promise.all([
        locks.tryAcquire('k'),
        locks.runOnce('job', () => 'ran', { windowMs: 1000 }),
      ]);
      await idle([balancer]);

      expect(await lock.release()).toBe(true);
      expect(await primary.client.exists('lock:k')).toBe(0);
      expect(JSON.stringify(ran)).toContain('ran');
      expect(locks.logs).toEqual([]);
    });

    it('no call fails on a Cluster', async () => {
      const { nodes } = await own(startCluster());
      const balancers = await Promise.all(nodes.map(({ port }) => own(startLoadBalancer(port))));
      const cluster = balancers.map(({ host, port }) => ({ host, port }));
      const natMap = Object.fromEntries(
        nodes.map(({ host, port }, i) => [`${host}:${port}`, cluster[i]]),
      );
      const locks = await open({ redis: { cluster, natMap }, ...options });
      await locks.withLocks(keys, () => {});

      await idle(balancers);

      expect(await Promise.all(keys.map((key) => locks.tryAcquire(key)))).not.toContain(null);
    });
  },
);

it('a slow link is not taken for a dead one after a pause', async () => {
  const proxy = await own(startProxy((await server()).port));
  proxy.delay(550);
  const locks = await open({ redis: proxy.url, commandTimeoutMs: 2000 }, { connect: false });
  await locks.withLock('first', () => {}, patient);
  await sleep(600);

  expect(await locks.tryAcquire('k')).not.toBeNull();
});
