import { POSTGRES_TABLES } from '../table.js';
import {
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
import type { Transaction } from './transaction.js';

const NO_ACTIVE_TRANSACTION = '25P01';
const LOCK_NOT_AVAILABLE = '55P03';
/** The fence's own codes, in a class that PostgreSQL does not use. */
const LATE_FENCE = 'NL001';
const NO_TABLE = 'NL002';

/** Objects below this OID are PostgreSQL's own. */
const FIRST_USER_OID = 16384;

/** A fence turns this on for the rest of its transaction, which may then fence again. */
const ALLOW_LATE = 'nest_lock.allow_late_fence';

/**
 * A transaction that is opened inside its holder's fenced one waits for that one's row, and the outer
 * one waits for it. PostgreSQL can't see this deadlock, so a holder's later fences wait only so long,
 * unless the user has set a limit.
 */
const REPEAT_WAIT = '5s';

/** A refusal is a statement that fails, which aborts the transaction whatever the caller does next. */
export async function fencePostgres(
  { run }: Transaction,
  rows: readonly FenceRow[],
): Promise<void> {
  try {
    // This lock holds up nobody, and asking for it fails outside a transaction.
    await run('LOCK TABLE pg_catalog.pg_namespace IN ACCESS SHARE MODE');
    await run(fenceBlock(rows));
  } catch (error) {
    const { code, message } = diagnose(error);
    const staleRow = rows.find(({ hash }) => message.includes(`stale token for ${hash}`));
    if (staleRow) throw staleToken([staleRow], error);
    if (code === LATE_FENCE) throw lateFence(error);
    if (code === NO_ACTIVE_TRANSACTION) throw noTransaction(error);
    if (code === LOCK_NOT_AVAILABLE && isRepeat(rows)) throw ownTransactionOpen(error);
    if (code === NO_TABLE) throw noTable('postgres', error);
    throw error;
  }
}

/**
 * Some libraries return no rows, so the server finds the table and decides. A transaction keeps a
 * lock on each table that it has read, so `pg_locks` shows a late fence. That check comes first,
 * since a policy or a trigger on the fence table may read tables too. A stale row fails by casting
 * its reason to a number.
 */
function fenceBlock(rows: readonly FenceRow[]): string {
  const values = rows.map(({ hash, token }) => `('${hash}', ${token}, clock_timestamp())`);
  const isStale = isOvertaken(rows, 'fence', (age) => `now() - INTERVAL '${age} seconds'`);
  return `DO $fence$
DECLARE
  fences text := (${POSTGRES_TABLES} LIMIT 1);
  users_limit text := current_setting('lock_timeout');
BEGIN
  IF fences IS NULL THEN RAISE 'no fence table' USING ERRCODE = '${NO_TABLE}'; END IF;
  IF CAST(nullif(current_setting('${ALLOW_LATE}', true), '') AS boolean) IS NOT TRUE THEN
    PERFORM FROM pg_catalog.pg_locks WHERE pid = pg_backend_pid()
      AND relation >= ${FIRST_USER_OID} AND mode IN ('AccessShareLock', 'RowShareLock');
    IF FOUND THEN RAISE 'fence after a read' USING ERRCODE = '${LATE_FENCE}'; END IF;
  END IF;
  IF ${isRepeat(rows)} AND users_limit = '0' THEN SET LOCAL lock_timeout = '${REPEAT_WAIT}'; END IF;
  EXECUTE 'INSERT INTO ' || fences || $upsert$ AS fence (key_hash, token, fenced_at)
    VALUES ${values.join(', ')}
    ON CONFLICT (key_hash) DO UPDATE SET fenced_at = clock_timestamp(), token = CASE
      WHEN ${isStale} THEN CAST('stale token for ' || fence.key_hash AS bigint)
      ELSE excluded.token END$upsert$;
  PERFORM set_config('lock_timeout', users_limit, true), set_config('${ALLOW_LATE}', 'on', true);
END $fence$`;
}
