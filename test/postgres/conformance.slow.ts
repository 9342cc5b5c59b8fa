import { randomUUID } from 'node:crypto';
import { beforeAll, describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { MemoryLockStore } from 'nestjs-distributed-lock/core';
import { PostgresLockStore } from 'nestjs-distributed-lock/postgres';
import { lockStoreTests } from 'nestjs-distributed-lock/testing';
import { Pool } from 'pg';
import { EXCLUSIVE } from '../../lib/core/options/lock-mode.js';
import { Fixture } from '../../lib/testing/conformance/fixture.js';
import { Room, times } from '../contract/suite/helpers.js';
import { CREATE_TABLE, LeaseTableStore } from './example-store.js';
import { usePostgres } from './fixture.js';

const pg = usePostgres();

describe('PostgreSQL, in a database whose encoding lacks most characters', () => {
  let store;
  beforeAll(async () => {
    await pg.query(`CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0`);
    store = new PostgresLockStore({ connectionString: pg.database.url.replace(/\w+$/, 'latin') });
  });
  for (const { name, run } of lockStoreTests(() => store)) test.concurrent(name, run);
});

test('PostgreSQL answers any sequence of requests as the memory store does', async () => {
  const modes = [
    EXCLUSIVE,
    { access: 'read', limit: Infinity, weight: 1 },
    { access: 'write', limit: 3, weight: 1 },
    { access: 'write', limit: 3, weight: 2 },
  ] as const;
  const step = fc.record({
    app: fc.nat(2),
    action: fc.constantFrom('ask', 'ask', 'ask', 'try', 'release', 'release', 'leave'),
    mode: fc.constantFrom(...modes),
    count: fc.integer({ min: 1, max: 3 }),
  });
  const stores = [
    new PostgresLockStore({ connectionString: pg.database.url }),
    new MemoryLockStore(),
  ];
  const fixtures = stores.map((store) => new Fixture(store));
  pg.afterTest(() => fixtures[0]!.close());

  async function play({ a, b, c }, key, steps) {
    const [answers, held] = [[] as unknown[], [] as any[]];
    for (const { app: index, action, mode, count } of steps) {
      const app = [a, b, c][index];
      if (action === 'leave') app.store.leave(key);
      else if (action === 'release') await app.release(held.shift() ?? app.claim(), key);
      else {
        const size = Math.min(count, Math.floor(mode.limit / mode.weight));
        const claims = Array.from({ length: size }, () => app.claim({ mode }));
        const { granted } = await app.ask(claims, { key, waiting: action === 'ask' ? 5 : 0 });
        held.push(...claims.slice(0, granted));
        answers.push(granted);
      }
      const info = await app.store.inspect(key);
      answers.push([info?.holders.length, info?.waiting]);
    }
    return answers;
  }

  const sameAnswers = fc.asyncProperty(
    fc.array(step, { minLength: 25, maxLength: 25 }),
    async (steps) => {
      const key = randomUUID();
      const [real, model] = await times(2, (i) => play(fixtures[i]!, key, steps));
      expect(real).toEqual(model);
    },
  );
  await fc.assert(sameAnswers, { numRuns: 12 });
});

describe('the example of a store with exclusive leases only', () => {
  const store = new LeaseTableStore(
    (ms) =>
      new Pool({
        connectionString: pg.database.url,
        connectionTimeoutMillis: ms,
        query_timeout: ms,
      }),
  );
  beforeAll(() => pg.query(CREATE_TABLE));

  const without = [
    'supportsSharing',
    'leave',
    'transfer',
    'inspect',
    'keys',
    'forceUnlock',
  ] as const;
  for (const { name, run } of lockStoreTests(() => store, { without })) test.concurrent(name, run);

  test('gives locks with rising tokens, and one run a window', async () => {
    const apps = [1, 2, 3].map(() => pg.open({}, { store }));
    const [room, tokens] = [new Room(), [] as number[]];
    await times(30, (i) =>
      apps[i % 3]!.withLock('key', (lock) => (tokens.push(lock.token), room.visit())),
    );
    expect(room.peak).toBe(1);
    expect(tokens).toEqual([...new Set(tokens)].sort((a, b) => a - b));
    const runs = await times(3, (i) => apps[i]!.runOnce('job', () => 1, { windowMs: 60_000 }));
    expect(runs.filter(Boolean)).toEqual([1]);
  });

  test.each<[string, (locks) => unknown]>([
    ['supportsSharing', (locks) => locks.acquire('read', { mode: 'read' })],
    ['supportsSharing', (locks) => locks.acquire('permits', { limit: 2 })],
    ['transfer', (locks) => locks.withLock('ticket', (lock) => lock.handOver())],
    ['inspect', (locks) => locks.isLocked('key')],
    ['keys', (locks) => locks.list()[Symbol.asyncIterator]().next()],
    ['forceUnlock', (locks) => locks.forceUnlock('key')],
  ])('the engine refuses what needs %s', async (member, call) => {
    await expect(call(pg.open({}, { store }))).rejects.toMatchObject({
      name: 'LockConfigError',
      message: expect.stringContaining(`it has no ${member}`),
    });
  });
});
