import {
  cannotPrepare,
  diagnose,
  type FenceRow,
  isOvertaken,
  isRepeat,
  lateFence,
  noTable,
  noTransaction,
  ownTransactionOpen,
  staleToken,
} from './refusals.js';
import { TABLE } from '../table.js';
import type { RunSql, Transaction } from './transaction.js';

const NO_SUCH_TABLE = '1146';
const LOCK_WAIT_TIMEOUT = '1205';
const SEVERAL_ROWS = '1242';
const CANNOT_PREPARE = '1295';
const NO_SUCH_SAVEPOINT = '1305';
const OUT_OF_RANGE = '1690';

/**
 * No two fences have the same text, so a client that keeps what it prepares would use up the server's
 * prepared statements. MySQL refuses to prepare a savepoint. MariaDB, which alone reads this
 * comment, refuses to prepare this.
 */
const UNPREPARABLE = `/*M! EXECUTE IMMEDIATE 'DO 0' */`;

/**
 * A refusal is a statement that fails: by an overflow for a stale token, and by a subquery of two
 * rows for a late fence. Unlike a constraint, these fail in every `sql_mode`.
 */
export async function fenceMysql(tx: Transaction, rows: readonly FenceRow[]): Promise<void> {
  const { run } = tx;
  await requireTransaction(run);
  const values = rows.map(({ hash, token }) => `('${hash}', ${token}, UTC_TIMESTAMP())`).join(', ');
  const upsert = `INSERT INTO ${TABLE} (key_hash, token, fenced_at) VALUES ${values}
ON DUPLICATE KEY UPDATE`;
  try {
    await run('SET @nest_lock_now = UTC_TIMESTAMP(6)');
    const isStale = isOvertaken(rows, TABLE, (age) => `@nest_lock_now - INTERVAL ${age} SECOND`);
    // This locks the rows and leaves them unchanged, so the snapshot still shows its own versions.
    await run(`${upsert} token = IF(${isStale}, ~0 + token, token)`);
    await run(checkSnapshot(rows));
    await run(
      `${upsert} token = VALUES(token), fenced_at = VALUES(fenced_at), fences = fences + 1`,
    );
  } catch (error) {
    await abort(tx);
    const { code } = diagnose(error);
    if (code === OUT_OF_RANGE) throw staleToken(rows, error);
    if (code === SEVERAL_ROWS) throw lateFence(error);
    if (code === LOCK_WAIT_TIMEOUT && isRepeat(rows)) throw ownTransactionOpen(error);
    if (code === NO_SUCH_TABLE) throw noTable('mysql', error);
    throw error;
  }
}

/**
 * A plain read sees the snapshot and a locking read the latest commit, so the sums differ if another
 * holder has committed since the transaction's first read. One holder's transactions have one
 * token, so `fences` tells them apart. MariaDB would turn a long `IN` list into a
 * scan, which locks other keys' rows.
 */
function checkSnapshot(rows: readonly FenceRow[]): string {
  const keys = rows.map(({ hash }) => `key_hash = '${hash}'`).join(' OR ');
  const sum = `SELECT SUM(token + fences) FROM ${TABLE} FORCE INDEX (PRIMARY) WHERE ${keys}`;
  return `SELECT (SELECT 1 UNION ALL SELECT 2 FROM DUAL
WHERE NOT (${sum}) <=> (${sum} FOR UPDATE)) AS fenced`;
}

/** A savepoint outlives its statement only in a transaction. */
async function requireTransaction(run: RunSql): Promise<void> {
  try {
    await run('SAVEPOINT nest_lock_fence');
    const answer = await run('RELEASE SAVEPOINT nest_lock_fence');
    // Prisma answers with a count, and closes what it prepares.
    if (typeof answer === 'object') await run(UNPREPARABLE);
  } catch (error) {
    const { code } = diagnose(error);
    if (code === NO_SUCH_SAVEPOINT) throw noTransaction(error);
    if (code === CANNOT_PREPARE) throw cannotPrepare(error);
    throw error;
  }
}

/**
 * MySQL lets a transaction go on after a failed statement, and commits each statement that follows a
 * rollback. So a read-only transaction takes this one's place, until the caller ends it.
 */
async function abort({ run, savepoints }: Transaction): Promise<void> {
  try {
    await run('ROLLBACK');
    await run('START TRANSACTION READ ONLY');
    for (const name of savepoints) await run(`SAVEPOINT ${name}`);
  } catch {
    // The connection is gone, and its transaction with it. The first error says why.
  }
}
