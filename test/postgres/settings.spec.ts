import { createHash } from 'node:crypto';
import { inspect } from 'node:util';
import { describe, expect, test } from '@jest/globals';
import { createLocks, lockOptionsFromConfig as mainOptions } from 'nestjs-distributed-lock/core';
import {
  lockOptionsFromConfig,
  postgresLockSchema,
  PostgresLockStore,
} from 'nestjs-distributed-lock/postgres';
import { Pool } from 'pg';

// Nothing here connects.
const URL = 'postgres://app:hunter2@127.0.0.1:6543/shop';
const ID = 'postgres://127.0.0.1:6543/shop?schema=nest_lock';
const config = (variables) => ({ get: (name) => variables[name] });

describe('PostgresLockStore', () => {
  test.each([
    { connectionString: URL },
    { connectionString: ` ${URL.replace('postgres', 'postgresql')}?application_name=a@b\n` },
    { connectionString: URL.replace('hunter2', 'hunter2@%2F'), schema: ' ' },
    { host: '127.0.0.1', port: '6543', database: 'shop', password: 'hunter2', max: 20 },
    new Pool({ connectionString: URL }).options,
    { connectionString: 'postgres://127.0.0.1', port: 6543, database: 'shop', password: 'hunter2' },
    {
      connectionString: URL.replace('hunter2', 'hunter2,x'),
      host: 'other',
      port: 1,
      database: 'x',
    },
  ])('names the same locks by one id, and shows no password (%#)', (options: any) => {
    const store = new PostgresLockStore(options);
    expect(store.id).toBe(ID);
    expect(inspect(store, { depth: 9, showHidden: true })).not.toContain('hunter2');
  });

  test('takes a socket in the URL', () => {
    const connectionString = 'postgres://app@/shop?host=/tmp/sockets&port=6543';
    expect(new PostgresLockStore({ connectionString }).id).toContain('/tmp/sockets:6543/shop');
  });

  test.each([
    [URL, /takes settings/],
    [new Pool({ connectionString: URL }), /opens its own connections/],
    [{ connectionString: undefined }, /needs connectionString or host/],
    [{ connectionString: 'redis://:hunter2@127.0.0.1' }, /must look like postgres:/],
    ...['/', '#', '?'].map((sign) => [
      { connectionString: URL.replace('hunter2', `12${sign}hunter2`) },
      /Percent-encode/,
    ]),
    [{ connectionString: URL.replace('/shop', ',127.0.0.1:6544/shop') }, /one host/],
    [{ connectionString: 'postgres:///shop?host=127.0.0.1,127.0.0.2' }, /one host/],
    [{ connectionString: 'postgres:///shop' }, /names no host.*\?host=/],
    [{ connectionString: `${URL}?dbname=other` }, /no dbname/],
    [{ connectionString: 'postgres://?service=shop' }, /no service/],
    [{ connectionString: 'host=127.0.0.1 password=hunter2' }, /must look like postgres:/],
    [{ connectionString: `${URL}?connect_timeout=soon` }, /connect_timeout must be/],
    [{ url: URL }, /has no 'url'/],
    [{ host: '127.0.0.1', port: 'five' }, /port must be/],
    [{ connectionString: URL, schema: 'a"; DROP TABLE b; --' }, /schema must be/],
    [{ connectionString: URL, createSchema: 'never' }, /createSchema must be/],
  ] as any[])('refuses bad settings by name (%#)', (options, message) => {
    const make = () => new PostgresLockStore(options);
    expect(make).toThrow(message);
    expect(make).not.toThrow(/hunter2/);
  });

  test('refuses a prefix that leaves no room for a key', () => {
    const store = new PostgresLockStore({ connectionString: URL });
    expect(() => createLocks({ store, keyPrefix: 'é'.repeat(513) })).toThrow(/keyPrefix/);
  });

  test('exports no SQL for a name that is not one', () => {
    expect(() => postgresLockSchema('$$')).toThrow(/schema must be/);
  });
});

describe('LOCK_DATABASE_URL', () => {
  test('selects the store, and leaves Redis to the rest of the app', () => {
    const variables = { LOCK_DATABASE_URL: URL, REDIS_URL: 'not a URL', LOCK_WAIT_MS: '5' };
    const options = lockOptionsFromConfig(config({ ...variables, LOCK_DATABASE_SCHEMA: 'ops' }));
    expect(options).toEqual({ defaults: { waitMs: 5 }, store: expect.any(PostgresLockStore) });
    expect(options.store!.id).toBe(ID.replace('nest_lock', 'ops'));
  });

  test('is refused beside a variable that only Redis obeys', () => {
    const options = lockOptionsFromConfig(config({ LOCK_DATABASE_URL: URL, LOCK_REPLICAS: '1' }));
    expect(() => createLocks(options)).toThrow('replicas is for Redis');
  });

  test('leaves Redis selected when it is blank', () => {
    const variables = config({ LOCK_DATABASE_URL: ' ', REDIS_URL: 'redis://127.0.0.1:6543' });
    expect(lockOptionsFromConfig(variables)).toEqual({ redis: 'redis://127.0.0.1:6543' });
  });

  test('is refused by the main entry, which would use Redis', () => {
    const variables = config({ LOCK_DATABASE_URL: URL, REDIS_HOST: '127.0.0.1' });
    expect(() => mainOptions(variables)).toThrow('nestjs-distributed-lock/postgres');
  });

  test.each([
    [{ LOCK_DATABASE_URL: '127.0.0.1:6543' }, /^LOCK_DATABASE_URL must/],
    [{ LOCK_DATABASE_SCHEMA: 'a.b' }, /^LOCK_DATABASE_SCHEMA must/],
  ])('names the variable that is wrong (%#)', (variables, message) => {
    const source = config({ LOCK_DATABASE_URL: URL, ...variables });
    expect(() => lockOptionsFromConfig(source)).toThrow(message);
  });
});

// A database that has all the names in this SQL never runs it again, so a change must add one.
test('the SQL of the schema has not changed', () => {
  const hash = createHash('sha256').update(postgresLockSchema()).digest('hex');
  expect(hash.slice(0, 16)).toBe('45f06c7557a652a4');
});
