import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { postgresLockSchema } from 'nestjs-distributed-lock/postgres';
import { Room, times } from '../contract/suite/helpers.js';
import { nestLock } from '../ops/nest-lock.js';
import { postgresPrograms } from '../support/postgres.mjs';
import { until } from '../support/wait.mjs';
import { usePostgres } from './fixture.js';
import { loadRelease } from './release.mjs';

const pg = usePostgres();
let release;
beforeAll(async () => void (release = await loadRelease()), 120_000);

const openRelease = (schema) => pg.open({ schema }, {}, release);
const run = (program, args, input?) =>
  execFileSync(join(postgresPrograms(), program), [...args, pg.database.url], { input }).toString();
/** A newer pg_dump brackets its output with a random key. */
const definitionOf = (schema) =>
  run('pg_dump', ['--schema-only', '--schema', schema])
    .replaceAll(schema, 'SCHEMA')
    .replace(/^\\(un)?restrict.*/gm, '');

async function freshDefinition() {
  const schema = pg.newSchema();
  await pg.query(postgresLockSchema(schema));
  return definitionOf(schema);
}

describe('tables that the last release made', () => {
  test('are upgraded at boot to what a new database gets, and keep their locks', async () => {
    const schema = pg.newSchema();
    const old = openRelease(schema);
    const mutex = await old.acquire('mutex');
    const permits = await times(2, () => old.acquire('permits', { limit: 2 }));
    const locks = pg.open({ schema });
    await locks.connect();
    expect(definitionOf(schema)).toBe(await freshDefinition());

    expect(await locks.tryAcquire('mutex')).toBeNull();
    expect(await locks.tryAcquire('permits', { limit: 2 })).toBeNull();
    for (const lock of [mutex, ...permits]) {
      await lock.extend(90_000);
      expect(await lock.release()).toBe(true);
    }
    expect((await locks.acquire('mutex')).token).toBeGreaterThan(mutex.token);
    expect(pg.logs).toEqual([]);
  });

  test('are upgraded under load, and both releases exclude each other throughout', async () => {
    const schema = pg.newSchema();
    const apps = [openRelease(schema), openRelease(schema)];
    const [mutex, permits, tokens] = [new Room(), new Room(), [] as number[]];
    let isDone = false;
    const work = (locks) =>
      times(6, async (i) => {
        for (let n = 0; !isDone; n++) {
          if (i < 2) await locks.withLock('mutex', (l) => (tokens.push(l.token), mutex.visit()));
          else if (i < 5) await locks.withLock('permits', () => permits.visit(), { limit: 2 });
          else await locks.withLock(`fresh:${n}`, () => {});
        }
      });
    const progress = (from = tokens.length) => until(() => tokens.length > from + 100);
    const running = apps.map(work);
    await progress();
    const locks = pg.open({ schema });
    await locks.connect();
    const rebooted = openRelease(schema);
    await rebooted.connect();
    running.push(work(locks), work(rebooted));
    await progress();
    isDone = true;
    await Promise.all(running);

    expect([mutex.peak, permits.peak, pg.logs]).toEqual([1, 2, []]);
    expect(tokens).toEqual([...new Set(tokens)].sort((a, b) => a - b));
    const moved = `SELECT FROM ${schema}.nest_locks WHERE key = 'lock:mutex' AND isfinite(generation)`;
    expect(await pg.query(moved)).toHaveLength(1);
    await locks.acquire('mutex');
    const listed: string[] = [];
    for await (const { key } of rebooted.list()) listed.push(key);
    expect(listed).toEqual(['mutex']);
  });

  test('serve a request that was already under way during the upgrade', async () => {
    const schema = pg.newSchema();
    const [old, session] = [openRelease(schema), await pg.session()];
    await old.withLock('warm', () => {});
    await session.query(`BEGIN; ${postgresLockSchema(schema)}`);
    const asked = old.tryAcquire('key');
    await pg.blocked(1);
    expect((await session.query('SHOW lock_timeout')).rows).toEqual([{ lock_timeout: '0' }]);
    await session.query('COMMIT');
    expect(await asked).not.toBeNull();
  });

  test('are used as they are while a backup reads them, or with createSchema off', async () => {
    const schema = pg.newSchema();
    const [old, backup] = [openRelease(schema), await pg.session()];
    const lock = await old.acquire('key');
    await backup.query(`BEGIN; LOCK ${schema}.nest_locks IN ACCESS SHARE MODE`);
    for (const createSchema of [true, false]) {
      const locks = pg.open({ schema, createSchema });
      await Promise.all([locks.connect(), lock.extend(90_000)]);
      expect(await locks.tryAcquire('key')).toBeNull();
      await locks.withLock('other', () => {}, { mode: 'read' });
    }
    expect(pg.logs).toEqual([
      expect.stringMatching(/run postgresLockSchema.*lock timeout/),
      expect.stringMatching(/run postgresLockSchema\(\)\.$/),
    ]);
    const env = { LOCK_DATABASE_SCHEMA: schema, LOCK_COMMAND_TIMEOUT_MS: '10000' };
    const { stdout } = await nestLock(['doctor', '--url', pg.database.url], env);
    expect(stdout).toMatch(/^warn +tables .*postgresLockSchema/m);
  });
});

describe('the boot completes what is left', () => {
  const TABLES = 'SCHEMA.nest_locks, SCHEMA.nest_lock_shares, SCHEMA.nest_lock_meta';
  const sql = (text) => (schema) => pg.query(text.replaceAll('SCHEMA', schema));
  const restore = (flag) => async (schema) => {
    const dump = run('pg_dump', [flag, '--schema', schema]);
    await pg.query(`DROP SCHEMA ${schema} CASCADE`);
    run('psql', ['--quiet', '--set=ON_ERROR_STOP=1'], dump);
  };

  test.each<[string, (schema) => unknown]>([
    ['a restore of the schema only', restore('--schema-only')],
    ['a restore that stopped before the indexes', restore('--section=pre-data')],
    ['truncating every table', sql(`TRUNCATE ${TABLES}`)],
    ['dropping every table', sql(`DROP TABLE ${TABLES} CASCADE`)],
    ['dropping one table', sql('DROP TABLE SCHEMA.nest_lock_shares CASCADE')],
    ['dropping the view', sql('DROP VIEW SCHEMA.nest_lock_holders CASCADE')],
    ['dropping a function', sql('DROP FUNCTION SCHEMA.nest_lock_take_free')],
  ])('after %s', async (_, damage) => {
    const expected = await freshDefinition();
    for (const create of [postgresLockSchema, release.postgresLockSchema]) {
      const schema = pg.newSchema();
      await pg.query(create(schema));
      await damage(schema);
      const locks = pg.open({ schema });
      await locks.connect();
      expect(definitionOf(schema)).toBe(expected);
      await locks.acquire('key');
      expect(await openRelease(schema).tryAcquire('key')).toBeNull();
    }
  });

  test('and a running app goes on after a truncation, without the locks that it held', async () => {
    const schema = pg.newSchema();
    const locks = pg.open({ schema });
    const reader = await locks.acquire('read', { mode: 'read' });
    await pg.query(`TRUNCATE ${schema}.nest_locks, ${schema}.nest_lock_meta`);
    expect(await locks.tryAcquire('key')).not.toBeNull();
    await pg.open({ schema }).acquire('read');
    await expect(reader.extend(90_000)).rejects.toMatchObject({ code: 'LOCK_LOST' });
    await pg.query(`SELECT ${schema}.nest_lock_sweep()`);
    expect(await pg.query(`SELECT version FROM ${schema}.nest_lock_meta`)).toEqual([
      { version: 1 },
    ]);
  });
});
