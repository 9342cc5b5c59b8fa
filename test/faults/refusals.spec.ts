import { inspect } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import { LockUnavailableError } from 'nestjs-distributed-lock';
import { nestLock } from '../ops/nest-lock.js';
import { startReplica } from '../support/replication.mjs';
import { startSentinel } from '../support/topologies.mjs';
import { until } from '../support/wait.mjs';
import { errorCount, failureOf, instance, own, server } from './rig.js';

const setting =
  (name, during, after) =>
  async ({ client }) => {
    await client.config('SET', name, during);
    return () => client.config('SET', name, after);
  };

/** The server sleeps after each key that it loads, and answers between chunks of the file. */
const SLOW_LOADING = [
  'key-load-delay 10000',
  'loading-process-events-interval-bytes 1024',
  'rdbcompression no',
];

/** Each puts a real server into a state in which it refuses, and returns the way out. */
const REFUSALS = {
  OOM: setting('maxmemory', 1, 0),
  NOREPLICAS: setting('min-replicas-to-write', 1, 0),
  async READONLY({ client, host }) {
    // Its primary is a server that the test has already stopped, so its data stays.
    const gone = await server();
    await gone.kill();
    await client.replicaof(host, gone.port);
    return () => client.replicaof('NO', 'ONE');
  },
  async BUSY(redis) {
    await redis.client.config('SET', 'lua-time-limit', 10);
    const spinner = redis.client.duplicate();
    const ended = failureOf(spinner.eval('while true do end', 0));
    await until(() =>
      redis.client.ping().then(
        () => false,
        () => true,
      ),
    );
    return async () => {
      await redis.client.script('KILL');
      await ended;
      spinner.disconnect();
    };
  },
  async LOADING(redis) {
    const filler = Array.from({ length: 2000 }, (_, n) => [`filler:${n}`, 'x'.repeat(1000)]);
    await redis.client.mset(filler.flat());
    const restarted = redis.restart({ keepData: true });
    await until(async () => (await redis.client.info('persistence')).includes('\nloading:1'));
    return async () => {
      await redis.client.config('SET', 'key-load-delay', 0);
      await restarted;
    };
  },
};

describe.each(Object.entries(REFUSALS))('when Redis answers %s', (name, refuse) => {
  it('calls name that cause, patient ones get in afterwards, and holders lose nothing', async () => {
    const redis = await server({ config: name === 'LOADING' ? SLOW_LOADING : [] });
    const { locks, logs } = await instance(redis, { defaults: { leaseMs: 600_000 } });
    const [kept, ended] = await Promise.all([locks.acquire('kept'), locks.acquire('ended')]);
    const relent = await refuse(redis);

    const patient = locks.withLock('patient', () => 'in', { waitMs: 20_000 });
    // After a restart, the app first has to reconnect.
    await until(async () => (await failureOf(locks.tryAcquire('probe'))).message.includes(name));
    const hasty = Array.from({ length: 100 }, (_, n) => locks.acquire(`k${n}`, { waitMs: 250 }));
    for (const error of await Promise.all(hasty.map(failureOf))) {
      expect(error).toBeInstanceOf(LockUnavailableError);
      expect(error.cause.message).toContain(name);
    }
    expect(await ended.release()).toBe(true);
    await relent();

    expect(await patient).toBe('in');
    expect(await kept.release()).toBe(true);
    await until(async () => (await redis.client.keys('lock:[^_]*')).length === 0);
    expect(logs.length).toBeLessThan(5);
  });
});

describe('when memory is full', () => {
  it('holders still renew and release, even in one batch with a refused acquire', async () => {
    const redis = await server();
    const { locks } = await instance(redis);
    const lock = await locks.acquire('k');
    await REFUSALS.OOM(redis);

    await Promise.all([failureOf(locks.tryAcquire('other')), lock.extend(60_000)]);
    expect(await redis.client.pttl('lock:k')).toBeGreaterThan(20_000);

    await Promise.all([failureOf(locks.tryAcquire('other')), lock.release()]);
    expect(await redis.client.exists('lock:k')).toBe(0);
  });

  it('an acquire is refused, even in one batch with a refused waiter that gives up', async () => {
    const redis = await server();
    const { locks } = await instance(redis);
    await REFUSALS.OOM(redis);
    const stop = new AbortController();
    const waiter = failureOf(locks.acquire('k', { waitMs: 20_000, signal: stop.signal }));
    await failureOf(locks.tryAcquire('probe'));

    stop.abort();
    const [error] = await Promise.all([failureOf(locks.tryAcquire('other')), waiter]);

    expect(error.cause.message).toContain('OOM');
  });

  it('a release still finds its key evicted, even in one batch with a refused acquire', async () => {
    const redis = await server();
    const { locks } = await instance(redis);
    const lock = await locks.acquire('k');
    await redis.client.del('lock:k');
    await REFUSALS.OOM(redis);

    const [, lasted] = await Promise.all([failureOf(locks.tryAcquire('other')), lock.release()]);

    expect(lasted).toBe(false);
  });
});

describe('when Redis answers NOSCRIPT', () => {
  it('acquire, renewal and release each load the script and succeed at once', async () => {
    const redis = await server();
    const { locks, logs } = await instance(redis);
    const before = await errorCount(redis, 'NOSCRIPT');

    await redis.client.script('FLUSH');
    const lock = await locks.tryAcquire('k');
    await redis.client.script('FLUSH');
    await lock.extend(60_000);
    await redis.client.script('FLUSH');
    expect(await lock.release()).toBe(true);

    expect(await errorCount(redis, 'NOSCRIPT')).toBe(before + 3);
    expect(await redis.client.exists('lock:k')).toBe(0);
    expect(logs).toEqual([]);
  });
});

describe('when the ACL denies', () => {
  it.each([
    ['scripts', ['-@scripting']],
    ['the keys', ['resetkeys', '~other:*']],
    ['a command in the script', ['-hset']],
    ['the expiry', ['-pexpire']],
    ['the token counter', ['-set']],
  ])('%s, even an endless wait ends with that cause and leaves no key', async (_, rules) => {
    const redis = await server();
    await redis.client.acl('SETUSER', 'app', 'on', '>secret', '~*', '&*', '+@all');
    const { locks } = await instance({
      redis: { ...redis.redis, username: 'app', password: 'secret' },
    });
    await redis.client.acl('SETUSER', 'app', ...rules);

    const error = await failureOf(locks.acquire('k', { waitMs: Infinity }));

    expect(error).toBeInstanceOf(LockUnavailableError);
    expect(error.cause.message).toMatch(/NOPERM|ACL|can't run/);
    await until(async () => (await redis.client.exists('lock:k')) === 0);
  });

  it('the clock, each call of a batch names that cause', async () => {
    const redis = await server();
    const { locks } = await instance(redis);
    await redis.client.acl('SETUSER', 'default', '-time');

    const calls = ['a', 'b'].map((key) => failureOf(locks.tryAcquire(key, { mode: 'read' })));

    for (const { cause } of await Promise.all(calls)) {
      expect(cause.message).toMatch(/NOPERM|ACL|can't run/);
    }
  });

  it('one key, the calls and releases that were sent together with it succeed', async () => {
    const redis = await server();
    await redis.client.acl('SETUSER', 'default', 'resetkeys', '~lock:asset:*', '~lock:__nest:*');
    const { locks } = await instance(redis);
    const held = await locks.acquire('asset:1');

    const calls = [locks.acquire('denied'), locks.acquire('asset:2'), held.release()];
    const outcomes = (await Promise.allSettled(calls)).map(({ status }) => status);

    expect(outcomes).toEqual(['rejected', 'fulfilled', 'fulfilled']);
    expect(await redis.client.exists('lock:asset:1')).toBe(0);
  });
});

describe('at boot', () => {
  it('a wrong password is named as the cause, and not repeated', async () => {
    const redis = await server({ password: 'right' });

    const error = await failureOf(instance({ redis: { ...redis.redis, password: 'hunter2' } }));

    expect(error).toBeInstanceOf(LockUnavailableError);
    expect(error.message).toContain(`${redis.host}:${redis.port}`);
    expect(error.message).toContain('WRONGPASS');
    expect(inspect(error, { depth: 10 })).not.toContain('hunter2');
  });

  it('a read replica is refused, and the command line still reads from it', async () => {
    const primary = await server();
    await (await instance(primary)).locks.acquire('k');
    const replica = await own(startReplica(primary));

    const [error, shown] = await Promise.all([
      failureOf(instance(replica)),
      nestLock(['show', 'k', '--url', replica.url]),
    ]);

    expect(error).toBeInstanceOf(LockUnavailableError);
    expect(error.message).toMatch(/READONLY.*Locks need the primary/);
    expect(shown).toMatchObject({ code: 0, stdout: expect.stringMatching(/^Key +k/) });
  });

  it('replicas are refused where WAIT is denied', async () => {
    const redis = await server();
    await redis.client.acl('SETUSER', 'default', '-wait');

    expect((await failureOf(instance(redis, { replicas: 1 }))).message).toMatch(/NOPERM.*wait/i);
  });

  it('a Sentinel address given as a data node is named as the cause', async () => {
    const { sentinels } = await own(startSentinel());

    const error = await failureOf(instance(sentinels[0]));

    expect(error).toBeInstanceOf(LockUnavailableError);
    expect(error.message).toContain('redis.sentinels');
  });

  it('a server that hides its eviction policy is used without complaint', async () => {
    const redis = await server({
      args: ['--rename-command', 'INFO', '', '--rename-command', 'CONFIG', ''],
    });
    const { locks, logs } = await instance(redis);

    expect(await locks.withLock('k', () => 'in')).toBe('in');
    expect(logs).toEqual([]);
  });
});
