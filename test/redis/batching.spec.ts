import { expect, test } from '@jest/globals';
import { times } from '../contract/suite/helpers.js';
import { startProxy } from '../support/proxy.mjs';
import { startRedis } from '../support/redis-server.mjs';
import { until } from '../support/wait.mjs';
import { claim, useRedis } from './fixture.js';

const redis = useRedis();

test('acquires of one batch keep their own lease and label, contended or not', async () => {
  const app = redis.connect();
  await app.ask('k2', claim());
  await redis.client.hset('lock:__nest:queue:{lock:k4}', 'dead', '1 1 write:1 1 1 1');
  const settings = [
    [30, 'a'],
    [30, 'a'],
    [90, 'b'],
    [90, 'b'],
    [90, 'b'],
    [90, 'c'],
    [30, 'c'],
  ];
  const claims = settings.map(([seconds, label]) => claim({ leaseMs: +seconds * 1000, label }));
  const outcomes = await times(7, (i) => app.ask(`k${i}`, claims[i]));

  expect(outcomes.map(({ granted }) => granted)).toEqual([1, 1, 0, 1, 1, 1, 1]);
  expect(new Set(outcomes.map(({ token }) => token)).size).toBe(7);
  for (const i of [0, 1, 3, 4, 5, 6]) {
    const { owner, label, leaseMs } = claims[i];
    const { holders, ttlMs } = await app.store.inspect(`k${i}`);
    expect(holders).toMatchObject([{ owner, label, token: outcomes[i].token }]);
    expect(Math.ceil(ttlMs / 30_000) * 30_000).toBe(leaseMs);
  }
});

test('one contended key leaves the rest of its batch on the short path', async () => {
  const app = redis.connect();
  await app.ask('k0', claim());
  const before = await redis.calls('hmget');
  await times(10, (i) => app.ask(`k${i}`, claim()));
  expect((await redis.calls('hmget')) - before).toBe(1);
});

test('releases of one batch end only their own grants', async () => {
  const app = redis.connect();
  const claims = [claim(), claim(), claim()];
  await times(3, (i) => app.ask(`k${i}`, claims[i]));
  const owners = [claims[0].owner, claims[0].owner, claims[2].owner];
  expect(await times(3, (i) => app.store.release(`k${i}`, owners[i]))).toEqual([true, false, true]);
  expect(await redis.client.keys('lock:k*')).toEqual(['lock:k1']);
});

test('operations of one batch on one key run in order', async () => {
  const [app, mine] = [redis.connect(), claim()];
  await app.ask('k', mine);
  const renewal = app.store.renew('k', mine.owner, 90_000);
  const release = app.store.release('k', mine.owner);
  const next = app.ask('k', claim());
  expect([await renewal, await release, (await next).granted]).toEqual([true, true, 1]);
});

test('a renewal, a release and a single attempt go ahead of a flood of acquires', async () => {
  const [app, mine] = [redis.connect(), claim()];
  await app.ask('k', mine);
  let answered = 0;
  const flood = times(4000, (i) =>
    app.ask(`k${i}`, claim(), { waiting: 1 }).then(() => answered++),
  );
  await Promise.all([
    app.store.renew('k', mine.owner, 1),
    app.store.release('k', mine.owner),
    app.ask('free', claim()),
  ]);
  expect(answered).toBeLessThan(3000);
  await flood;
  expect(await redis.client.dbsize()).toBe(4003);
});

test('acquires that were held back fail, unsent, when the server is silent', async () => {
  const proxy = await startProxy(redis.server.port);
  try {
    const app = redis.connect({ redis: proxy.url }, { commandTimeoutMs: 500 });
    await app.store.check();
    proxy.silence();
    const errors = await times(3000, (i) => app.ask(`k${i}`, claim()).catch((error) => error));
    expect(errors.at(-1)).toMatchObject({ noEffect: true, server: '' });
    expect(errors.at(-1).message).toContain('No answer');
  } finally {
    await proxy.stop();
  }
});

test('behind one endpoint over shards, a script has one lock, as its first key', async () => {
  const app = redis.connect({ sharded: true });
  await app.store.check();
  const calls = await redis.scriptCalls(() => times(2, (i) => app.ask(`{tag}${i}`, claim())));
  expect(calls.map((call) => call.slice(2, 4))).toEqual([
    ['3', 'lock:{tag}0'],
    ['3', 'lock:{tag}1'],
  ]);
});

test('a renewal can name another caller', async () => {
  const [app, mine] = [redis.connect(), claim()];
  await app.ask('k', mine);
  await app.store.renew('k', mine.owner, 90_000, { token: 7, since: 8, label: 'next' });
  expect(await redis.client.hget('lock:k', `nest:holder:${mine.owner}`)).toBe('7 8 next');
});

test('a listing can be the first request to one endpoint over shards', async () => {
  const node = await startRedis({ config: ['cluster-enabled yes'] });
  try {
    await node.client.cluster(
      'ADDSLOTS',
      Array.from({ length: 16_384 }, (_, slot) => slot),
    );
    await until(async () => (await node.client.cluster('INFO')).includes('state:ok'));
    await node.client.hset('lock:k', 'owner', 1);
    const found = [];
    for await (const page of redis.connect({ redis: node.redis }).store.keys(''))
      found.push(...page);
    expect(found).toEqual(['k']);
  } finally {
    await node.stop();
  }
});
