import { describe, expect, it } from '@jest/globals';
import {
  LockConfigError,
  LockKeyError,
  UserAssetLock,
  userAssetKey,
} from 'nestjs-distributed-lock';
import { until } from '../support/wait.mjs';
import { useApps } from './apps.js';

const apps = useApps();

async function start(options = {}) {
  const { app, locks } = await apps.start({ options });
  return { assets: app.get(UserAssetLock), locks };
}

describe('UserAssetLock', () => {
  it('locks lock:asset:<id> for 20 s, whatever the defaults, until unLock', async () => {
    const { assets, locks } = await start({ defaults: { leaseMs: 500 } });
    const lock = await assets.lock('042');
    const ttl = await apps.server.client.pttl('lock:asset:42');
    expect(ttl).toBeGreaterThan(15_000);
    expect(ttl).toBeLessThanOrEqual(20_000);
    expect(await assets.isLocked(42)).toBe(true);
    expect(await locks.tryAcquire(userAssetKey(42))).toBeNull();

    expect(await assets.unLock(lock)).toBe(true);
    expect(await assets.isLocked(42)).toBe(false);
  });

  it('waits 2 s for a busy user, and then gives null, which unLock ignores', async () => {
    const { assets, locks } = await start({ defaults: { waitMs: 0 } });
    await apps.occupy(locks, 'asset:1');
    const startedAt = performance.now();
    const lock = await assets.lock(1);
    expect(performance.now() - startedAt).toBeGreaterThan(1900);
    expect(lock).toBeNull();
    expect(await assets.unLock(lock)).toBe(false);
    expect(await assets.isLocked(1)).toBe(true);
  });

  it('does not renew, and a late unLock leaves the next holder alone', async () => {
    const { assets } = await start();
    const late = await assets.lock(1, { leaseMs: 300 });
    await until(async () => !(await assets.isLocked(1)));
    const next = await assets.lock(1);
    expect(await assets.unLock(late)).toBe(false);
    expect(await assets.unLock(next)).toBe(true);
  });

  it('renews under withLock', async () => {
    const { assets } = await start();
    const expiry = () => apps.server.client.pttl('lock:asset:1').then((ttl) => Date.now() + ttl);
    const work = async (lock) => {
      const first = await expiry();
      await until(async () => (await expiry()) > first + 400);
      return lock.isHeld;
    };
    expect(await assets.withLock(1, work, { leaseMs: 1500 })).toBe(true);
  });

  it('frees a user by force', async () => {
    const { assets, locks } = await start();
    await apps.occupy(locks, 'asset:1');
    expect([await assets.forceUnlock(1), await assets.forceUnlock(1)]).toEqual([true, false]);
  });

  it('rejects a missing id, a user id in place of the handle, and bare numbers as options', async () => {
    const { assets } = await start();
    for (const method of ['lock', 'isLocked', 'forceUnlock', 'withLock']) {
      await expect(assets[method](undefined)).rejects.toThrow(LockKeyError);
    }
    await expect(assets.unLock(42)).rejects.toThrow(/the Lock that lock\(\) returned/);
    await expect(assets.lock(42, 5000)).rejects.toThrow(LockConfigError);
  });
});
