import { createHash } from 'node:crypto';
import { LockConfigError } from '../core/errors.js';

export type FenceDialect = 'postgres' | 'mysql';

/** The table is a stored format, which docs/internals.md specifies. Every release must agree on it. */
export const TABLE = 'nest_lock_fences';

/**
 * On PostgreSQL, the qualified name of each fence table that the role may use, oldest first. The
 * first is the one to use: every instance agrees on it, whatever its `search_path`.
 */
export const POSTGRES_TABLES = `SELECT format('%I.%I', nspname, relname) AS name
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
WHERE relname = '${TABLE}' AND relkind IN ('r', 'p') AND relpersistence <> 't'
  AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'UPDATE')
ORDER BY c.oid`;

/** The row of a key, which includes the module's `keyPrefix`. */
export function hashOf(storeKey: string): string {
  return createHash('sha256').update(storeKey).digest('hex');
}

const SCHEMAS: Record<FenceDialect, string> = {
  postgres: `CREATE TABLE IF NOT EXISTS ${TABLE} (
  key_hash  varchar(64) PRIMARY KEY,
  token     bigint NOT NULL,
  fenced_at timestamptz NOT NULL
)`,
  mysql: `CREATE TABLE IF NOT EXISTS ${TABLE} (
  key_hash  varchar(64) CHARACTER SET ascii PRIMARY KEY,
  token     bigint NOT NULL,
  fenced_at datetime NOT NULL,
  fences    bigint NOT NULL DEFAULT 0
) ENGINE = InnoDB`,
};

/** The one statement that creates the fence table, for a migration. `'mysql'` serves MariaDB too. */
export function fenceSchema(dialect: FenceDialect): string {
  if (!Object.hasOwn(SCHEMAS, dialect)) {
    throw new LockConfigError(`fenceSchema takes 'postgres', or 'mysql' for MySQL and MariaDB.`);
  }
  return SCHEMAS[dialect];
}
