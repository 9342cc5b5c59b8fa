import { hostname } from 'node:os';
import { expect, test } from '@jest/globals';
import { until } from '../../support/wait.mjs';
import { occupy, queued, times } from './helpers.js';

async function listed(locks, prefix?) {
  const keys: string[] = [];
  for await (const { key } of locks.list(prefix)) keys.push(key);
  return keys.sort();
}

export function inspection({ services, newKey }) {
  test('inspect tells who holds a key, since when and for how long', async () => {
    const [[locks, operator], key, before] = [await services(2), newKey(), Date.now()];
    expect(await operator.inspect(key)).toBeNull();
    const { token } = await locks.acquire(key, { label: 'Wallet.pay now' });
    const info = await operator.inspect(key);
    const label = `${hostname()}:${process.pid} Wallet.pay now`;
    expect(info).toMatchObject({ key, waiting: 0, holders: [{ token, label }] });
    expect(info.holders[0].since).toBeGreaterThanOrEqual(before);
    expect(info.holders[0].since).toBeLessThanOrEqual(Date.now());
    expect(info.ttlMs).toBeGreaterThan(10_000);
  });

  test('inspect names the caller that the lock was passed on to', async () => {
    const [[locks, operator], key] = [await services(2), newKey()];
    void times(2, () => locks.withLock(key, () => {}, { label: 'earlier' }));
    const { token } = await occupy(locks, key, { label: 'later' }).entered;
    const holder = { token, label: expect.stringMatching(/ later$/) };
    expect((await locks.inspect(key)).holders).toMatchObject([holder]);
    const seen = async () => (await operator.inspect(key)).holders[0].token === token;
    await until(seen, { timeoutMs: 5000 });
  });

  test('list gives the held keys under a prefix, which is text and no pattern', async () => {
    const [[locks, waiter], start] = [await services(2), newKey()];
    const keys = Array.from({ length: 30 }, (_, i) => `${start}:*:${10 + i}`);
    await times(30, (i) => locks.acquire(keys[i]));
    await locks.acquire(`${start}:x:1`);
    waiter.acquire(keys[0]).catch(() => {});
    await queued(locks, keys[0], 1);
    expect(await listed(waiter, `${start}:*`)).toEqual(keys);
    const all = await listed(waiter);
    expect(all).toEqual(expect.arrayContaining([...keys, `${start}:x:1`]));
    expect(all.filter((key) => key.includes('__nest'))).toEqual([]);
  });

  test("callers behind their own app's holder are counted, and get in after a forceUnlock", async () => {
    const [[locks, operator], key] = [await services(2), newKey()];
    const stuck = await locks.acquire(key, { leaseMs: 600_000 });
    const calls = times(2, () => locks.withLock(key, () => stuck.signal.aborted));
    await queued(operator, key, 2);
    await operator.forceUnlock(key);
    expect(await calls).toEqual([true, true]);
  });

  test('forceUnlock frees every holder, and lets the waiter in', async () => {
    const [[readers, waiter, operator], key] = [await services(3), newKey()];
    expect(await operator.forceUnlock(key)).toBe(false);
    const held = await times(3, () => readers.acquire(key, { mode: 'read' }));
    const next = waiter.acquire(key);
    await queued(operator, key, 1);
    expect(await operator.forceUnlock(key)).toBe(true);
    const lock = await next;
    expect(await times(3, (i) => held[i].release())).toEqual([false, false, false]);
    expect(await lock.release()).toBe(true);
  });
}
