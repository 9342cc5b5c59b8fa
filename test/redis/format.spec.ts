import { describe, expect, test } from '@jest/globals';
import { queued, Room, times } from '../contract/suite/helpers.js';
import { until } from '../support/wait.mjs';
import { claim, useRedis } from './fixture.js';

const redis = useRedis();
const OWNER = '3f2b8c1e-7a44-4d0b-9c55-0e6f1a2b3c4d:7';

// These tests spell format 1 out. A change that breaks one also breaks a rolling deploy.
describe('format 1', () => {
  test('an exclusive lock, its queue, and what is left afterwards', async () => {
    const [{ locks }, other] = [await redis.start(), await redis.start()];
    const lock = await locks.acquire('asset:42', { label: 'A.b' });
    const [{ owner, since, label }] = (await locks.inspect('asset:42')).holders;
    expect(owner).toMatch(/^[\da-f-]{36}:\d+$/);
    expect(await redis.client.hgetall('lock:asset:42')).toEqual({
      [owner]: '1',
      mode: 'write',
      'nest:kind': 'write:1',
      [`nest:holder:${owner}`]: `${lock.token} ${since} ${label}`,
    });
    expect(await redis.client.get('lock:__nest:token')).toBe(String(lock.token));

    const waiter = other.locks.withLock('asset:42', () => {}, { waitMs: Infinity });
    await queued(locks, 'asset:42', 1);
    const places = await redis.client.hvals('lock:__nest:queue:{lock:asset:42}');
    expect(places).toEqual([expect.stringMatching(/^1 \d{13} write:1 1 1 1 1 -$/)]);
    await lock.release();
    await waiter;
    const left = (await redis.client.keys('*')).sort();
    expect(left).toEqual(['lock:__nest:hold-off', 'lock:__nest:token']);
    expect(await redis.client.get(left[0])).toMatch(/^\w{40} \w{40} \d{13} start 0$/);
  });

  test('shares and places that another release wrote are honoured, unknown fields and all', async () => {
    const { locks } = await redis.start();
    const later = Date.now() + 60_000;
    await redis.client.hset('lock:pool', {
      [OWNER]: '1',
      mode: 'write',
      'nest:kind': 'write:3',
      'nest:weight': '2',
      'nest:sweep': later,
      'nest:newer': 'x',
      [`nest:holder:${OWNER}`]: '17 1700000000000 web-1:9 Jobs.run',
      [`nest:share:${OWNER}`]: `${later} 2 newer`,
    });
    await redis.client.pexpireat('lock:pool', later);
    const holder = { owner: OWNER, token: 17, since: 1_700_000_000_000, label: 'web-1:9 Jobs.run' };
    expect((await locks.inspect('pool')).holders).toEqual([holder]);
    expect(await locks.tryAcquire('pool', { limit: 3, weight: 2 })).toBeNull();
    expect(await (await locks.tryAcquire('pool', { limit: 3 })).release()).toBe(true);
    expect(await redis.client.hget('lock:pool', 'nest:weight')).toBe('2');

    await redis.client.hset(
      'lock:__nest:queue:{lock:pool}',
      'app',
      `1 ${later} write:3 3 1 4 newer`,
    );
    expect(await locks.tryAcquire('pool', { limit: 3 })).toBeNull();
    expect((await locks.inspect('pool')).waiting).toBe(4);
  });

  test('tokens go on from a counter that is ahead of the clock, and from the clock without one', async () => {
    const { locks } = await redis.start();
    const token = () => locks.withLock('k', (lock) => lock.token);
    const first = await token();
    await redis.client.flushall();
    expect(await token()).toBeGreaterThan(first);
    await redis.client.set('lock:__nest:token', '8000000000000001');
    expect([await token(), await token()]).toEqual([8_000_000_000_000_002, 8_000_000_000_000_003]);
  });

  test('a batch takes its tokens from the counter too, and leaves the last one there', async () => {
    const app = redis.connect();
    await redis.client.set('lock:__nest:token', 8e15);
    const outcomes = await times(2, (i) => app.ask(`k${i}`, claim()));
    expect(outcomes.map(({ token }) => token)).toEqual([8e15 + 1, 8e15 + 2]);
    expect(Number(await redis.client.get('lock:__nest:token'))).toBe(8e15 + 2);
  });

  test.each([1, 2])('a token from the clock is stored with its time, %i at once', async (count) => {
    const app = redis.connect();
    const clock = async () => (await redis.client.time()).reduce((s, us) => s * 1e6 + +us);
    // Early in a second, the microseconds have fewer than six digits.
    await until(async () => (await clock()) % 1e6 < 80_000);
    const before = await clock();
    const { token } = (await times(count, (i) => app.ask(`k${i}`, claim()))).at(-1);
    const after = await clock();
    const [holder] = (await app.store.inspect(`k${count - 1}`)).holders;
    expect(token).toBeGreaterThanOrEqual(before);
    expect(token).toBeLessThanOrEqual(after);
    expect(holder).toMatchObject({ token, since: Math.floor((token - count + 1) / 1000) });
    expect(Number(await redis.client.get('lock:__nest:token'))).toBe(token);
  });

  test.each([
    ['four for each waiter', {}, 5, 1, 1 + 1 + 12],
    ['48 at most', {}, 20, 1, 1 + 1 + 48],
    ['none for a lock that is never passed on', { renew: false }, 5, 4, 5],
  ])('tokens are set aside, %s', async (_title, options, calls, seenBy, used) => {
    const { locks } = await redis.start();
    const start = 8_000_000_000_000_000;
    await redis.client.set('lock:__nest:token', start);
    // The first call asks alone. The second is the first to have others behind it.
    const counters = await times(calls, () =>
      locks.withLock('k', () => redis.client.get('lock:__nest:token'), options),
    );
    expect(Number(counters[seenBy]) - start).toBe(used);
  });

  test('of two requests for one free key in one batch, the second is refused', async () => {
    const app = redis.connect();
    const outcomes = await times(2, () => app.ask('k', claim()));
    expect(outcomes.map(({ granted }) => granted)).toEqual([1, 0]);
  });

  test("both prefixes are in the key and in Redisson's channel", async () => {
    const { locks } = await redis.start({
      redis: { ...redis.server.redis, keyPrefix: 'shop:' },
      keyPrefix: 'l/',
    });
    const listener = redis.client.duplicate();
    const heard: string[][] = [];
    listener.on('pmessage', (_pattern, ...message) => heard.push(message));
    await listener.psubscribe('redisson*');
    for (const key of ['a', '{b}']) {
      expect(await locks.withLock(key, () => redis.client.exists(`shop:l/${key}`))).toBe(1);
    }
    await until(() => heard.length === 2);
    listener.disconnect();
    expect(heard).toEqual([
      ['redisson_lock__channel:{shop:l/a}', '0'],
      ['redisson_lock__channel:shop:l/{b}', '0'],
    ]);
  });
});

describe('values of other clients', () => {
  test('data at the bare key is untouched', async () => {
    const { locks } = await redis.start();
    await redis.client.set('user:1', 'Ann');
    await locks.withLock('user:1', () => {});
    expect(await redis.client.get('user:1')).toBe('Ann');
  });

  test('of all who find a dead SETNX lock, one at a time takes it over', async () => {
    const [apps, room] = [await times(3, () => redis.start()), new Room()];
    await redis.client.set('lock:k', Date.now() - 1000);
    expect(await apps[0].locks.isLocked('k')).toBe(false);
    await times(30, (i) => apps[i % 3].locks.withLock('k', () => room.visit(), { waitMs: 20_000 }));
    expect([room.peak, await redis.client.exists('lock:k')]).toEqual([1, 0]);
  });

  test.each([
    ['whose time has not come', () => [Date.now() + 60_000]],
    ['that has a TTL', () => [Date.now() - 1000, 'PX', 60_000]],
  ])('a SETNX lock %s is held until it is forced', async (_name, value) => {
    const { locks } = await redis.start();
    await redis.client.set('lock:k', ...value());
    expect(await locks.tryAcquire('k')).toBeNull();
    expect(await locks.forceUnlock('k')).toBe(true);
    expect(await locks.tryAcquire('k')).not.toBeNull();
  });

  test.each([
    ['set', '42'],
    ['set', '10000000000000'],
    ['set', 'some-uuid'],
    ['hset', 'name', 'Ann'],
    ['hset', 'mode', 'dark'],
    ['rpush', 'item'],
    ['sadd', 'member'],
  ])('what %s %s wrote counts as held, and is never touched', async (command, ...values) => {
    const { locks } = await redis.start();
    const lost = await locks.acquire('k');
    await redis.client.del('lock:k');
    await redis.client.call(command, 'lock:k', ...values);
    const before = await redis.client.dumpBuffer('lock:k');
    await expect(lost.extend(5000)).rejects.toMatchObject({ code: 'LOCK_LOST' });
    expect(await lost.release()).toBe(false);
    await expect(locks.acquire('k', { waitMs: 10 })).rejects.toThrow("another client's");
    expect(await locks.tryAcquire('k', { mode: 'read' })).toBeNull();
    expect(await locks.inspect('k')).toMatchObject({ ttlMs: Infinity, holders: [] });
    expect(await locks.forceUnlock('k')).toBe(false);
    expect([await redis.client.dumpBuffer('lock:k'), await redis.client.pttl('lock:k')]).toEqual([
      before,
      -1,
    ]);
  });
});

describe('script calls', () => {
  const { calls: count, scriptCalls } = redis;

  test('give a subscriber a head start, but not a tool that listens to a pattern', async () => {
    const { locks } = await redis.start();
    const listener = redis.client.duplicate();
    const placesWritten = async () => {
      const lock = await locks.acquire('k');
      const before = await count('hset');
      await lock.release();
      return (await count('hset')) - before;
    };
    await listener.psubscribe('*');
    const forPattern = await placesWritten();
    await listener.subscribe('redisson_lock__channel:{lock:k}');
    const forSubscriber = await placesWritten();
    listener.disconnect();
    expect([forPattern, forSubscriber]).toEqual([0, 1]);
  });

  test('do not read a crowd of readers to release one', async () => {
    const { locks } = await redis.start();
    await times(200, () => locks.acquire('k', { mode: 'read' }));
    const before = await count('hgetall');
    await locks.withLock('k', () => {}, { mode: 'read' });
    expect((await count('hgetall')) - before).toBe(1); // The queue, at the grant.
  });

  test('do not grow with the keys of a call whose first one was busy', async () => {
    const [{ locks }, rival] = [await redis.start(), await redis.start()];
    const keys = Array.from({ length: 1000 }, (_, i) => `k${1000 + i}`);
    const blocker = await rival.locks.acquire(keys[0]);
    const call = locks.withLocks(keys, () => count('evalsha'), { waitMs: Infinity });
    await queued(rival.locks, keys[0], 1);
    const before = await count('evalsha');
    await blocker.release();
    expect((await call) - before).toBeLessThan(60);
  });

  test('a lock takes two, and a hundred in one tick take eight', async () => {
    const { locks } = await redis.start();
    expect(await scriptCalls(() => locks.withLock('k', () => {}))).toHaveLength(2);
    const held: any[] = [];
    expect(
      await scriptCalls(() => times(100, async (i) => held.push(await locks.acquire(`k${i}`)))),
    ).toHaveLength(4);
    expect(await scriptCalls(() => times(100, (i) => held[i].release()))).toHaveLength(4);
  });

  test('a bad key fails alone', async () => {
    const { locks } = await redis.start();
    await redis.client.set('lock:__nest:queue:{lock:bad}', 'not a hash');
    const [bad, good] = await Promise.allSettled([
      locks.tryAcquire('bad'),
      locks.tryAcquire('good'),
    ]);
    expect(bad).toMatchObject({ reason: { code: 'LOCK_UNAVAILABLE' } });
    expect(good).toMatchObject({ value: { isHeld: true } });
  });

  test('are safe to run twice', async () => {
    const { locks } = await redis.start();
    const replay = (calls) => times(calls.length, (i) => redis.client.call(...calls[i]));
    let share;
    await replay(await scriptCalls(async () => (share = await locks.acquire('k', { limit: 2 }))));
    expect(await redis.client.hget('lock:k', 'nest:weight')).toBe('1');
    const ending = await scriptCalls(() => share.extend(90_000).then(() => share.release()));
    const next = await locks.acquire('k');
    await replay(ending);
    expect(await redis.client.pttl('lock:k')).toBeLessThanOrEqual(20_000);
    expect(await next.release()).toBe(true);
    await replay(ending);
    expect(await redis.client.exists('lock:k')).toBe(0);
  });
});
