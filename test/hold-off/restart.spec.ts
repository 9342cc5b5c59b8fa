import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { failureOf, lossOf, open, own, server } from '../hosting/rig.js';
import { startProxy } from '../support/proxy.mjs';
import { freePort, until } from '../support/wait.mjs';

const patient = { waitMs: 20_000 };
const WITHOUT_INFO = { args: ['--rename-command', 'INFO', ''] };
const isBack = (redis, key) => until(() => redis.client.exists(`lock:${key}`));
const holdsOff = (locks) =>
  until(async () => /grants none/.test((await failureOf(locks.tryAcquire('other'))).message));

/** A holder whose network the test can break, and a rival, with no option set. */
async function start(serverOptions?) {
  const redis = await server(serverOptions);
  const proxy = await own(startProxy(redis.port));
  const [holder, rival] = await Promise.all([proxy, redis].map(({ url }) => open({ redis: url })));
  return { redis, proxy, holder, rival };
}

describe.each<[string, any]>([
  ['with INFO', undefined],
  ['without INFO', WITHOUT_INFO],
])('with no option set, %s', (_name, serverOptions) => {
  it('an empty restart costs no lock, though the rival is back first', async () => {
    const { redis, proxy, holder, rival } = await start(serverOptions);
    const held = await holder.acquire('k', { leaseMs: 60_000, renew: false });
    await held.extend(120_000);
    const permits = [
      await holder.acquire('p', { limit: 2 }),
      await rival.acquire('p', { limit: 2 }),
    ];
    await holder.runOnce('job', () => {}, { windowMs: 60_000 });

    proxy.refuse();
    await redis.restart();
    await holdsOff(rival);
    proxy.heal();

    await rival.withLock('other', () => {}, patient);
    expect(await rival.tryAcquire('k')).toBeNull();
    expect(await rival.tryAcquire('p', { limit: 2 })).toBeNull();
    expect(await rival.runOnce('job', () => 'again', { windowMs: 60_000 })).toBeUndefined();
    const { holders, ttlMs } = await rival.inspect('k');
    expect([holders[0].token, ttlMs > 60_000]).toEqual([held.token, true]);
    for (const lock of [held, ...permits]) expect(await lock.release()).toBe(true);
    expect((await rival.acquire('k')).token).toBeGreaterThan(held.token);
  });

  it('a holder takes the place of an earlier one that an old snapshot brings back', async () => {
    const { redis, holder, rival } = await start(serverOptions);
    await rival.withLock('k', () => redis.client.save());
    const held = await holder.acquire('k');

    await redis.kill();
    await redis.restart({ keepData: true });

    const tokenOf = async () => (await rival.inspect('k').catch(() => null))?.holders[0].token;
    await until(async () => (await tokenOf()) === held.token);
    expect(await held.release()).toBe(true);
  });

  it('a new server and a flush delay nobody, and a flushed lock stays lost', async () => {
    const { redis, holder, rival } = await start(serverOptions);
    const held = await holder.tryAcquire('k');

    await redis.client.flushall();

    for (const locks of [rival, await open({ redis: redis.url })]) {
      expect(await (await locks.tryAcquire('k')).release()).toBe(true);
    }
    expect(await held.release()).toBe(false);
  });
});

it('without INFO, a missing script counts as a restart even if a mere question finds it', async () => {
  const { redis, rival } = await start(WITHOUT_INFO);
  await rival.withLock('k', () => {});

  await redis.client.script('FLUSH');
  await rival.isLocked('k');

  expect((await failureOf(rival.tryAcquire('k'))).message).toContain('grants none');
});

it('a lock is not put back if a new app may have had its key', async () => {
  const redis = await server();
  const proxy = await own(startProxy(redis.port));
  const held = await (await open({ redis: proxy.url })).acquire('k');

  proxy.refuse();
  await redis.restart();
  await (await open({ redis: redis.url })).withLock('k', () => {});
  proxy.heal();

  expect((await lossOf(held)).message).toContain('removed');
});

it('a lock comes back that has expired in an old snapshot, since its renewals are lost', async () => {
  const { redis, holder, rival } = await start();
  const held = await holder.acquire('k');
  await rival.withLock('other', () => {});
  await sleep(1200); // The renewal must be later than the snapshot by more than a request's transit.
  await held.extend(30_000);
  await redis.client.pexpire('lock:k', 1);

  await redis.restart({ keepData: true });

  await isBack(redis, 'k');
  expect(await held.release()).toBe(true);
});

it('an app that starts while Redis is down holds off', async () => {
  const port = await freePort();
  const locks = await open({ redis: { host: '127.0.0.1', port } }, { connect: false });
  await failureOf(locks.tryAcquire('k'));

  await server({ port });

  await holdsOff(locks);
});

it('work that ends just as Redis is back has not lost its lock', async () => {
  const { redis, proxy, holder } = await start();
  const held = await holder.acquire('k');
  proxy.refuse();
  await redis.restart();
  proxy.heal();

  const letRenewalGo = await proxy.holdRequest(/renew/);
  const release = held.release();
  proxy.delay({ requestMs: 300 });
  letRenewalGo();

  expect(await release).toBe(true);
});

it('during the hold-off, a lock can be handed over or forced, and others still come back', async () => {
  const { redis, proxy, holder, rival } = await start();
  const [leaving, forced] = [await rival.acquire('leaving'), await rival.acquire('forced')];
  const late = await holder.acquire('late');
  proxy.refuse();
  await redis.restart();
  await Promise.all([isBack(redis, 'leaving'), isBack(redis, 'forced')]);

  const ticket = await leaving.handOver();
  await forced.extend(1000);
  await rival.forceUnlock('forced');
  proxy.heal();

  expect(await rival.resume(ticket, () => 'in', { ...patient, leaseMs: 600 })).toBe('in');
  expect([forced.isHeld, await late.release()]).toEqual([false, true]);
});

it('a reconnection after a flush starts no hold-off', async () => {
  const { redis, proxy, holder } = await start();
  await redis.client.flushall();
  proxy.cut();
  await until(() => redis.client.exists('lock:__nest:hold-off'));

  expect(await holder.tryAcquire('k')).not.toBeNull();
});

it('a lock costs no look at INFO', async () => {
  const { redis, holder } = await start();
  await redis.client.config('RESETSTAT');

  await holder.withLock('k', () => {});

  expect(await redis.client.info('commandstats')).not.toContain('cmdstat_info');
});
