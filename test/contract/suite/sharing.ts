import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { gate, until } from '../../support/wait.mjs';
import { queued, Room, times } from './helpers.js';

const read = { mode: 'read' };

export function sharing({ services, newKey }) {
  test('readers in several apps wake together when the writer leaves', async () => {
    const [[writer, ...apps], key, allIn] = [await services(3), newKey(), gate()];
    const held = await writer.acquire(key);
    const room = new Room();
    const stay = () => (room.inside === 150 && allIn.open(), allIn.promise);
    const readers = times(150, (i) => apps[i % 2].withLock(key, () => room.visit(1, stay), read));
    await queued(writer, key, 150);
    expect(room.peak).toBe(0);
    await held.release();
    await readers;
    expect([room.peak, await writer.isLocked(key)]).toEqual([150, false]);
  });

  test('a writer is alone among readers that come and go', async () => {
    const [apps, key, room, seen] = [await services(3), newKey(), new Room(), [] as number[]];
    const write = async () => {
      seen.push(room.inside);
      await sleep(1);
      seen.push(room.inside);
    };
    await times(90, (i) =>
      i % 7 === 3
        ? apps[i % 3].withLock(key, write)
        : apps[i % 3].withLock(key, () => room.visit(), read),
    );
    expect(new Set(seen)).toEqual(new Set([0]));
  });

  test('no reader overtakes a waiting writer, from its app or another', async () => {
    const [[a, b], key, order] = [await services(2), newKey(), [] as string[]];
    const held = await a.acquire(key, read);
    const calls = [b.withLock(key, () => order.push('writer'))];
    await queued(a, key, 1);
    expect([await a.tryAcquire(key, read), await b.tryAcquire(key, read)]).toEqual([null, null]);
    calls.push(...[a, b].map((locks) => locks.withLock(key, () => order.push('reader'), read)));
    await held.release();
    await Promise.all(calls);
    expect(order).toEqual(['writer', 'reader', 'reader']);
  });

  test("a late reader does not ride on an earlier reader's place past a writer", async () => {
    const [[holder, readers, writer], key, order] = [await services(3), newKey(), [] as string[]];
    const held = await holder.acquire(key);
    const calls: unknown[] = [];
    const turns = [
      [readers, 'early', read],
      [writer, 'writer', {}],
      [readers, 'late', read],
    ];
    for (const [locks, name, options] of turns) {
      calls.push(locks.withLock(key, () => order.push(name), options));
      await queued(holder, key, calls.length);
    }
    await held.release();
    await Promise.all(calls);
    expect(order).toEqual(['early', 'writer', 'late']);
  });

  test('readers go on when the writer ahead of them gives up', async () => {
    const [[a, b], key] = [await services(2), newKey()];
    await a.acquire(key, read);
    const writer = b.tryAcquire(key, { waitMs: 50 });
    const readers = await Promise.all([b.acquire(key, read), a.acquire(key, read)]);
    expect([await writer, ...readers.map((lock) => lock.isHeld)]).toEqual([null, true, true]);
  });

  test('a dead holder frees its share after its own lease, while another keeps renewing', async () => {
    const [[a, b], key] = [await services(2), newKey()];
    const live = await a.acquire(key, { limit: 2, leaseMs: 900 });
    const dead = await b.acquire(key, { limit: 2, leaseMs: 1000, renew: false });
    const next = await b.acquire(key, { limit: 2 });
    expect([live.isHeld, dead.signal.aborted]).toEqual([true, true]);
    const tokens = (await a.inspect(key)).holders.map(({ token }) => token);
    expect(new Set(tokens)).toEqual(new Set([live.token, next.token]));
  });

  test("the key lasts as long as its latest reader's lease, and no longer", async () => {
    const [[locks], key] = [await services(1), newKey()];
    const long = await locks.acquire(key, { ...read, leaseMs: 90_000 });
    await locks.acquire(key, { ...read, leaseMs: 10_000 });
    expect((await locks.inspect(key)).ttlMs).toBeGreaterThan(60_000);
    await long.release();
    expect((await locks.inspect(key)).ttlMs).toBeLessThanOrEqual(10_001);
  });

  test('a semaphore fills to its limit and never past it', async () => {
    const [apps, key, room] = [await services(3), newKey(), new Room()];
    const held = await times(9, (i) => apps[i % 3].tryAcquire(key, { limit: 5 }));
    expect(held.filter(Boolean)).toHaveLength(5);
    await times(9, (i) => held[i]?.release());
    await times(60, (i) => {
      const weight = (i % 4) + 1;
      return apps[i % 3].withLock(key, () => room.visit(weight, () => sleep(1)), {
        limit: 5,
        weight,
      });
    });
    expect(room.peak).toBeLessThanOrEqual(5);
    await until(async () => !(await apps[0].isLocked(key)));
  });

  test('a heavy waiter is not overtaken by light ones', async () => {
    const [[light, heavy], key, order] = [await services(2), newKey(), [] as string[]];
    const held = await light.acquire(key, { limit: 3 });
    const calls = [heavy.withLock(key, () => order.push('heavy'), { limit: 3, weight: 3 })];
    await queued(light, key, 1);
    calls.push(
      ...[light, heavy].map((l) => l.withLock(key, () => order.push('light'), { limit: 3 })),
    );
    await queued(heavy, key, 3);
    await held.release();
    await Promise.all(calls);
    expect(order).toEqual(['heavy', 'light', 'light']);
  });

  test('holders share only with the same mode and limit', async () => {
    const [[a, b], key] = [await services(2), newKey()];
    const kinds = [{}, read, { limit: 2 }, { limit: 3 }, { ...read, limit: 2 }];
    for (const [i, first] of kinds.entries()) {
      const held = await a.acquire(key, first);
      for (const [j, second] of kinds.entries()) {
        const lock = await b.tryAcquire(key, second);
        expect([i, j, lock !== null]).toEqual([i, j, i === j && i > 0]);
        await lock?.release();
      }
      await held.release();
    }
  });
}
