import type { FenceDialect } from '../table.js';

/** `failed`: PostgreSQL refuses every statement until the transaction or savepoint is rolled back. */
export type Status = 'idle' | 'open' | 'failed';

/** One connection, below the wrapping. */
export interface Wire {
  readonly dialect: Dialect;
  /** Whether a transaction is open, once every statement sent so far has been answered. */
  status(): Status | Promise<Status>;
  /** The first column of each row, as text. With `dropsRows`, only of a single statement. */
  query(sql: string): Promise<string[]>;
  readonly dropsRows?: boolean;
}

/** A hold's row. The hash and the token are safe to write into SQL; the key never goes there. */
export interface FenceRow {
  readonly hash: string;
  readonly token: number;
}

/** A row as its latest commit left it. A missing row has token 0. */
export interface LockedRow extends FenceRow {
  /** Changes with every commit under the lock. */
  readonly version: string;
  readonly ageMs: number;
  /** On MySQL: the row as the transaction's snapshot has it, and the commits that this lacks. */
  readonly snapshot?: { readonly token: number; readonly missedCommits: number };
}

/** What the database's refusal of one of the fence's statements means. */
export type Failure =
  /** The row has another token. */
  | 'stale'
  /** Another transaction has the row locked. */
  | 'busy'
  /** The row has changed since the transaction's snapshot. */
  | 'conflict'
  | 'read-only'
  | 'no-table'
  | 'denied'
  | 'no-transaction-allowed';

export interface Check {
  /** Rows to check and write, and rows to check under a shared lock. Both are in key order. */
  readonly written: readonly FenceRow[];
  readonly shared: readonly FenceRow[];
  /** Check only if the transaction has written, where the database can tell. */
  readonly onlyIfWritten: boolean;
  /** It has run a statement that can write, and none that is known to have. */
  readonly mayBeUnwritten?: boolean;
  /** Nothing has changed the connection's role or other settings since it made a claim. */
  readonly hasOwnSettings?: boolean;
  /** The lock is known to be lost, so whoever has a row locked is probably a later holder. */
  readonly isLost?: boolean;
  /** To store with the transaction's writes. */
  readonly records?: readonly RecordRow[];
}

export interface PinOptions {
  readonly waitMs: number;
  /** How many rows the transaction has pinned already. */
  readonly pinned: number;
}

/** An idempotency record. Its texts are safe to write into SQL. */
export interface RecordRow {
  readonly hash: string;
  readonly fingerprint: string;
  readonly result: string;
  readonly keepMs: number;
}

export const RECORDS = 'nest_lock_requests';

/** The SQL that makes a table, and the SQL that gives a role what it needs of it. */
export interface TableSetUp {
  readonly create: string;
  readonly grant: string;
}

/** The table of idempotency records, which is made only for apps that use them. */
export interface RecordTable extends TableSetUp {
  readonly name: string;
  /** Gives a row if the table is there. */
  readonly exists: string;
  /** It is known to be there. */
  isPrepared: boolean;
  /** The condition for a row that is past its time. */
  readonly isExpired: string;
  /** Gives the fingerprint and the result, with a space between them. */
  select(hash: string): string;
  upsert(record: RecordRow): string;
}

/** A row that a check returns if its transaction has written nothing. */
export const UNWRITTEN = 'nest-lock: unwritten';

/** The fence table of one database. Its statements refuse by failing, and are never prepared. */
export interface FenceTable {
  /** Qualified and quoted. */
  readonly name: string;
  /** The same for two pools that lead to this table on one running server. */
  readonly identity: string;
  readonly records: RecordTable;
  /** The time on the database's clock, as `fenced_at` has it. */
  readonly now: string;
  /** Other fence tables in the database, which are not used. */
  readonly others: readonly string[];
  /** A transaction can fail if a row that it locks was written after its snapshot. */
  readonly refusesChangedRows: boolean;
  /** Set once a connection has had a role that may not use the table. */
  changesRoles?: boolean;
  /** Outside a transaction: stores the tokens unless a row has a higher one. It hardly waits. */
  claim(rows: readonly FenceRow[]): string;
  /** In a transaction: fails unless the rows have these tokens, and locks them. It hardly waits. */
  check(check: Check): string[];
  /**
   * In a transaction: locks the rows, and stores the tokens if `approve` resolves. If anything
   * fails, the transaction can go on.
   */
  pin(
    wire: Wire,
    rows: readonly FenceRow[],
    options: PinOptions,
    approve: (locked: LockedRow[]) => Promise<void>,
  ): Promise<void>;
  /** Describes the database session that has pinned one of the rows, if that can be found. */
  blocker(wire: Wire, rows: readonly FenceRow[]): Promise<string | undefined>;
}

export interface Dialect extends TableSetUp {
  readonly name: FenceDialect;

  find(wire: Wire): Promise<FenceTable | undefined>;
  diagnose(error: unknown): Failure | undefined;
}

/** The database itself has refused the statement, and the connection lives. */
export function isAnswer(error: unknown): boolean {
  const { severity, sqlState, fatal } = error as Record<string, unknown>;
  return severity === 'ERROR' || (Boolean(sqlState) && !fatal);
}
