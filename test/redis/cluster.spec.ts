import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, afterEach, beforeAll, expect, test } from '@jest/globals';
import { times } from '../contract/suite/helpers.js';
import { commandCount, errorCount, instance, own, SLACK_MS } from '../faults/rig.js';
import { startCluster } from '../support/cluster.mjs';
import { gate, until } from '../support/wait.mjs';
import { claim, connect } from './fixture.js';

let cluster;
beforeAll(async () => {
  cluster = await startCluster({ args: ['--cluster-require-full-coverage', 'no'] });
}, 60_000);
afterEach(async () => {
  const running = cluster.nodes.filter(({ isRunning }) => isRunning);
  await Promise.all(running.map(({ client }) => client.flushall()));
});
afterAll(() => cluster.stop());

async function connectStore() {
  const app = connect({ redis: cluster.redis });
  await own({ stop: () => app.store.close(0) });
  await app.store.check();
  return app;
}

test('boots leave nothing but one marker on each primary', async () => {
  await times(5, connectStore);
  for (const { client } of cluster.nodes) {
    await until(() => client.dbsize());
    expect(await client.keys('*')).toEqual([expect.stringContaining('hold-off')]);
  }
});

async function total(count) {
  const counts = await Promise.all<number>(cluster.nodes.map(count));
  return counts.reduce((sum, each) => sum + each);
}

test('uncontended locks take the short path', async () => {
  const app = await connectStore();
  const lockAll = async (prefix) => {
    const claims = Array.from({ length: 300 }, () => claim());
    await times(300, (i) => app.ask(`${prefix}${i}`, claims[i]));
    const released = await times(300, (i) => app.store.release(`${prefix}${i}`, claims[i].owner));
    expect(new Set(released)).toEqual(new Set([true]));
  };
  await lockAll('load-script');
  const before = await total((node) => commandCount(node, 'hgetall'));
  await lockAll('k');
  expect(await total((node) => commandCount(node, 'hgetall'))).toBe(before);
});

test.each([
  ['subscribe', 'message'],
  ['ssubscribe', 'smessage'],
])(
  'a release reaches a Redisson waiter that used %s, and gives it a head start',
  async (how, event) => {
    const [app, mine, key] = [await connectStore(), claim(), `heard-by-${how}`];
    const primary = cluster.primary(`lock:${key}`);
    const redisson = primary.client.duplicate();
    await own({ stop: () => redisson.disconnect() });
    const heard = gate();
    await redisson.on(event, heard.open)[how](`redisson_lock__channel:{lock:${key}}`);
    await app.ask(key, mine);
    const before = await commandCount(primary, 'hset');
    await app.store.release(key, mine.owner);
    await heard.promise;
    expect((await commandCount(primary, 'hset')) - before).toBe(1);
  },
);

test.each([
  ['is followed by a break if it began in an earlier period', 1, 2],
  ['is passed straight on if it did not', 9_000_000_000_000, 1],
])('a hold %s', async (_, since, scriptCalls) => {
  const [holder, key] = [await connectStore(), `break-${since}`];
  const { client } = cluster.primary(`lock:${key}`);
  const hold = async () => {
    const mine = claim();
    await holder.ask(key, mine);
    await client.hset(`lock:${key}`, `nest:holder:${mine.owner}`, `1 ${since} test`);
    return () => holder.store.release(key, mine.owner);
  };
  const [release, next] = [await hold(), claim()];
  const calls = await commandCount({ client }, 'evalsha');
  await Promise.all([release(), holder.ask(key, next, { waiting: 1 })]);
  // After a head start the store asks a second time.
  expect((await commandCount({ client }, 'evalsha')) - calls).toBe(scriptCalls);
});

test('a release that gets TRYAGAIN is no loss, though its app asks for the key again', async () => {
  const { locks } = await instance(cluster, { commandTimeoutMs: 5000 });
  const keys = Array.from({ length: 20 }, (_, i) => `{moving}${i}`);
  const finish = keys.map(() => gate());
  const first = keys.map((key, i) => locks.withLock(key, () => finish[i].promise));
  await until(async () => (await cluster.client.exists(keys.map((key) => `lock:${key}`))) === 20);

  const second = [];
  await cluster.moveSlot('{moving}', {
    // A refused request is repeated every 20 ms. These fall between the repeats of the releases.
    async midway() {
      for (const { open } of finish) open('done');
      await until(() => total((node) => errorCount(node, 'TRYAGAIN')), { everyMs: 0 });
      const askAgain = (key, i) =>
        sleep(i).then(() => locks.withLock(key, () => 'again', { waitMs: 10_000 }));
      second.push(...keys.map(askAgain));
    },
  });

  expect(await Promise.all(first)).toEqual(keys.map(() => 'done'));
  expect(await Promise.all(second)).toEqual(keys.map(() => 'again'));
});

test('with holdOffMs, a single attempt follows a slot that has moved', async () => {
  const { locks } = await instance(cluster, { holdOffMs: 1000 });
  const tags = ['a', 'b', 'c', 'm'];
  await times(4, (i) => locks.withLock(`{${tags[i]}}`, () => {}, { waitMs: 30_000 }));
  await cluster.moveSlot('{m}');
  expect(await locks.withLock('{m}', () => 'ran', { waitMs: 0 })).toBe('ran');
});

// This one comes last, since it leaves a primary dead.
test("a release on a healthy primary does not wait behind a dead one's", async () => {
  const { locks } = await instance(cluster, { defaults: { leaseMs: 60_000 } });
  const [app, healthy] = [await connectStore(), cluster.primary('lock:healthy')];
  const tag = ['a', 'b', 'c'].find((name) => cluster.primary(`{${name}}`) !== healthy);
  const dead = cluster.primary(`{${tag}}`);
  const lock = await locks.acquire('healthy');
  const stranded = await times(3000, (i) => locks.acquire(`{${tag}}${i}`, { waitMs: 30_000 }));
  await dead.kill();
  await Promise.all(stranded.map((each) => each.release()));

  await healthy.client.config('SET', 'min-replicas-to-write', 1);
  const { owner } = (await locks.inspect('healthy')).holders[0];
  const failures = await Promise.all([
    app.store.release('healthy', owner).catch((error) => error),
    app.store.release(`{${tag}}0`, owner).catch((error) => error),
  ]);
  expect(failures.map(({ server }) => server)).toEqual(
    [healthy, dead].map(({ host, port }) => `${host}:${port}`),
  );
  await lock.release();
  await healthy.client.config('SET', 'min-replicas-to-write', 0);

  const isFree = async () => (await healthy.client.exists('lock:healthy')) === 0;
  await until(isFree, { timeoutMs: 200 + 2 * SLACK_MS });
}, 60_000);
