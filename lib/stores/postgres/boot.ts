import { setTimeout as sleep } from 'node:timers/promises';
import type { LockLogger } from '../../core/lock.js';
import { StoreError } from '../../core/store.js';
import { stopsBoot } from './failures.js';
import { type Link, transaction } from './link.js';
import { CURRENT, EARLIER, has, postgresLockSchema } from './schema/schema.js';
import { restoreMetaRow, SCHEMA_VERSION } from './schema/schema.js';
import type { PostgresSettings } from './settings.js';

export const OUTDATED =
  'The lock tables are as an earlier release made them, so a long transaction in the database ' +
  'slows busy locks. Have their owner run postgresLockSchema().';

/** Makes sure that a new connection leads to tables that this release can use. */
export async function prepareSchema(
  query: (sql: string) => Promise<string | undefined>,
  { schema, connectTimeoutMs }: PostgresSettings,
  mayCreate: boolean,
): Promise<void> {
  const s = `"${schema}"`;
  if (!(await query(`SELECT 'yes' WHERE ${has(schema, CURRENT)} OR ${has(schema, EARLIER)}`))) {
    if (!mayCreate) {
      throw new StoreError(
        `Schema ${schema} has no lock tables, or only some. Check the database and the schema, ` +
          'or create the tables with postgresLockSchema()',
        { permanent: true },
      );
    }
    await query(transaction(postgresLockSchema(schema), connectTimeoutMs));
  }
  const version = await query(`SELECT string_agg(version::text, ',') FROM ${s}.nest_lock_meta`);
  if (!version) await query(transaction(restoreMetaRow(s), connectTimeoutMs));
  else if (version !== String(SCHEMA_VERSION)) {
    throw new StoreError(
      `The lock tables in schema ${schema} have version ${version}, and this release needs ` +
        `${SCHEMA_VERSION}`,
      { permanent: true },
    );
  }
}

/** Proves the address, the login, every right that the store needs, and that it can write. */
export async function checkAtBoot(
  link: Link,
  { schema, createSchema, connectTimeoutMs }: PostgresSettings,
  logger: LockLogger,
): Promise<void> {
  const query = (sql: string, timeoutMs = connectTimeoutMs): Promise<string> =>
    link.query(transaction(sql, timeoutMs), timeoutMs);
  const isCurrent = await untilUp(connectTimeoutMs, (leftMs) =>
    query(`SELECT 'yes' WHERE ${has(schema, CURRENT)}`, leftMs),
  );
  // The store works without the upgrade, so a backup or a missing right must not stop the boot.
  if (!isCurrent && !createSchema) logger.warn(OUTDATED);
  else if (!isCurrent) {
    await query(postgresLockSchema(schema)).catch(({ message }: StoreError) =>
      logger.warn(`${OUTDATED} The upgrade at boot failed. ${message}`),
    );
  }

  const s = `"${schema}"`;
  const writes = ['nest_locks', 'nest_lock_shares'].map(
    (table) => `INSERT INTO ${s}.${table} SELECT * FROM ${s}.${table} WHERE false;
      UPDATE ${s}.${table} SET owner = owner WHERE false;
      DELETE FROM ${s}.${table} WHERE false;`,
  );
  // The order of the tables is that of an upgrade, which another app may be at.
  const sql = `UPDATE ${s}.nest_lock_meta SET swept_rows = 0 WHERE false;
    ${writes.join('')}
    SELECT FROM ${s}.nest_lock_holders WHERE false;
    SELECT ${s}.nest_lock_apply('', '[]')`;
  await untilUp(connectTimeoutMs, (leftMs) => query(sql, leftMs));
}

/** A server that is waking, or was started with the app, is silent or refuses for a while. */
async function untilUp<T>(limitMs: number, attempt: (leftMs: number) => Promise<T>): Promise<T> {
  const deadline = performance.now() + limitMs;
  for (let leftMs = limitMs; ;) {
    try {
      return await attempt(leftMs);
    } catch (error) {
      leftMs = Math.round(deadline - performance.now());
      // An attempt that had no time would hide the cause behind a timeout of its own.
      if (stopsBoot(error as StoreError) || leftMs < limitMs / 10) throw error;
    }
    await sleep(50);
  }
}
