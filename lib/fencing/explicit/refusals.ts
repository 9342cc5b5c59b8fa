import { LockConfigError, StaleTokenError } from '../../core/errors.js';
import { quote } from '../../core/options/keys.js';
import { type FenceDialect, TABLE } from '../table.js';

/**
 * A row to record. The hash and the numbers are safe to write into SQL; the key never goes there.
 * Times are this process's epoch milliseconds, and reach the database only as ages.
 */
export interface FenceRow {
  key: string;
  hash: string;
  token: number;
  /**
   * A higher token is a later holder's if it was written since this time, a lease before the lock
   * was asked for. An older one shows that tokens have fallen, and is overwritten.
   */
  higherSince: number;
  /**
   * Set once this holder has fenced. A lower token that was written since then has replaced its own,
   * so it is a later holder's too.
   */
  lowerSince?: number;
}

/**
 * The SQL condition that a later holder has written the row of `table`. `ago` must count back from a
 * moment before this call: a pause on the way to the database then makes no row look older.
 */
export function isOvertaken(
  rows: readonly FenceRow[],
  table: string,
  ago: (seconds: string) => string,
): string {
  const since = (time: number): string =>
    `${table}.fenced_at >= ${ago(((Date.now() - time) / 1000).toFixed(3))}`;
  const cases = rows.map(({ hash, token, higherSince, lowerSince }) => {
    const byLower = lowerSince ? ` OR ${table}.token < ${token} AND ${since(lowerSince)}` : '';
    return `WHEN '${hash}' THEN ${table}.token > ${token} AND ${since(higherSince)}${byLower}`;
  });
  return `CASE ${table}.key_hash ${cases.join(' ')} END`;
}

/** Whether the holder has fenced before, perhaps in a transaction that is still open. */
export function isRepeat(rows: readonly FenceRow[]): boolean {
  return rows.some(({ lowerSince }) => lowerSince !== undefined);
}

/** At least one of `rows` is stale. */
export function staleToken(rows: readonly FenceRow[], cause?: unknown): StaleTokenError {
  const { key } = rows[0]!;
  const which = quote(key) + (rows.length > 1 ? ', or of another lock of this call,' : '');
  return new StaleTokenError(
    `A later holder of ${which} has written to the database, so this transaction was refused. ` +
      'Nothing of it is kept. Take the lock again and repeat the work.',
    { key, cause },
  );
}

export function lateFence(cause: unknown): LockConfigError {
  return new LockConfigError(
    'This transaction read a table before fence(tx), so an earlier holder could have changed ' +
      'what it read. Make `await fence(tx)` the first statement of the transaction.',
    { cause },
  );
}

export function ownTransactionOpen(cause: unknown): LockConfigError {
  return new LockConfigError(
    'fence(tx) gave up waiting for another transaction under the same lock. If this one was opened ' +
      'inside a fenced transaction, each waits for the other: pass the outer tx down in its place.',
    { cause },
  );
}

export function noTransaction(cause?: unknown): LockConfigError {
  return new LockConfigError(
    'fence(tx) ran outside a transaction, where it protects nothing. Begin a transaction and ' +
      'pass its own client or manager, not the pool or the global one.',
    { cause },
  );
}

export function noTable(dialect: FenceDialect, cause: unknown): LockConfigError {
  return new LockConfigError(
    `The database has no table ${TABLE}. Run the SQL of fenceSchema('${dialect}') in a migration.`,
    { cause },
  );
}

export function cannotPrepare(cause: unknown): LockConfigError {
  return new LockConfigError(
    "fence(tx) must not run as prepared statements. Give Prisma's adapter useTextProtocol: true, " +
      'and with mysql2 use query(), not execute().',
    { cause },
  );
}

interface DriverError {
  code?: unknown;
  errno?: unknown;
  message?: unknown;
  cause?: unknown;
  /** Sequelize's name for the cause. */
  original?: unknown;
}

/** The database's own code and message, from under whatever an ORM has wrapped around them. */
export function diagnose(error: unknown): { code: string; message: string } {
  const { code, errno, message, original, cause = original }: DriverError = error ?? {};
  if (cause && !code) return diagnose(cause);
  const text = String(message);
  // Prisma has codes of its own, and quotes the database's in its message.
  return { code: /Code: `(\w+)`/.exec(text)?.[1] ?? String(errno ?? code), message: text };
}
