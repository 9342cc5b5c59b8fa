import {
  diagnose,
  type FenceRow,
  lateFence,
  noTable,
  noTransaction,
  ownTransactionOpen,
  staleToken,
} from './refusals.js';
import { TABLE } from '../table.js';
import type { Transaction } from './transaction.js';

const NO_ACTIVE_TRANSACTION = '25P01';
const UNDEFINED_TABLE = '42P01';
const LOCK_NOT_AVAILABLE = '55P03';

/** Objects below this OID are PostgreSQL's own. */
const FIRST_USER_OID = 16384;

/** A fence turns this on for the rest of its transaction, which may then fence again. */
const ALLOW_LATE = 'nest_lock.allow_late_fence';

/**
 * A transaction that is opened inside its holder's fenced one waits for that one's row, and the outer
 * one waits for it. PostgreSQL can't see this deadlock, so a holder's later fences wait only so long.
 * The odd value tells this limit from one that the user has set, which stays.
 */
const OWN_LIMIT = '5001ms';
const LIMIT_WAIT = `SELECT set_config('lock_timeout', '${OWN_LIMIT}', true) WHERE current_setting('lock_timeout') = '0'`;
const LIFT_LIMIT = `SELECT set_config('lock_timeout', '0', true) WHERE current_setting('lock_timeout') = '${OWN_LIMIT}'`;

/**
 * A refusal is a statement that fails, which aborts the transaction whatever the caller does with
 * the error. It fails by casting its reason to a number, so it relies on no constraint that a table
 * made by an ORM might lack.
 */
export async function fencePostgres(
  { run }: Transaction,
  rows: readonly FenceRow[],
  isRepeat: boolean,
): Promise<void> {
  try {
    // The insert takes this table lock anyway. Asking for it fails outside a transaction.
    await run(`LOCK TABLE ${TABLE} IN ROW EXCLUSIVE MODE`);
    if (isRepeat) await run(LIMIT_WAIT);
    await run(upsert(rows));
    if (isRepeat) await run(LIFT_LIMIT);
  } catch (error) {
    const { code, message } = diagnose(error);
    const staleRow = rows.find(({ hash }) => message.includes(`stale token for ${hash}`));
    if (staleRow) throw staleToken([staleRow], error);
    if (/fence after a read of \d/.test(message)) throw lateFence(error);
    if (code === NO_ACTIVE_TRANSACTION) throw noTransaction(error);
    if (code === LOCK_NOT_AVAILABLE && isRepeat) throw ownTransactionOpen(error);
    if (code === UNDEFINED_TABLE) throw noTable('postgres', error);
    throw error;
  }
}

/** A transaction keeps a lock on each table that it has read, so `pg_locks` shows a late fence. */
function upsert(rows: readonly FenceRow[]): string {
  const values = rows.map(({ hash, token }) => `('${hash}', ${token})`).join(', ');
  return `INSERT INTO ${TABLE} AS fence (key_hash, token, fenced_at)
SELECT key_hash, token, now() FROM (VALUES ${values}) AS held (key_hash, token)
WHERE CASE WHEN CAST(nullif(current_setting('${ALLOW_LATE}', true), '') AS boolean) THEN true ELSE (
  SELECT CAST('fence after a read of ' || min(relation) AS bigint) IS NULL FROM pg_locks
  WHERE pid = pg_backend_pid() AND relation >= ${FIRST_USER_OID}
    AND mode IN ('AccessShareLock', 'RowShareLock')
) END
ON CONFLICT (key_hash) DO UPDATE SET fenced_at = now(), token = CASE
  WHEN fence.token <= excluded.token THEN excluded.token
  ELSE CAST('stale token for ' || fence.key_hash AS bigint) END
RETURNING set_config('${ALLOW_LATE}', 'on', true)`;
}
