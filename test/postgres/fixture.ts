import { afterAll, afterEach, beforeAll } from '@jest/globals';
import { createLocks } from 'nestjs-distributed-lock/core';
import { PostgresLockStore } from 'nestjs-distributed-lock/postgres';
import { Client } from 'pg';
import { postgresPrograms, startPostgres } from '../support/postgres.mjs';
import { until } from '../support/wait.mjs';

postgresPrograms();

/** One server for a file. What a test opens through the result is closed when the test ends. */
export function usePostgres(serverOptions?) {
  const closers: (() => unknown)[] = [];
  let schemas = 0;
  const pg = {
    server: undefined as any,
    database: undefined as any,
    logs: [] as string[],
    afterTest: (close) => void closers.push(close),
    query: (sql) => pg.database.query(sql),
    newSchema: () => `schema_${++schemas}`,
    urlOn: (port) => pg.database.url.replace(/:\d+/, `:${port}`),

    /** An app that has not connected yet, of this code or of a release. */
    open(storeOptions = {}, options = {}, library = { createLocks, PostgresLockStore }) {
      const record = (message) => void pg.logs.push(message);
      const locks = library.createLocks({
        store: new library.PostgresLockStore({
          connectionString: pg.database.url,
          ...storeOptions,
        }),
        defaults: { waitMs: 20_000, leaseMs: 60_000 },
        commandTimeoutMs: 10_000,
        shutdownTimeoutMs: 0,
        logger: { warn: record, error: record },
        ...options,
      });
      pg.afterTest(() => locks.close());
      return locks;
    },

    /** Resolves when just so many sessions wait for a lock of PostgreSQL's own. */
    async blocked(count) {
      const sql = `SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock'`;
      await until(async () => (await pg.query(sql)).length === count);
    },

    /** Ends the sessions that have this `application_name`, and waits until they are gone. */
    async terminate(name) {
      const sessions = `FROM pg_stat_activity WHERE application_name = '${name}'`;
      const ended = await pg.query(`SELECT pid, pg_terminate_backend(pid) ${sessions}`);
      const left = `SELECT ${sessions} AND pid IN (${ended.map(({ pid }) => pid).join()})`;
      await until(async () => (await pg.query(left)).length === 0);
    },

    async session(url = pg.database.url) {
      const client = new Client(url).on('error', () => {});
      await client.connect();
      pg.afterTest(() => client.end());
      return client;
    },
  };

  beforeAll(async () => {
    pg.server = await startPostgres(serverOptions);
    pg.database = await pg.server.createDatabase();
  }, 60_000);
  afterEach(async () => {
    for (const close of closers.splice(0).reverse()) await close();
    pg.logs.length = 0;
  });
  afterAll(() => pg.server.stop());
  return pg;
}
