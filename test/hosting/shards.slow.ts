import { afterAll, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { Redis } from 'ioredis';
import { nestLock } from '../ops/nest-lock.js';
import { startCluster } from '../support/topologies.mjs';
import { until } from '../support/wait.mjs';
import { failureOf, open, own, server } from './rig.js';
import { startOneNodeCluster, startTwemproxy } from './stand-ins.mjs';

const keys = Array.from({ length: 20 }, (_, n) => `k${n}`);
const tryAll = (locks, some = keys) => Promise.all(some.map((key) => locks.tryAcquire(key)));

/** How an app can come to know of the shards. */
const WAYS: [string, object, object][] = [
  ['at boot', {}, {}],
  ['at its first call', {}, { connect: false }],
  ['from the option', { sharded: 'true' }, {}],
];

describe('one endpoint that refuses keys of two slots', () => {
  let node;
  beforeAll(async () => void (node = await startOneNodeCluster()));
  afterAll(() => node.stop());

  it.each(WAYS)('works for an app that learns of it %s', async (_, options, how) => {
    const [first, second] = await Promise.all(
      [0, 1].map(() => open({ redis: node.redis, ...options }, how)),
    );

    const held = await tryAll(first);
    expect(held).not.toContain(null);
    expect(new Set(await tryAll(second))).toEqual(new Set([null]));
    const next = second.withLock('k0', ({ token }) => token, { waitMs: 20_000 });
    await Promise.all(held.map((lock) => lock.release()));
    expect(await next).toBeGreaterThan(held[0].token);
    expect([...first.logs, ...second.logs]).toEqual([]);
  });
});

it('a flush during the first connection does not make one server pass for shards', async () => {
  const redis = await server();
  const { eval: send } = Redis.prototype as any;
  let calls = 0;
  // The check's first script writes a key, and the following ones look for it.
  const spy = jest.spyOn(Redis.prototype as any, 'eval').mockImplementation(function (
    this: any,
    ...args
  ) {
    if (++calls === 2) void this.flushall();
    return send.apply(this, args);
  });
  const locks = await open({ redis: redis.url }).finally(() => spy.mockRestore());

  await tryAll(locks);

  expect(await redis.client.keys('*token*')).toEqual(['lock:__nest:token']);
});

it.each([false, true])('a node of a larger Cluster is refused (sharded: %p)', async (sharded) => {
  const { nodes } = await own(startCluster());

  const { message } = await failureOf(open({ redis: nodes[0].redis, sharded }));

  expect(message).toContain('This is a Cluster node: give it as redis.cluster.');
});

describe('twemproxy over two shards', () => {
  const start = async () => {
    const shards = await Promise.all([server(), server()]);
    return { shards, proxy: await own(startTwemproxy(shards)) };
  };

  it.each(WAYS)(
    "excludes Redisson's holders for an app that learns of it %s",
    async (_, options, how) => {
      const { shards, proxy } = await start();
      // Redisson's scripts have the lock as their first key.
      const [theirs, ours] = [keys, keys.map((key) => `${key}:ours`)];
      const take =
        "return redis.call('EXISTS', KEYS[1]) == 0 and redis.call('HSET', KEYS[1], 'java:1', 1) or 0";
      const redissonTakes = (some) =>
        Promise.all(some.map((key) => proxy.client.eval(take, 1, `lock:${key}`)));
      await redissonTakes(theirs);
      const locks = await open({ redis: proxy.url, ...options }, how);

      const [refused, held] = await Promise.all([tryAll(locks, theirs), tryAll(locks, ours)]);

      expect(new Set(refused)).toEqual(new Set([null]));
      expect(held).not.toContain(null);
      expect(new Set(await redissonTakes(ours))).toEqual(new Set([0]));
      for (const { client } of shards) expect(await client.keys('lock:k*:ours')).not.toEqual([]);
    },
  );

  it('waiters poll, the hold-off works on each shard, and doctor says what is missing', async () => {
    const { shards, proxy } = await start();
    const options = { redis: proxy.url, holdOffMs: 1000, defaults: { waitMs: 20_000 } };
    const [holder, waiter] = await Promise.all([open(options), open(options)]);
    await holder.withLocks(keys, () => {});
    const held = await holder.acquire('k');
    const next = waiter.withLock('k', () => 'in');
    await until(async () => (await holder.inspect('k')).waiting === 1);
    await until(() => waiter.logs.length > 0);
    await held.release();
    expect(await next).toBe('in');
    expect(waiter.logs).toEqual([expect.stringContaining('polling')]);

    await shards[0].client.flushall();
    const outcomes = await Promise.allSettled(keys.map((key) => holder.tryAcquire(key)));
    expect(new Set(outcomes.map(({ status }) => status)).size).toBe(2);

    const { code, stdout } = await nestLock(['doctor', '--url', proxy.url]);
    expect(stdout).toMatch(/^ok +locking/m);
    expect(stdout).toMatch(/^warn +rights +Without SCAN.*Without SUBSCRIBE/m);
    expect(code).toBe(0);
  });
});
