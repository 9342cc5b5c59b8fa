import { describe, expect, it, jest } from '@jest/globals';
import { LockUnavailableError } from 'nestjs-distributed-lock';
import { until } from '../support/wait.mjs';
import {
  failureOf,
  instance,
  instanceBehindProxy,
  queued,
  server,
  SLACK_MS,
  watchTimers,
} from './rig.js';

const isFree = async ({ client }) => (await client.exists('lock:k')) === 0;

/** Script calls, by the letters of their operations. */
const ACQUIRE = /\r\n[jr]*A[jraA]*\r\n|"acquire"/;
const RELEASE = /\r\n[jaA]*r[jraA]*\r\n/;

describe('an acquire in flight', () => {
  describe.each(['holdRequest', 'holdReply'])('stalled by %s', (stall) => {
    it.each([
      ['aborts', (controller) => controller.abort(), 'AbortError'],
      ['times out', () => {}, 'LockUnavailableError'],
    ])('leaves no key and no renewal when the caller %s', async (_, giveUp, name) => {
      const redis = await server();
      const { locks, proxy } = await instanceBehindProxy(redis, { commandTimeoutMs: 300 });
      const timers = watchTimers();
      const controller = new AbortController();
      const body = jest.fn();

      const stalled = proxy[stall](ACQUIRE);
      const call = failureOf(locks.withLock('k', body, { waitMs: 0, signal: controller.signal }));
      const resume = await stalled;
      giveUp(controller);
      expect((await call).name).toBe(name);
      resume();

      // The counter shows that the grant was made.
      await until(async () => (await redis.client.exists('lock:__nest:token')) && isFree(redis));
      await until(() => timers() === 0, { timeoutMs: 2000 });
      expect(body).not.toHaveBeenCalled();
    });
  });

  it.each([{}, { limit: 2 }])('counts once when its reply is dropped (%j)', async (share) => {
    const redis = await server();
    const { locks, proxy } = await instanceBehindProxy(redis);
    const dropped = proxy.dropReply(ACQUIRE);

    const lock = await locks.acquire('k', share);
    await dropped;

    expect((await locks.inspect('k')).holders).toMatchObject([{ token: lock.token }]);
    expect(await lock.release()).toBe(true);
    expect(await isFree(redis)).toBe(true);
  });

  it('does not start the body on a grant whose reply outlasted its lease', async () => {
    const redis = await server();
    const late = await instanceBehindProxy(redis, { commandTimeoutMs: 5000 });
    const rival = await instance(redis);

    const stalled = late.proxy.holdReply(ACQUIRE);
    const call = late.locks.withLock('k', ({ token }) => token, { leaseMs: 500, waitMs: 10_000 });
    const resume = await stalled;
    const rivalLock = await rival.locks.acquire('k');
    resume();
    await queued(rival.locks, 'k');
    await rivalLock.release();

    expect(await call).toBeGreaterThan(rivalLock.token);
  });

  describe('that lands after its connection was given up', () => {
    async function orphan(redis, leaseMs) {
      const { locks, proxy } = await instanceBehindProxy(redis);
      const stalled = proxy.holdRequest(ACQUIRE);
      const call = failureOf(locks.acquire('k', { waitMs: 0, leaseMs }));
      const deliver = await stalled;
      const undone = proxy.holdReply(RELEASE);
      proxy.cut({ clientsOnly: true });
      await call;
      (await undone)();
      deliver();
      await until(async () => !(await isFree(redis)));
      return locks;
    }

    it('blocks other apps for one lease at most', async () => {
      const redis = await server();
      const { locks } = await instance(redis);
      await orphan(redis, 1000);

      expect(await locks.withLock('k', () => 'in', { waitMs: 1000 + SLACK_MS })).toBe('in');
    });

    it('is taken back by its own app, which does not take it for a holder', async () => {
      const locks = await orphan(await server(), 600_000);

      expect(await locks.withLock('k', () => 'in')).toBe('in');
    });
  });
});

describe('a release', () => {
  it('whose reply is dropped reports no loss and leaves the next holder alone', async () => {
    const redis = await server();
    const first = await instanceBehindProxy(redis);
    const second = await instance(redis);
    const lock = await first.locks.acquire('k');

    const stalled = first.proxy.holdReply(RELEASE);
    const released = lock.release();
    await stalled;
    const next = await second.locks.acquire('k');
    const repeated = first.proxy.holdReply(RELEASE);
    first.proxy.cut();
    (await repeated)();

    expect(await released).toBe(true);
    expect(lock.signal.aborted).toBe(false);
    expect(await next.release()).toBe(true);
  });

  it('that fails still returns the result, and local waiters proceed', async () => {
    const redis = await server();
    const { locks, proxy } = await instanceBehindProxy(redis, { defaults: { leaseMs: 600_000 } });
    let waiters;

    const result = await locks.withLock('k', () => {
      // Another lease than the holder's, so that the lock is not simply passed on.
      const options = { reentrant: false, leaseMs: 20_000, waitMs: 10_000 };
      waiters = [1, 2].map((n) => locks.withLock('k', () => n, options));
      proxy.refuse();
      return 'done';
    });
    expect(await isFree(redis)).toBe(false);
    proxy.heal();

    expect(result).toBe('done');
    expect(await Promise.all(waiters)).toEqual([1, 2]);
  });
});

describe('an outage', () => {
  const [waitMs, commandTimeoutMs] = [200, 300];

  it.each([
    ['is down', ({ redis }) => redis.kill(), ({ redis }) => redis.restart()],
    ['is silent', ({ proxy }) => proxy.silence(), ({ proxy }) => proxy.heal()],
  ])('fails the call on time when Redis %s, and never runs it late', async (_, fail, recover) => {
    const redis = await server();
    const { locks, proxy } = await instanceBehindProxy(redis, { commandTimeoutMs });
    const body = jest.fn();
    await fail({ redis, proxy });

    const startedAt = performance.now();
    const error = await failureOf(locks.withLock('k', body, { waitMs }));
    expect(performance.now() - startedAt).toBeLessThan(waitMs + commandTimeoutMs + SLACK_MS);
    expect(error).toBeInstanceOf(LockUnavailableError);

    await recover({ redis, proxy });
    await locks.withLock('k', () => {}, { waitMs: 10_000 });
    expect(body).not.toHaveBeenCalled();
  });

  it('is not taken for a busy lock by a waiter that was refused before it began', async () => {
    const redis = await server();
    const holder = await instance(redis);
    const { locks, proxy } = await instanceBehindProxy(redis, { commandTimeoutMs });
    await holder.locks.acquire('k');

    const call = failureOf(locks.tryAcquire('k', { waitMs: 1000 }));
    await queued(holder.locks, 'k');
    proxy.silence();

    expect(await call).toBeInstanceOf(LockUnavailableError);
  });

  it('that costs a thousand locks and calls is logged in a few lines', async () => {
    const redis = await server();
    const { locks, logs } = await instance(redis, { defaults: { leaseMs: 600_000 } });
    const keys = Array.from({ length: 1000 }, (_, n) => String(n));
    const held = await Promise.all(keys.map((key) => locks.acquire(`held:${key}`)));

    await redis.kill();
    await Promise.all(keys.map((key) => failureOf(locks.acquire(`new:${key}`, { waitMs: 500 }))));
    await redis.restart({ keepData: false });
    await until(async () => (await redis.client.keys('lock:held:*')).length === keys.length);
    await redis.client.multi().flushall().client('KILL', 'TYPE', 'normal').exec();
    await until(() => held.every((lock) => lock.signal.aborted));

    expect(logs.join('\n')).toContain(`${redis.host}:${redis.port}`);
    expect(logs.length).toBeLessThan(20);
  });
});
