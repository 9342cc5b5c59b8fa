import { fenceSchema, POSTGRES_TABLES, TABLE } from '../table.js';
import type {
  Check,
  Dialect,
  Failure,
  FenceRow,
  PinOptions,
  RecordRow,
  RecordTable,
} from './dialect.js';
import { type FenceTable, type LockedRow, RECORDS, UNWRITTEN, type Wire } from './dialect.js';

/** Not `public`, where Prisma and `drizzle-kit push` would drop the table, and Supabase publish it. */
const SCHEMA = 'nest_lock_fencing';

/** A claim is repeated until its deadline. It gives way to a check, which is not. */
const CLAIM_WAIT_MS = 100;
const CHECK_WAIT_MS = 500;
/** The successor may be waiting for this transaction's rows, and be failed for the deadlock. */
const LOST_WAIT_MS = 10;
/** Advisory locks show who has pinned a row. They take shared memory, so only a few rows get one. */
const MAX_MARKED_ROWS = 8;

const FAILURES: Partial<Record<string, Failure>> = {
  '55P03': 'busy',
  '40001': 'conflict',
  '25006': 'read-only',
  '42P01': 'no-table',
  '3F000': 'no-table',
  '42501': 'denied',
  '25001': 'no-transaction-allowed',
  '2D000': 'no-transaction-allowed',
};

/** Fails by casting its reason to a number, so it relies on no constraint that a table may lack. */
const REFUSE = `CAST('stale token for ' || fence.key_hash AS bigint)`;
export const HAS_WRITTEN = 'txid_current_if_assigned() IS NOT NULL';

export const POSTGRES: Dialect = {
  name: 'postgres',

  create: `CREATE SCHEMA IF NOT EXISTS ${SCHEMA};
${fenceSchema('postgres').replace(TABLE, `${SCHEMA}.${TABLE}`)}`,
  grant: `GRANT USAGE ON SCHEMA ${SCHEMA} TO your_role;
GRANT SELECT, INSERT, UPDATE, DELETE ON ${SCHEMA}.${TABLE} TO your_role`,

  async find(wire) {
    const [name, ...others] = await wire.query(POSTGRES_TABLES);
    if (name === undefined) return undefined;
    const [server, role] = await wire.query(`SELECT unnest(ARRAY[
      concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), current_database()),
      quote_literal(current_setting('role'))])`);
    return new PostgresTable(name, `${server} ${name}`, others, role!);
  },

  diagnose(error) {
    const { code, message } = error as { code?: string; message?: string };
    return code === '22P02' && message?.includes('stale token for') ? 'stale' : FAILURES[code!];
  },
};

const NOW_MS = 'CAST(1000 * extract(epoch FROM clock_timestamp()) AS bigint)';

class PostgresRecords implements RecordTable {
  readonly name = `${SCHEMA}.${RECORDS}`;
  readonly create = `CREATE SCHEMA IF NOT EXISTS ${SCHEMA};
CREATE TABLE IF NOT EXISTS ${this.name} (
  key_hash    varchar(64) PRIMARY KEY,
  fingerprint varchar(64) NOT NULL,
  result      text NOT NULL,
  expires_at  bigint NOT NULL
)`;
  readonly grant = POSTGRES.grant.replace(TABLE, RECORDS);
  readonly isExpired = `expires_at <= ${NOW_MS}`;
  readonly exists = `SELECT 1 FROM information_schema.tables
WHERE table_schema = '${SCHEMA}' AND table_name = '${RECORDS}'`;
  isPrepared = false;

  select(hash: string): string {
    return `SELECT concat_ws(' ', fingerprint, result) FROM ${this.name}
WHERE key_hash = '${hash}' AND NOT ${this.isExpired}`;
  }

  upsert({ hash, fingerprint, result, keepMs }: RecordRow, condition = 'true'): string {
    return `INSERT INTO ${this.name} SELECT '${hash}', '${fingerprint}', '${result}', ${NOW_MS} + ${keepMs}
WHERE ${condition} ON CONFLICT (key_hash) DO UPDATE
SET fingerprint = excluded.fingerprint, result = excluded.result, expires_at = excluded.expires_at`;
  }
}

class PostgresTable implements FenceTable {
  readonly refusesChangedRows = true;
  changesRoles = false;
  readonly now = 'now()';
  readonly records = new PostgresRecords();

  /** `role` found the table. The app's transaction may have taken another, for row-level security. */
  constructor(
    readonly name: string,
    readonly identity: string,
    readonly others: readonly string[],
    private readonly role: string,
  ) {}

  /** It need not wait for the disk: if a crash loses it, the check finds another token. */
  claim(rows: readonly FenceRow[]): string {
    const role = this.changesRoles ? `SET LOCAL role = ${this.role}; ` : '';
    return `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = off;
SET LOCAL lock_timeout = ${CLAIM_WAIT_MS}; ${role}${this.upsert(rows, '<=')}; COMMIT`;
  }

  /** Each SELECT costs the server about as much as a write, so the usual check has none. */
  check({ written, shared, onlyIfWritten, records = [], ...known }: Check): string[] {
    const condition = onlyIfWritten ? HAS_WRITTEN : undefined;
    const waitMs = known.isLost ? LOST_WAIT_MS : CHECK_WAIT_MS;
    const isPlain = known.hasOwnSettings && !this.changesRoles;
    const statements = [
      known.mayBeUnwritten && `SELECT '${UNWRITTEN}' WHERE NOT ${HAS_WRITTEN}`,
      isPlain ? `SET LOCAL lock_timeout = ${waitMs}` : `SELECT ${this.enter(waitMs)}`,
      ...records.map((record) => this.records.upsert(record, HAS_WRITTEN)),
      shared.length > 0 &&
        `SELECT CASE WHEN fence.token = held.token THEN 0 ELSE ${REFUSE} END FROM ${this.name} fence
JOIN ${valuesOf(shared)} USING (key_hash) WHERE ${condition ?? 'true'} FOR SHARE OF fence`,
      written.length > 0 && this.upsert(written, '=', condition),
      // Deferred constraints and triggers run at the commit.
      isPlain ? 'SET LOCAL lock_timeout TO DEFAULT' : LEAVE,
    ];
    return [statements.filter(Boolean).join(';\n')];
  }

  async pin(
    wire: Wire,
    rows: readonly FenceRow[],
    { waitMs, pinned }: PinOptions,
    approve: (locked: LockedRow[]) => Promise<void>,
  ): Promise<void> {
    await wire.query(`SAVEPOINT nest_lock; SELECT ${this.enter(waitMs)}`);
    try {
      const locked =
        await wire.query(`INSERT INTO ${this.name} AS fence (key_hash, token, fenced_at)
SELECT key_hash, 0, 'epoch' FROM ${valuesOf(rows)}
ON CONFLICT (key_hash) DO UPDATE SET token = fence.token
RETURNING concat_ws(' ', key_hash, token, extract(epoch FROM fenced_at), extract(epoch FROM clock_timestamp()))`);
      await approve(locked.map(readLockedRow));
      const marked = pinned < MAX_MARKED_ROWS ? rows : [];
      const marks = marksOf(marked).map(
        (mark) => `pg_try_advisory_xact_lock_shared(${mark}, ${process.pid})`,
      );
      await wire.query(
        `${this.upsert(rows)}; SELECT ${marks.join(', ')}; ${LEAVE}; RELEASE nest_lock`,
      );
    } catch (error) {
      await wire.query('ROLLBACK TO nest_lock; RELEASE nest_lock').catch(() => {});
      throw error;
    }
  }

  async blocker(wire: Wire, rows: readonly FenceRow[]): Promise<string | undefined> {
    const [session] =
      await wire.query(`SELECT concat('process ', objid, ', in PostgreSQL session ', pid,
  ' of ' || nullif(application_name, ''), ' from ' || host(client_addr) || ':' || client_port,
  ', open for ' || round(1000 * extract(epoch FROM clock_timestamp() - xact_start)) || ' ms')
FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND granted
  AND pid <> pg_backend_pid() AND objsubid = 2 AND classid::bigint IN (${marksOf(rows).join(', ')})`);
    return session;
  }

  /** Fails unless each row's token is in this relation to the hold's. */
  private upsert(rows: readonly FenceRow[], relation?: '<=' | '=', condition?: string): string {
    const values = `VALUES ${rows.map(({ hash, token }) => `('${hash}', ${token}, now())`).join(', ')}`;
    const token = relation
      ? `CASE WHEN fence.token ${relation} excluded.token THEN excluded.token ELSE ${REFUSE} END`
      : 'excluded.token';
    return `INSERT INTO ${this.name} AS fence (key_hash, token, fenced_at)
${condition ? `SELECT * FROM (${values}) AS held WHERE ${condition}` : values}
ON CONFLICT (key_hash) DO UPDATE SET fenced_at = clock_timestamp(), token = ${token}`;
  }

  /** Puts the transaction's own settings aside, until `LEAVE`. A `lock_timeout` of 0 is none. */
  private enter(waitMs: number): string {
    return `set_config('nest_lock.role', current_setting('role'), true),
set_config('nest_lock.timeout', current_setting('lock_timeout'), true),
set_config('role', ${this.role}, true), set_config('lock_timeout', '${waitMs < 2 ** 31 ? waitMs : 0}', true)`;
  }
}

const LEAVE = `SELECT set_config('role', current_setting('nest_lock.role'), true),
set_config('lock_timeout', current_setting('nest_lock.timeout'), true)`;

function valuesOf(rows: readonly FenceRow[]): string {
  const values = rows.map(({ hash, token }) => `('${hash}', ${token})`).join(', ');
  return `(VALUES ${values}) AS held (key_hash, token)`;
}

/** The first of the two integers that name a row's advisory lock. The second is the process id. */
function marksOf(rows: readonly FenceRow[]): number[] {
  return rows.slice(0, MAX_MARKED_ROWS).map(({ hash }) => parseInt(hash.slice(0, 8), 16) >>> 1);
}

function readLockedRow(text: string): LockedRow {
  const [hash, token, fencedAt, now] = text.split(' ') as [string, string, string, string];
  const ageMs = 1000 * (Number(now) - Number(fencedAt));
  return { hash, token: Number(token), version: `${token} ${fencedAt}`, ageMs };
}
