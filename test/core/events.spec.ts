import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { afterEach, beforeEach, expect, test } from '@jest/globals';
import { LOCK_CHANNELS, MemoryLockStore } from 'nestjs-distributed-lock';
import { newLocker } from './engine.js';

let events: any[];
const listeners = Object.entries(LOCK_CHANNELS).map(([type, name]) => ({
  name,
  listener: (event) => events.push({ type, ...event }),
}));
const story = (label) => events.filter((e) => e.label.endsWith(label)).map((e) => e.type);

beforeEach(() => {
  events = [];
  for (const { name, listener } of listeners) subscribe(name, listener);
});
afterEach(() => listeners.forEach(({ name, listener }) => unsubscribe(name, listener)));

test('each call tells its story, with one id', async () => {
  const { locker } = newLocker();
  const token = await locker.withLock(
    'order:1',
    async (lock) => {
      await locker.withLock('order:1', () => {}, { label: 'nested' });
      await locker.tryAcquire('order:1', { label: 'late' });
      await locker.acquire('other', { label: 'gone', signal: AbortSignal.abort() }).catch(() => {});
      return lock.token;
    },
    { label: 'outer', template: 'order:#{id}' },
  );
  expect(['outer', 'nested', 'late', 'gone'].map(story)).toEqual([
    ['wait', 'acquire', 'release'],
    ['wait', 'acquire', 'release'],
    ['wait', 'timeout'],
    ['wait', 'failure'],
  ]);
  expect(events.at(-1)).toMatchObject({
    id: events[0].id,
    key: 'order:1',
    template: 'order:#{id}',
    reentered: false,
    token,
    waitedMs: expect.any(Number),
    heldMs: expect.any(Number),
  });
  expect(events.filter((e) => e.reentered)).toHaveLength(3);
  expect(new Set(events.map((e) => e.id)).size).toBe(4);
});

test('a loss comes once and before the release, however it is noticed', async () => {
  const store = new MemoryLockStore();
  const [{ locker }, operator] = [newLocker(store), newLocker(store).locker];
  for (const [label, by] of [
    ['at once', locker],
    ['at the release', operator],
  ] as const) {
    await locker.withLock('k', () => by.forceUnlock('k'), { label }).catch(() => {});
    expect(story(label)).toEqual(['wait', 'acquire', 'loss', 'release']);
  }
});

test('a thousand losses are not a thousand log lines', async () => {
  const { locker, logs } = newLocker();
  const held = await Promise.all(Array.from({ length: 1000 }, (_, i) => locker.acquire(`k${i}`)));
  await locker.close();
  expect(held.every((lock) => lock.signal.aborted)).toBe(true);
  expect(logs).toHaveLength(11);
});
