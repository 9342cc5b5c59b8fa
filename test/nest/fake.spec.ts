import { setImmediate as nextTurn } from 'node:timers/promises';
import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { attachLocks, LockService, LockTimeoutError } from 'nestjs-distributed-lock';
import {
  DistributedLockModule,
  MemoryLockStore,
  RunOnce,
  WithUserAssetLock,
} from 'nestjs-distributed-lock';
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

describe('with every timer faked, and the clock never advanced', () => {
  beforeEach(() => void jest.useFakeTimers());
  afterEach(() => void jest.useRealTimers());

  function twoFakes() {
    const store = new MemoryLockStore();
    return [fakeLocks({ store }), fakeLocks({ store })];
  }

  it.each([{}, { mode: 'read' }, { limit: 2 }])(
    'two fakes on one store take turns, also with calls of %j',
    async (options: any) => {
      const [[a, b], detector] = [twoFakes(), overlapDetector()];
      const writes = [a, b, a, b, b, a].map((locks) => locks.withLock('k', detector.work));
      const others = [a, b, a, b, a, b].map((locks) => locks.withLock('k', () => 'ran', options));
      expect(await Promise.all(others)).toEqual(Array(6).fill('ran'));
      await Promise.all(writes);
      expect(detector.most).toBe(1);
    },
  );

  it('two fakes finish many opposite transfers', async () => {
    const [a, b] = twoFakes().map((locks) => attachLocks(new Wallet(), locks));
    const transfers = Array.from({ length: 200 }, () => [a.transfer(1, 2), b.transfer(2, 1)]);
    expect(await Promise.all(transfers.flat())).toHaveLength(400);
  });

  it('drain() resolves after the last holder', async () => {
    const [locks, order] = [fakeLocks(), []];
    const held = await locks.acquire('k');
    void locks.withLock('k', () => nextTurn().then(() => order.push('waiter')));
    const drained = locks.drain().then(() => order.push('drained'));
    await held.release();
    await drained;
    expect(order).toEqual(['waiter', 'drained']);
  });

  it.each([false, true])('nested calls and reenter join, with strict: %p', async (strict) => {
    const locks = fakeLocks({ strict });
    const inner = () => locks.withLock('k', () => nextTurn('joined'));
    const both = () => Promise.all([inner(), inner()]);
    expect(await locks.withLock('k', () => locks.reenter(both))).toEqual(['joined', 'joined']);
    if (!strict) expect(await locks.withLock('k', both)).toEqual(['joined', 'joined']);
  });

  it('an idempotencyKey runs once between two fakes', async () => {
    let runs = 0;
    const pay = (locks) => locks.withLock('k', () => nextTurn(++runs), { idempotencyKey: 'a' });
    expect(await Promise.all(twoFakes().map(pay))).toEqual([1, 1]);
  });

  it('a module starts, and closes after its holder', async () => {
    const imports = [DistributedLockModule.forRoot({ store: new MemoryLockStore() })];
    const module = await (await Test.createTestingModule({ imports }).compile()).init();
    const { work } = overlapDetector();
    const holder = module.get(LockService).withLock('k', () => work().then(() => 'whole'));
    await nextTurn();
    expect(await Promise.all([holder, module.close()])).toEqual(['whole', undefined]);
  });
});
