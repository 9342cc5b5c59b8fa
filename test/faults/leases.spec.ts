import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { LockLostError } from 'nestjs-distributed-lock';
import { until } from '../support/wait.mjs';
import {
  blockEventLoop,
  failureOf,
  instance,
  instanceBehindProxy,
  lossOf,
  server,
  watchTimers,
} from './rig.js';

const leaseMs = 900;

describe('a lease', () => {
  it('holds throughout after a wait longer than itself and work longer than itself', async () => {
    const redis = await server();
    const [a, b] = await Promise.all([instance(redis), instance(redis)]);
    const first = await a.locks.acquire('k', { leaseMs });

    const second = b.locks.withLock(
      'k',
      async (lock) => {
        const intruder = await failureOf(a.locks.acquire('k', { waitMs: 1.2 * leaseMs }));
        return [intruder.code, lock.isHeld];
      },
      { leaseMs, waitMs: 10_000 },
    );
    await sleep(1.2 * leaseMs);

    expect(await first.release()).toBe(true);
    expect(await second).toEqual(['LOCK_TIMEOUT', true]);
  });

  it('survives a failed renewal while thousands of short locks churn beside it', async () => {
    const redis = await server();
    const { locks, proxy } = await instanceBehindProxy(redis);
    const long = await locks.acquire('long', { leaseMs: 1500 });
    const outlivedAt = performance.now() + 1600;
    const renewalDropped = proxy.dropReply(/"renew"/);

    let churned = 0;
    while (churned < 3000 || performance.now() < outlivedAt) {
      const keys = Array.from({ length: 100 }, () => `short:${churned++}`);
      await Promise.all(keys.map((key) => locks.withLock(key, () => sleep(20))));
    }
    await renewalDropped;

    expect(await redis.client.pttl('lock:long')).toBeGreaterThan(0);
    expect(await long.release()).toBe(true);
  });

  it.each(['holdRequest', 'holdReply'])(
    'reports no loss and leaves no timer when its release races a renewal (%s)',
    async (stall) => {
      const redis = await server();
      const { locks, logs, proxy } = await instanceBehindProxy(redis);
      const timers = watchTimers();
      const lock = await locks.acquire('k', { leaseMs: 1500 });
      expect(timers()).toBeGreaterThan(0);

      const resume = await proxy[stall](/"renew"/);
      const released = lock.release();
      resume();

      expect(await released).toBe(true);
      expect(timers()).toBe(0);
      expect(lock.signal.aborted).toBe(false);
      expect(await redis.client.exists('lock:k')).toBe(0);
      expect(logs).toEqual([]);
    },
  );

  it('ends for its holder before a rival gets in when the link goes silent', async () => {
    const redis = await server();
    const holder = await instanceBehindProxy(redis);
    const rival = await instance(redis);

    const work = holder.locks.withLock(
      'k',
      ({ signal }) => {
        holder.proxy.silence();
        return rival.locks
          .withLock('k', () => signal.aborted, { waitMs: 5000 })
          .finally(() => holder.proxy.heal());
      },
      { leaseMs },
    );

    const error = await failureOf(work);
    expect(error).toBeInstanceOf(LockLostError);
    expect(error.result).toBe(true);
  });

  it('is timed from the request, so a slow reply does not stretch it', async () => {
    const redis = await server();
    const holder = await instanceBehindProxy(redis);
    const rival = await instance(redis);
    holder.proxy.delay({ replyMs: leaseMs / 3 });

    const lock = await holder.locks.acquire('k', { leaseMs, renew: false });

    expect(await rival.locks.withLock('k', () => lock.isHeld, { waitMs: 5000 })).toBe(false);
  });

  it('is known to be over straight after a blocked event loop', async () => {
    const { locks } = await instance(await server());
    const lock = await locks.acquire('k', { leaseMs: 500 });

    blockEventLoop(500);

    expect(lock.isHeld).toBe(false);
    expect(() => lock.assertHeld()).toThrow(LockLostError);
  });

  it('stays lost when the reply to a renewal comes too late', async () => {
    const redis = await server();
    const { locks, proxy } = await instanceBehindProxy(redis);
    const lock = await locks.acquire('k', { leaseMs });

    const resume = await proxy.holdReply(/"renew"/);
    await lossOf(lock);
    resume();
    await locks.isLocked('k');

    expect(lock.isHeld).toBe(false);
    expect(await lock.release()).toBe(false);
  });

  it.each([
    ['cut', (proxy) => proxy.cut()],
    ['refused for a while', (proxy) => (proxy.refuse(), sleep(200).then(() => proxy.heal()))],
  ])('is checked at once, with all the others, after the link was %s', async (_, disturb) => {
    const redis = await server();
    const { locks, proxy } = await instanceBehindProxy(redis, { defaults: { leaseMs: 600_000 } });
    const [kept, removed, fixed] = await Promise.all([
      locks.acquire('kept'),
      locks.acquire('removed'),
      locks.acquire('fixed', { renew: false }),
    ]);
    await redis.client.del('lock:removed', 'lock:fixed');

    await disturb(proxy);

    // No renewal is due for minutes.
    await until(() => removed.signal.aborted && fixed.signal.aborted);
    expect(await kept.release()).toBe(true);
  });

  it('survives a restart that keeps the data, and its waiters resume', async () => {
    const redis = await server();
    const [a, b] = await Promise.all([instance(redis), instance(redis)]);
    const lock = await a.locks.acquire('k');
    const waiter = b.locks.withLock('k', () => lock.isHeld, { waitMs: 10_000 });

    await redis.restart({ keepData: true });
    await until(() =>
      lock.extend(20_000).then(
        () => true,
        () => false,
      ),
    );

    expect(await lock.release()).toBe(true);
    expect(await waiter).toBe(false);
  });

  it('of a dead holder blocks the key for its own length at most', async () => {
    const redis = await server();
    const dead = await instanceBehindProxy(redis);
    const rival = await instance(redis);
    await dead.locks.acquire('k', { leaseMs });

    dead.proxy.refuse();

    expect(await redis.client.pttl('lock:k')).toBeLessThanOrEqual(leaseMs);
    await expect(rival.locks.withLock('k', () => 'in', { waitMs: 1.5 * leaseMs })).resolves.toBe(
      'in',
    );
  });
});
