import { badSetting, isUnset } from '../../../core/options/values.js';
import { acquire } from './acquire.js';
import { apply, sweep } from './apply.js';
import { grants } from './grants.js';
import { rows } from './rows.js';

/**
 * The tables are a stored format, which docs/internals.md specifies. Releases refuse any other
 * number, so it stays for as long as `nest_lock_apply` and `nest_lock_sweep` answer them as before.
 */
export const SCHEMA_VERSION = 1;

const FUNCTIONS = [rows, acquire, grants, apply, sweep];
const RELATIONS = ['nest_locks', 'nest_lock_shares', 'nest_lock_meta', 'nest_lock_holders'];

/**
 * The names of all that this release makes. A schema that has them is left alone, so a later
 * release keeps them all, and adds one for its change to take effect.
 */
export const CURRENT = [
  ...RELATIONS,
  ...['nest_locks_generation_pkey', 'nest_lock_shares_generation_pkey', 'nest_lock_meta_pkey'],
  ...FUNCTIONS.flatMap((part) => part('s').match(/(?<=FUNCTION s\.)\w+/g)!),
];

/** What marks a schema from before generations. The store works on that too. */
export const EARLIER = [...RELATIONS, 'nest_locks_pkey', 'nest_lock_apply', 'nest_lock_sweep'];

/** A name that passes is safe between quotes of either kind, and within a function's body. */
export function readSchemaName(setting: string, value: unknown): string {
  if (isUnset(value)) return 'nest_lock';
  if (typeof value === 'string' && /^[\w-]{1,63}$/.test(value.trim())) return value.trim();
  throw badSetting(setting, 'a name of up to 63 letters, digits, _ and -', value);
}

/**
 * An SQL condition: the schema has a table, type, index or function of each name. It reads the
 * catalog itself, as a session's cache may not know of another's new table yet.
 */
export function has(schema: string, names: string[]): string {
  const namespace = `(SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = '${schema}')`;
  return `NOT EXISTS (SELECT FROM unnest('{${names.join()}}'::name[]) AS wanted
  WHERE NOT EXISTS (SELECT FROM pg_catalog.pg_class
    WHERE relname = wanted AND relnamespace = ${namespace})
  AND NOT EXISTS (SELECT FROM pg_catalog.pg_proc
    WHERE proname = wanted AND pronamespace = ${namespace}))`;
}

/** A restore without data leaves this table empty, as does a test suite that truncates. */
export function restoreMetaRow(s: string): string {
  return `INSERT INTO ${s}.nest_lock_meta (version) SELECT ${SCHEMA_VERSION}
  WHERE NOT EXISTS (SELECT FROM ${s}.nest_lock_meta) ON CONFLICT DO NOTHING`;
}

/**
 * One statement, for a migration, that creates the store's tables and functions, or completes and
 * upgrades those that are there. It keeps the locks that are held. `schema` is that of the store.
 */
export function postgresLockSchema(schema?: string): string {
  const name = readSchemaName('schema', schema);
  const s = `"${name}"`;
  return `DO $nest_lock$
DECLARE
  usual_timeout text := current_setting('lock_timeout');
BEGIN
-- Instances that boot together take turns.
PERFORM pg_advisory_xact_lock(hashtextextended('nest_lock_meta ${name}', 0));
IF ${has(name, CURRENT)} THEN RETURN; END IF;
-- IF NOT EXISTS would ask for the right to create schemas even where there is one.
IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = '${name}') THEN
  CREATE SCHEMA ${s};
END IF;
${tables(name, s)}
${restoreMetaRow(s)};
IF EXISTS (SELECT FROM ${s}.nest_lock_meta WHERE version <> ${SCHEMA_VERSION}) THEN
  RAISE 'The lock tables in schema ${name} are of another version than ${SCHEMA_VERSION}';
END IF;
${lockTables(name, s)}
${keys(s)}
${FUNCTIONS.map((part) => part(s)).join('')}
END $nest_lock$`;
}

/** `s` is the quoted name of the schema, here and in the other parts of it. */
const tables = (name: string, s: string): string => `
IF NOT ${has(name, ['nest_lock_place'])} THEN
  CREATE TYPE ${s}.nest_lock_place AS (
    app        text,
    kind       text,
    weight     bigint,
    size       integer,
    waiting    integer,
    listens    boolean,
    expires_at timestamptz
  );
END IF;

-- Whoever changes a key, or its shares, locks this row first. No column that changes often has an
-- index, so that an update stays within its page. Truncation would stop all locking while it ran.
CREATE TABLE IF NOT EXISTS ${s}.nest_locks (
  key          bytea NOT NULL,
  last_token   bigint NOT NULL DEFAULT 0,
  owner        text,
  token        bigint,
  label        text,
  since        timestamptz,
  expires_at   timestamptz,
  shared_until timestamptz,
  queue        ${s}.nest_lock_place[] NOT NULL DEFAULT '{}'
) WITH (fillfactor = 70, vacuum_truncate = false, autovacuum_vacuum_cost_delay = 0);

CREATE TABLE IF NOT EXISTS ${s}.nest_lock_shares (
  key        bytea NOT NULL,
  owner      text NOT NULL,
  kind       text NOT NULL,
  weight     bigint NOT NULL,
  token      bigint NOT NULL,
  label      text NOT NULL,
  since      timestamptz NOT NULL,
  expires_at timestamptz NOT NULL
) WITH (fillfactor = 70, vacuum_truncate = false, autovacuum_vacuum_cost_delay = 0);

CREATE TABLE IF NOT EXISTS ${s}.nest_lock_meta (
  version     integer NOT NULL,
  token_floor bigint NOT NULL DEFAULT 0,
  swept_at    timestamptz NOT NULL DEFAULT 'epoch',
  swept_rows  bigint NOT NULL DEFAULT 0
);`;

const lockTables = (name: string, s: string): string => `
-- Running apps queue behind this, so it waits only briefly each time. A batch reads nest_lock_meta
-- before it grants anything, so once that is locked, none is inside a function that inserts by the
-- former primary key.
PERFORM set_config('lock_timeout', '50', true);
FOR tries_left IN REVERSE 30..0 LOOP
  BEGIN
    LOCK ${s}.nest_lock_meta;
    IF ${has(name, ['nest_lock_holders'])} THEN LOCK ${s}.nest_lock_holders; END IF;
    LOCK ${s}.nest_locks, ${s}.nest_lock_shares;
    EXIT;
  EXCEPTION WHEN lock_not_available THEN
    IF tries_left = 0 THEN RAISE; END IF;
    PERFORM pg_sleep(0.05);
  END;
END LOOP;
PERFORM set_config('lock_timeout', usual_timeout, true);`;

/** New tables take the same steps as those from before generations, which rows.ts explains. */
const keys = (s: string): string => `
ALTER TABLE ${s}.nest_locks
  ADD IF NOT EXISTS generation timestamptz NOT NULL DEFAULT 'infinity',
  ADD IF NOT EXISTS changes integer NOT NULL DEFAULT 0,
  DROP CONSTRAINT IF EXISTS nest_locks_pkey,
  DROP CONSTRAINT IF EXISTS nest_locks_generation_pkey,
  ADD CONSTRAINT nest_locks_generation_pkey PRIMARY KEY (key, generation);
ALTER TABLE ${s}.nest_lock_shares
  ADD IF NOT EXISTS generation timestamptz NOT NULL DEFAULT 'infinity',
  DROP CONSTRAINT IF EXISTS nest_lock_shares_pkey,
  DROP CONSTRAINT IF EXISTS nest_lock_shares_generation_pkey,
  ADD CONSTRAINT nest_lock_shares_generation_pkey PRIMARY KEY (key, generation, owner);
ALTER TABLE ${s}.nest_lock_meta
  DROP CONSTRAINT IF EXISTS nest_lock_meta_pkey,
  ADD CONSTRAINT nest_lock_meta_pkey PRIMARY KEY (version);
DROP FUNCTION IF EXISTS ${s}.nest_lock_row;

-- The live grants of both tables.
CREATE OR REPLACE VIEW ${s}.nest_lock_holders AS
  SELECT key, owner, 'write:1' AS kind, 1::bigint AS weight, token, label, since, expires_at,
    generation
  FROM ${s}.nest_locks WHERE owner IS NOT NULL AND expires_at > clock_timestamp()
  UNION ALL
  SELECT key, owner, kind, weight, token, label, since, expires_at, generation
  FROM ${s}.nest_lock_shares WHERE expires_at > clock_timestamp();`;
