import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { fenceSchema, LockConfigError, MemoryLockStore } from 'nestjs-distributed-lock';
import { createLocks } from 'nestjs-distributed-lock/core';
import { fakeLocks } from 'nestjs-distributed-lock/testing';
import { Client, Pool } from 'pg';
import { postgres } from './postgres.js';
import { describeProtocol, holder } from './protocol.suite.js';

describe('a fence on PostgreSQL', () => {
  let database;
  beforeAll(async () => void (database = await postgres.start()), 300_000);
  afterAll(() => database.stop());

  describeProtocol('postgres', () => database);

  it('ends the wait of a transaction that was opened inside its own fenced one', async () => {
    const locks = createLocks({ store: new MemoryLockStore() });
    const [outer, inner] = [await database.connect(), await database.connect()];
    const fence = (tx) => tx.query('BEGIN').then(() => locks.fence(tx));
    const [error, limit] = await locks.withLock('a', async () => {
      await fence(outer);
      const nested = locks.reenter(() => locks.withLock('a', () => fence(inner)));
      const error = await nested.catch((cause) => cause);
      await locks.fence(outer);
      return [error, (await outer.query('SHOW lock_timeout')).rows[0].lock_timeout];
    });
    await Promise.all([outer.end(), inner.end(), locks.close()]);
    expect(error).toMatchObject({
      code: 'LOCK_CONFIG',
      message: expect.stringMatching(/outer tx/),
    });
    expect(limit).toBe('0');
  });

  describe('in a job', () => {
    const once = { windowMs: 1000 };
    const lead = (locks, work) =>
      new Promise((resolve) => {
        const term = locks.lead('job', () =>
          work()
            .then(resolve)
            .finally(() => term.stop()),
        );
      });

    it.each([
      ['a run', ['job'], (locks, fence) => locks.runOnce('job', fence, once)],
      [
        'a lock in a run',
        ['a'],
        (l, fence) => l.runOnce('job', () => l.withLock('a', fence), once),
      ],
      ['a lock in a term', ['a'], (l, fence) => lead(l, () => l.withLock('a', fence))],
      [
        'a run in a lock',
        ['a', 'job'],
        (l, fence) => l.withLock('a', () => l.runOnce('job', fence, once)),
      ],
    ])('and under %s records %j', async (_, keys, start) => {
      const locks = createLocks({ store: new MemoryLockStore() });
      const tx = await database.connect();
      await tx.query('BEGIN');
      await start(locks, () => locks.fence(tx));
      const { rows } = await tx.query(`SELECT key FROM nest_lock_fences
        LEFT JOIN unnest(ARRAY['a', 'job']) AS key
        ON key_hash = encode(sha256(('lock:' || key)::bytea), 'hex') ORDER BY key`);
      await Promise.all([tx.end(), locks.close()]);
      expect(rows.map(({ key }) => key)).toEqual(keys);
    });
  });

  it('records the token of every exclusive lock around it, under the key prefix', async () => {
    const locks = createLocks({ store: new MemoryLockStore(), keyPrefix: 'shop:' });
    const tx = await database.connect();
    await tx.query('BEGIN');
    async function fence() {
      await locks.fence(tx);
      return ['a', 'b', 'c'].map((key) => ({ key, token: `${locks.current(key).token}` }));
    }
    const tokens = await locks.withLocks(['b', 'a'], () =>
      locks.withLock('read', () => locks.withLock('c', fence), { mode: 'read' }),
    );
    const { rows } = await tx.query(`SELECT key, token FROM nest_lock_fences
      LEFT JOIN unnest(ARRAY['a', 'b', 'c']) AS key
      ON key_hash = encode(sha256(('shop:' || key)::bytea), 'hex') ORDER BY key`);
    await Promise.all([tx.end(), locks.close()]);
    expect(rows).toEqual(tokens);
  });
});

describe('a fence', () => {
  const fence = holder({ a: 1 });

  it.each([
    ['nothing', undefined],
    ['null', null],
    ['a pool', new Pool()],
    ['a bare function', (sql) => new Client().query(sql)],
    ['a dialect without a function', { postgres: new Client() }],
    ['a manager of another database', { query() {}, connection: { options: { type: 'sqlite' } } }],
  ])('says what it takes when given %s', async (_, tx) => {
    await expect(fence(tx)).rejects.toThrow(LockConfigError);
    await expect(fence(tx)).rejects.toThrow('{ postgres: (sql) => … }');
  });

  it.each(['postgres', 'mysql'])('refuses a %s function that returns no promise', async (name) => {
    await expect(fence({ [name]: (sql) => ({ sql }) })).rejects.toThrow('return its promise');
  });

  it('takes a stub on a memory store, but no function that drops its statement', async () => {
    const fenceWith = (locks, postgres) => locks.withLock('a', () => locks.fence({ postgres }));
    const locks = createLocks({ store: new MemoryLockStore() });
    await expect(fenceWith(locks, async (_sql) => {})).rejects.toThrow("the database's answer");
    for (const one of [locks, fakeLocks()]) await fenceWith(one, async () => {});
    await locks.close();
  });

  it('names the cure when MySQL cannot prepare a savepoint', async () => {
    const error = Object.assign(new Error('Raw query failed. Code: `1295`.'), { code: 'P2010' });
    await expect(fence({ mysql: () => Promise.reject(error) })).rejects.toThrow('useTextProtocol');
  });

  it.each(['postgres', 'mysql'])('passes on any other error from %s', async (name) => {
    const error = Object.assign(new Error('Connection lost'), { code: 'ECONNRESET' });
    await expect(fence({ [name]: () => Promise.reject(error) })).rejects.toBe(error);
  });
});

it.each(['sqlite', 'toString', undefined])('fenceSchema(%p) names the dialects', (dialect: any) => {
  expect(() => fenceSchema(dialect)).toThrow(`'postgres', or 'mysql'`);
});
