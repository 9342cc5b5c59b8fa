import { randomBytes, randomUUID } from 'node:crypto';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import {
  LOCK_CHANNELS,
  lockKey,
  MemoryLockStore,
  userAssetKey,
} from 'nestjs-distributed-lock/core';
import { foldedKeys } from '../../lib/core/options/folded-keys.js';
import { checkKey } from '../../lib/core/options/keys.js';
import { advance, appAndRival, newLocker, outcomeAfter, sleep, useVirtualTime } from './engine.js';

useVirtualTime();

const UUID = 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11';
const [ALICE, Alice, alice] = ['asset:ALICE', 'asset:Alice', 'asset:alice'];

async function listed(locks, prefix?) {
  const keys: string[] = [];
  for await (const { key } of locks.list(prefix)) keys.push(key);
  return keys.sort();
}

describe('one user is one lock', () => {
  test.each([
    [['alice', 'ALICE', 'alice ', 'Álice', 'a\u0301lice', 'ali\u200bce', 'al\0ice', 'ａｌｉｃｅ']],
    [['42', '42.0', '4.2e1', '+042.', '420E-1', '42e', '0x2A', '4_2', '４２']],
    [['9007199254740993', '9007199254740993.0', '9.007199254740993e15']],
    [[UUID, UUID.replaceAll('-', ''), `{${UUID.toUpperCase()}}`, UUID.replace('eb', 'eb-')]],
    [['00000000-0000-0000-0000-000000000042', '00000000000000000000000000000042']],
    [['strasse', 'Straße', 'STRAẞE']],
    [['strase', 'straße']],
    [['soren aero', 'Søren Ærø']],
    [['a:b', 'A：B']],
    [['さくら', 'サクラ', 'ｻｸﾗ']],
  ])('spelt as any of %j', async (ids) => {
    const { locks, rival } = appAndRival();
    for (const held of ids) {
      await using _lock = await locks.acquire(userAssetKey(held));
      for (const id of ids) {
        for (const key of [userAssetKey(id), lockKey`asset:${id}`, `asset:${id}`]) {
          const answers = [await rival.tryAcquire(key), await rival.isLocked(key)];
          expect([held, key, ...answers]).toEqual([held, key, null, true]);
        }
      }
    }
    expect(await listed(rival)).toEqual([]);
  });

  test("unless idType is 'exact', which still excludes the id as it was typed", async () => {
    const store = new MemoryLockStore();
    const locks = newLocker(store, { defaults: { idType: 'exact' } }).locker;
    const rival = newLocker(store).locker;
    await locks.acquire(ALICE);
    expect([await locks.isLocked(alice), await rival.tryAcquire(ALICE)]).toEqual([false, null]);
    await locks.acquire(alice);
    expect(await listed(locks)).toEqual([ALICE, alice]);
  });

  test("and under idType 'integer', a key that was made by hand is refused or excluded", async () => {
    const { locks, rival } = appAndRival({ defaults: { idType: 'integer' } });
    const refused = locks.withLock('asset:42abc', () => {}, { idType: 'integer' });
    await expect(refused).rejects.toMatchObject({ code: 'LOCK_KEY' });
    await rival.acquire('asset:42');
    expect(await locks.tryAcquire('asset:42abc')).toBeNull();
  });
});

test('usual ids cost one key, and so share no lock', () => {
  const ids = [
    '0',
    '-7',
    'bob@example.com',
    '42abc',
    'auth0|5f7c',
    '王小明',
    '김민수',
    'कुमार',
    'иван',
  ];
  for (let i = 0; i < 2000; i++) {
    const objectId = `f${randomBytes(12).toString('hex').slice(1)}`;
    ids.push(String(i), `f${randomUUID().slice(1)}`, objectId, `${2n ** 62n + BigInt(i)}`);
  }
  expect(ids.filter((id) => foldedKeys(userAssetKey(id)).length > 0)).toEqual([]);
  expect(foldedKeys('order:ALICE')).toEqual([]);
});

test('a folded key is a valid key, whatever the id', () => {
  const pieces = fc.constantFrom(
    'ﷺ'.repeat(99),
    '9'.repeat(300),
    'e',
    '-',
    '.',
    '0x',
    '0b',
    '：',
    '｛',
  );
  const ids = fc.array(fc.oneof(pieces, fc.string({ unit: 'binary' })), { maxLength: 4 });
  const property = fc.property(ids, (id) => {
    for (const key of foldedKeys(`asset:${id.join('')}`, 'integer')) checkKey(key);
  });
  expect(fc.check(property, { seed: 1, numRuns: 2000 }).counterexample).toBeNull();
});

describe('the folded key is not shown', () => {
  test('to the work, by current, in events or by list', async () => {
    const { locker: locks, logs } = newLocker(undefined, { strict: true });
    const seen = new Set();
    const record = ({ key }: any) => void seen.add(key);
    for (const name of Object.values(LOCK_CHANNELS)) subscribe(name, record);
    await locks.withLock(ALICE, async (lock) => {
      for (const each of [lock, locks.current(), locks.current(alice), locks.current(Alice)])
        record(each);
      for (const key of await listed(locks)) seen.add(key);
      expect(await listed(locks, 'asset:a')).toEqual([]);
    });
    for (const name of Object.values(LOCK_CHANNELS)) unsubscribe(name, record);
    expect([[...seen], logs]).toEqual([[ALICE], []]);
  });

  test('in a timeout, a loss or by inspect', async () => {
    const { locks, rival } = appAndRival();
    const held = await rival.acquire(alice);
    const busy = await outcomeAfter(2100, locks.acquire(ALICE));
    expect(await locks.inspect(ALICE)).toMatchObject({
      key: ALICE,
      holders: [{ token: held.token }],
    });
    await held.release();
    const lost = await locks.withLock(ALICE, () => rival.forceUnlock(alice)).catch((e) => e);
    expect([busy.code, lost.code, lost.result]).toEqual(['LOCK_TIMEOUT', 'LOCK_LOST', true]);
    for (const { key, message } of [busy, lost]) {
      expect([key, message.includes(ALICE), message.includes(alice)]).toEqual([ALICE, true, false]);
    }
  });
});

describe('the folded key goes with its lock', () => {
  test('in extend, release and forceUnlock', async () => {
    const { locks, rival } = appAndRival();
    const lock = await locks.acquire(ALICE, { leaseMs: 100, renew: false });
    await lock.extend(5000);
    await advance(1000);
    expect([lock.isHeld, await rival.isLocked(alice)]).toEqual([true, true]);
    expect([await lock.release(), await rival.isLocked(alice)]).toEqual([true, false]);
    await locks.acquire(ALICE);
    expect([await rival.forceUnlock(ALICE), await rival.isLocked(alice)]).toEqual([true, false]);
  });

  test.each([[[alice, ALICE]], [[ALICE, Alice]]])(
    'until the last of %j is released',
    async (keys) => {
      const { locks, rival } = appAndRival();
      await locks.withLocks(keys, async ([first, second]) => {
        await first!.release();
        expect([first!.isHeld, second!.isHeld, await rival.isLocked(alice)]).toEqual([
          false,
          true,
          true,
        ]);
        await second!.release();
        expect(await rival.isLocked(alice)).toBe(false);
      });
    },
  );

  test('in a ticket', async () => {
    const { locks, rival } = appAndRival();
    const ticket = await (await locks.acquire('asset:élise')).handOver();
    expect(await rival.tryAcquire('asset:elise')).toBeNull();
    const again = await (await rival.resumeHandle(ticket)).handOver();
    const keys = await locks.resume(again, (lock, all) => [lock, ...all].map(({ key }) => key));
    expect([keys, await listed(rival)]).toEqual([['asset:élise', 'asset:élise'], []]);
  });

  test('in re-entry and among readers', async () => {
    const { locks, rival } = appAndRival();
    const nested = () => locks.withLock(alice, () => locks.withLock(Alice, ({ key }) => key));
    expect(await locks.withLock(ALICE, nested)).toBe(Alice);
    const readers = [ALICE, Alice].map((key) =>
      locks.withLock(key, () => sleep(10), { mode: 'read' }),
    );
    await advance(1);
    expect(await rival.tryAcquire(alice)).toBeNull();
    expect(await outcomeAfter(10, Promise.all(readers))).toHaveLength(2);
  });
});
