import { describe, expect, it } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { attachLocks, LockService, LockTimeoutError } from 'nestjs-distributed-lock';
import { RunOnce, WithUserAssetLock } from 'nestjs-distributed-lock';
import { fakeLocks } from 'nestjs-distributed-lock/testing';
import { overlapDetector } from './apps.js';

class Wallet {
  @WithUserAssetLock('userId')
  async withdraw(userId, work = async () => userId) {
    return work();
  }

  @WithUserAssetLock(['from', 'to'])
  async transfer(from, to) {
    return [from, to];
  }

  @RunOnce('report', { windowMs: 60_000 })
  async report() {
    return 'ran';
  }
}

async function build(mocker) {
  const builder = Test.createTestingModule({ providers: [Wallet] }).useMocker(mocker);
  return (await builder.compile()).get(Wallet);
}

describe('fakeLocks', () => {
  it('runs decorated methods without the module, one at a time', async () => {
    const wallet = await build((token) => (token === LockService ? fakeLocks() : {}));
    const detector = overlapDetector();
    await Promise.all([wallet.withdraw(1, detector.work), wallet.withdraw(1, detector.work)]);
    expect(detector.most).toBe(1);
    expect(await wallet.transfer(1, 2)).toEqual([1, 2]);
    expect([await wallet.report(), await wallet.report()]).toEqual(['ran', undefined]);
  });

  it("takes the module's options, and shares nothing with another fake", async () => {
    const locks = fakeLocks({ defaults: { waitMs: 0 } });
    const rival = await locks.acquire('asset:1');
    await expect(attachLocks(new Wallet(), locks).withdraw(1)).rejects.toThrow(LockTimeoutError);
    expect(await attachLocks(new Wallet(), fakeLocks()).withdraw(1)).toBe(1);
    await rival.release();
  });
});
