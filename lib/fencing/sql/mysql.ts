import { fenceSchema, TABLE } from '../table.js';
import type { Check, Dialect, Failure, FenceRow, PinOptions } from './dialect.js';
import { type FenceTable, type LockedRow, type RecordRow, RECORDS } from './dialect.js';
import type { RecordTable, Wire } from './dialect.js';

const FAILURES: Partial<Record<number, Failure>> = {
  1690: 'stale',
  1205: 'busy',
  3572: 'busy',
  1020: 'conflict',
  // A read-only transaction, a read-only server, and `LOCK TABLES`, which puts ours out of reach.
  1792: 'read-only',
  1290: 'read-only',
  1836: 'read-only',
  1100: 'read-only',
  1146: 'no-table',
  1142: 'denied',
};
const DEADLOCK = 1213;

/** Fails by an overflow, which unlike a constraint fails in every `sql_mode`. */
const REFUSE = '~0 + token + 1';
const NOW = 'UTC_TIMESTAMP()';

/** MySQL and MariaDB. */
export const MYSQL: Dialect = {
  name: 'mysql',

  create: fenceSchema('mysql'),
  grant: `GRANT SELECT, INSERT, UPDATE, DELETE ON ${TABLE} TO your_user`,

  async find(wire) {
    const [schema] = await wire.query(`SELECT table_schema FROM information_schema.tables
WHERE table_schema = DATABASE() AND table_name = '${TABLE}'`);
    if (schema === undefined) return undefined;
    const name = `\`${schema.replaceAll('`', '``')}\`.${TABLE}`;
    // The upper bits of UUID_SHORT are the server's id and the time at which it started.
    const [server] = await wire.query(
      `SELECT CONCAT_WS(' ', @@hostname, @@port, UUID_SHORT() >> 24)`,
    );
    const snapshotIsolation = await wire.query(
      `SHOW VARIABLES WHERE Variable_name = 'innodb_snapshot_isolation' AND Value = 'ON'`,
    );
    return new MysqlTable(name, `${server} ${name}`, snapshotIsolation.length > 0);
  },

  diagnose: (error) => FAILURES[(error as { errno: number }).errno],
};

/** Two first claims can deadlock over a gap between rows. Outside a transaction that undoes nothing. */
export function isDeadlock(error: unknown): boolean {
  return (error as { errno?: number }).errno === DEADLOCK;
}

const NOW_MS = `TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000`;

class MysqlRecords implements RecordTable {
  readonly create: string;
  readonly grant = MYSQL.grant.replace(TABLE, RECORDS);
  readonly isExpired = `expires_at <= ${NOW_MS}`;
  readonly exists = `SELECT 1 FROM information_schema.tables
WHERE table_schema = DATABASE() AND table_name = '${RECORDS}'`;
  isPrepared = false;

  constructor(readonly name: string) {
    this.create = `CREATE TABLE IF NOT EXISTS ${name} (
  key_hash    varchar(64) PRIMARY KEY,
  fingerprint varchar(64) NOT NULL,
  result      mediumtext NOT NULL,
  expires_at  bigint NOT NULL
) ENGINE = InnoDB, CHARACTER SET ascii`;
  }

  select(hash: string): string {
    return `SELECT CONCAT_WS(' ', fingerprint, result) FROM ${this.name}
WHERE key_hash = '${hash}' AND NOT (${this.isExpired})`;
  }

  upsert({ hash, fingerprint, result, keepMs }: RecordRow): string {
    return `INSERT INTO ${this.name} VALUES ('${hash}', '${fingerprint}', '${result}', ${NOW_MS} + ${keepMs})
ON DUPLICATE KEY UPDATE
fingerprint = VALUES(fingerprint), result = VALUES(result), expires_at = VALUES(expires_at)`;
  }
}

class MysqlTable implements FenceTable {
  readonly others = [];
  readonly now = NOW;
  readonly records: RecordTable;

  constructor(
    readonly name: string,
    readonly identity: string,
    readonly refusesChangedRows: boolean,
  ) {
    this.records = new MysqlRecords(name.slice(0, -TABLE.length) + RECORDS);
  }

  claim(rows: readonly FenceRow[]): string {
    return this.upsert(rows, `token = IF(token <= held_token, held_token, ${REFUSE})`);
  }

  check({ written, shared, records = [] }: Check): string[] {
    const share = (row: FenceRow): string =>
      `(SELECT IF(token = ${row.token}, 0, ${REFUSE}) ${this.from(row)} LOCK IN SHARE MODE NOWAIT)`;
    return [
      shared.length > 0 && `SELECT ${shared.map(share).join(', ')}`,
      written.length > 0 &&
        this.upsert(
          written,
          `token = IF(token = held_token, token, ${REFUSE}), fences = fences + 1`,
        ),
      ...records.map((record) => this.records.upsert(record)),
    ].filter((statement) => statement !== false);
  }

  async pin(
    wire: Wire,
    rows: readonly FenceRow[],
    { waitMs }: PinOptions,
    approve: (locked: LockedRow[]) => Promise<void>,
  ): Promise<void> {
    const insert = (tokenOf: (row: FenceRow) => number): string =>
      `INSERT INTO ${this.name} (key_hash, token, fenced_at)
VALUES ${rows.map((row) => `('${row.hash}', ${tokenOf(row)}, ${NOW})`).join(', ')}`;
    // NOWAIT needs a locking read, which for a missing row would lock other keys' gaps too.
    const seconds = Math.min(Math.max(Math.floor(waitMs / 1000), 1), 100_000_000);
    await wire.query(
      `SET @nest_lock_timeout = @@innodb_lock_wait_timeout, innodb_lock_wait_timeout = ${seconds}`,
    );
    try {
      // This leaves a row unchanged, so the snapshot still shows its own version of it.
      await wire.query(`${insert(() => 0)} ON DUPLICATE KEY UPDATE token = token`);
    } finally {
      await wire.query('SET innodb_lock_wait_timeout = @nest_lock_timeout');
    }
    const read = async (mode: string): Promise<ReturnType<typeof readRow>[]> => {
      const selects = rows.map(
        (row) => `(SELECT CONCAT_WS(' ', key_hash, token, fences,
  TIMESTAMPDIFF(SECOND, fenced_at, ${NOW})) ${this.from(row)} ${mode})`,
      );
      return (await wire.query(selects.join(' UNION ALL '))).map(readRow);
    };
    const latest = await read('FOR UPDATE');
    const seen = new Map((await read('')).map((row) => [row.hash, row]));
    await approve(
      latest.map(({ hash, token, fences, ageMs }) => {
        const old = seen.get(hash);
        const snapshot = { token: old?.token ?? 0, missedCommits: fences - (old?.fences ?? 0) };
        return { hash, token, ageMs, version: `${token} ${fences}`, snapshot };
      }),
    );
    await wire.query(`${insert((row) => row.token)}
ON DUPLICATE KEY UPDATE token = VALUES(token), fenced_at = ${NOW}`);
  }

  async blocker(): Promise<undefined> {}

  /** An insert can't be told not to wait, but a subquery that locks the same rows can. */
  private upsert(rows: readonly FenceRow[], update: string): string {
    const held = rows.map(
      (row) => `SELECT '${row.hash}' AS hash, ${row.token} AS held_token FROM DUAL
WHERE (SELECT COUNT(*) ${this.from(row)} FOR UPDATE NOWAIT) >= 0`,
    );
    return `INSERT INTO ${this.name} (key_hash, token, fenced_at)
SELECT hash, held_token, ${NOW} FROM (${held.join(' UNION ALL ')}) AS held
ON DUPLICATE KEY UPDATE ${update}, fenced_at = ${NOW}`;
  }

  /** One row at a time: for a list of keys, the server may scan the table and lock other keys' rows. */
  private from({ hash }: FenceRow): string {
    return `FROM ${this.name} AS fence WHERE key_hash = '${hash}'`;
  }
}

function readRow(text: string): FenceRow & { fences: number; ageMs: number } {
  const [hash, token, fences, seconds] = text.split(' ');
  return {
    hash: hash!,
    token: Number(token),
    fences: Number(fences),
    ageMs: 1000 * Number(seconds),
  };
}
