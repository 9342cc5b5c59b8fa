import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { inspect, promisify } from 'node:util';
import { describe, expect, test } from '@jest/globals';
import { TerminusModule } from '@nestjs/terminus';
import { LockHealthIndicator } from 'nestjs-distributed-lock/health';
import { postgresLockSchema, PostgresLockStore } from 'nestjs-distributed-lock/postgres';
import { Client } from 'pg';
import { times } from '../contract/suite/helpers.js';
import { nestLock } from '../ops/nest-lock.js';
import { startApp } from '../support/app.js';
import { startPgBouncer } from '../support/pgbouncer.mjs';
import { startRedis } from '../support/redis-server.mjs';
import { until } from '../support/wait.mjs';
import { usePostgres } from './fixture.js';

const pg = usePostgres();
const as = (login) => pg.database.url.replace('wallet@', `${login}@`);

async function bootError(storeOptions) {
  const error = await pg
    .open(storeOptions)
    .connect()
    .catch((error) => error);
  expect(error).toMatchObject({ code: 'LOCK_UNAVAILABLE' });
  expect(inspect(error, { depth: 9 })).not.toContain('hunter');
  return error.message;
}

describe('the schema', () => {
  test('is created once when many instances boot together', async () => {
    const schema = pg.newSchema();
    const options = '-c default_transaction_isolation=serializable';
    const apps = Array.from({ length: 8 }, () => pg.open({ schema, options }));
    const first = await pg.session();
    await first.query(`BEGIN; ${postgresLockSchema(schema)}`);
    // Without `connect()`, which would try again after a clash.
    const held = Promise.all(apps.map((locks) => locks.tryAcquire('key')));
    await pg.blocked(apps.length);
    await first.query('COMMIT');
    expect((await held).filter(Boolean)).toHaveLength(1);
  });

  test('comes from a migration, for a user with just the rights in the manual', async () => {
    const grants = /```sql\n(GRANT[^`]+)/.exec(readFileSync('docs/configuration.md', 'utf8'))![1];
    await pg.query(`CREATE USER app PASSWORD 'hunter2'`);
    for (const sql of [postgresLockSchema(), postgresLockSchema(), grants]) await pg.query(sql);
    const locks = pg.open({ connectionString: as('app:hunter2'), createSchema: false });
    await locks.connect();
    await locks.withLock('key', (lock) => lock.extend(90_000), { mode: 'read' });
    expect(await locks.discard(await locks.withLock('key', (lock) => lock.handOver()))).toBe(true);
    await pg.query('SET ROLE app; SELECT nest_lock.nest_lock_sweep()');

    await pg.query('REVOKE DELETE ON nest_lock.nest_lock_shares FROM app');
    const message = await bootError({ connectionString: as('app:hunter2') });
    expect(message).toMatch('permission denied for table nest_lock_shares');
  });

  test("goes into a user's own schema without the right to create schemas", async () => {
    await pg.query(`CREATE USER tenant PASSWORD 'hunter2'; CREATE SCHEMA AUTHORIZATION tenant`);
    const connectionString = as('tenant:hunter2');
    await pg.open({ connectionString, schema: 'tenant' }).connect();
    const message = await bootError({ connectionString, schema: pg.newSchema() });
    expect(message).toMatch(/permission denied for database.*postgresLockSchema/);
  });

  test('is not made again under a running app', async () => {
    const schema = pg.newSchema();
    const locks = pg.open({ schema, application_name: schema });
    await locks.acquire('key');
    await pg.query(`DROP SCHEMA ${schema} CASCADE`);
    await pg.terminate(schema);
    await expect(locks.acquire('other')).rejects.toThrow('has no lock tables');
  });
});

describe('the boot stops with the cause', () => {
  test('of a wrong or missing password, or a wrong database', async () => {
    await pg.query(`CREATE USER typo PASSWORD 'hunter2'`);
    const boot = (connectionString) => bootError({ connectionString });
    expect(await boot(as('typo:hunter3'))).toMatch('password authentication failed');
    expect(await boot(as('typo'))).toMatch('password');
    expect(await boot(`${pg.database.url}x`)).toMatch(/database "\w+x" does not exist/);
  });

  test('of tables that are missing, or of another version', async () => {
    const schema = pg.newSchema();
    expect(await bootError({ schema, createSchema: false })).toMatch('has no lock tables');
    await pg.query(
      `${postgresLockSchema(schema)}; UPDATE ${schema}.nest_lock_meta SET version = 2`,
    );
    expect(await bootError({ schema })).toMatch('have version 2, and this release needs 1');
  });

  test('of a standby, which also fails the health check', async () => {
    const store = new PostgresLockStore({ connectionString: pg.database.url });
    const health = { imports: [TerminusModule], providers: [LockHealthIndicator] };
    const { app } = await startApp({ store, commandTimeoutMs: 10_000 }, health);
    pg.afterTest(() => app.close());
    const status = async () => (await app.get(LockHealthIndicator).isHealthy()).lock.status;
    expect(await status()).toBe('up');
    await pg.server.restart({ standby: true });
    try {
      for (const schema of ['nest_lock', pg.newSchema()]) {
        expect(await bootError({ schema })).toMatch(/read-only transaction.*not a standby/);
      }
      expect(await status()).toBe('down');
    } finally {
      await pg.server.restart();
    }
    expect(await status()).toBe('up');
  });
});

describe('nest-lock', () => {
  const PATIENT = { LOCK_COMMAND_TIMEOUT_MS: '10000' };

  test('lists and frees locks, by --url or by the variables', async () => {
    const schema = pg.newSchema();
    const lock = await pg.open({ schema }).acquire('order:7', { label: 'checkout' });
    const env = { ...PATIENT, LOCK_DATABASE_SCHEMA: schema };
    const listed = await nestLock(['list', '--url', pg.database.url], env);
    expect(listed).toMatchObject({ code: 0, stdout: expect.stringMatching(/order:7.*checkout/) });
    const variables = { ...env, LOCK_DATABASE_URL: pg.database.url };
    expect(await nestLock(['unlock', 'order:7', '--yes'], variables)).toMatchObject({ code: 0 });
    expect(await lock.release()).toBe(false);
  });

  test('does not call a wrong schema empty', async () => {
    const env = { ...PATIENT, LOCK_DATABASE_SCHEMA: pg.newSchema() };
    const { code, stderr } = await nestLock(['list', '--url', pg.database.url], env);
    expect([code, stderr]).toEqual([3, expect.stringContaining('has no lock tables')]);
  });

  test('doctor tells of fsync, and of what a pooler costs', async () => {
    await pg.open().connect();
    const pgBouncer = await startPgBouncer(pg.server);
    pg.afterTest(() => pgBouncer.stop());
    const [direct, pooled] = await times(2, async (i) => {
      const url = i === 0 ? pg.database.url : pgBouncer.urlOf(pg.database);
      const env = i === 0 ? PATIENT : { LOCK_COMMAND_TIMEOUT_MS: '2000' };
      const { stdout } = await nestLock(['doctor', '--json', '--url', url], env);
      return Object.fromEntries(JSON.parse(stdout).map(({ check, status }) => [check, status]));
    });
    const both = { locking: 'ok', tables: 'ok', persistence: 'warn', replicas: 'ok', vacuum: 'ok' };
    expect(direct).toMatchObject({ ...both, 'wake-ups': 'ok' });
    expect(direct).not.toHaveProperty('pool');
    expect(pooled).toMatchObject({ ...both, 'wake-ups': 'warn', pool: 'warn' });
  });

  async function statusOf(check, url, schema = 'nest_lock') {
    const env = { ...PATIENT, LOCK_DATABASE_SCHEMA: schema };
    const { stdout } = await nestLock(['doctor', '--json', '--url', url], env);
    return JSON.parse(stdout).find((finding) => finding.check === check).status;
  }

  test('doctor tells a standby from a logical consumer, also as a plain user', async () => {
    await pg.query(`CREATE USER plain PASSWORD 'hunter2'; CREATE SCHEMA AUTHORIZATION plain`);
    const connectionString = as('plain:hunter2');
    await pg.open({ connectionString, schema: 'plain' }).connect();
    const replicasWith = async (replication) => {
      const sender = new Client({ connectionString: pg.database.url, replication } as any);
      await sender.connect();
      expect(await pg.query('SELECT FROM pg_stat_replication')).toHaveLength(1);
      const status = await statusOf('replicas', connectionString, 'plain');
      await sender.end();
      await until(async () => (await pg.query('SELECT FROM pg_stat_replication')).length === 0);
      return status;
    };
    expect(await replicasWith('database')).toBe('ok');
    expect(await replicasWith('true')).toBe('warn');
  });

  test("doctor takes fsync = off for normal on a server with Neon's settings", async () => {
    await pg.open().connect();
    const url = `${pg.database.url}?options=-c%20neon.timeline_id%3Db93d7329`;
    expect(await statusOf('persistence', url)).toBe('ok');
  });
});

test("an app loads its own store's client and no other, and exits once it is closed", async () => {
  const redis = await startRedis();
  pg.afterTest(() => redis.stop());
  const clientsOf = async (entry, env) => {
    const script = `
      import { createRequire } from 'node:module';
      import { NestFactory } from '@nestjs/core';
      import { DistributedLockModule, LockService } from 'nestjs-distributed-lock';
      import { lockOptionsFromConfig } from '${entry}';
      const options = lockOptionsFromConfig({ get: (name) => process.env[name] });
      const module = DistributedLockModule.forRoot({ ...options, commandTimeoutMs: 60000 });
      const app = await NestFactory.createApplicationContext(module, { logger: false });
      await app.get(LockService).withLock('loading', () => {});
      await app.close();
      console.log(Object.keys(createRequire(import.meta.url).cache).join());`;
    const args = ['--input-type=module', '--eval', script];
    const { stdout } = await promisify(execFile)(process.execPath, args, { env });
    return ['ioredis', 'pg'].filter((name) => stdout.includes(`/node_modules/${name}/`));
  };
  expect(
    await Promise.all([
      clientsOf('nestjs-distributed-lock/postgres', { LOCK_DATABASE_URL: pg.database.url }),
      clientsOf('nestjs-distributed-lock', { REDIS_URL: redis.url }),
    ]),
  ).toEqual([['pg'], ['ioredis']]);
});
