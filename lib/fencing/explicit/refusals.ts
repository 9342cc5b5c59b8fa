import { LockConfigError, StaleTokenError } from '../../core/errors.js';
import { quote } from '../../core/options/keys.js';
import { type FenceDialect, TABLE } from '../table.js';

/** A row to record. The hash and the token are safe to write into SQL; the key never goes there. */
export interface FenceRow {
  key: string;
  hash: string;
  token: number;
}

/** At least one of `rows` is stale. */
export function staleToken(rows: readonly FenceRow[], cause: unknown): StaleTokenError {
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

export function noTransaction(cause: unknown): LockConfigError {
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
    "MySQL cannot run fence(tx) as prepared statements. Give Prisma's adapter useTextProtocol: true, " +
      'and with mysql2 use query(), not execute().',
    { cause },
  );
}

interface DriverError {
  code?: unknown;
  errno?: unknown;
  message?: unknown;
  cause?: unknown;
}

/** The database's own code and message, from under whatever an ORM has wrapped around them. */
export function diagnose(error: unknown): { code: string; message: string } {
  const { code, errno, message, cause }: DriverError = error ?? {};
  if (cause && !code) return diagnose(cause);
  const text = String(message);
  // Prisma has codes of its own, and quotes the database's in its message.
  return { code: /Code: `(\w+)`/.exec(text)?.[1] ?? String(errno ?? code), message: text };
}
