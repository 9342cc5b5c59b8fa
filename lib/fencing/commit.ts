import { setTimeout as sleep } from 'node:timers/promises';
import { type LockError, LockRepeatedError } from '../core/errors.js';
import { inKeyOrder, LONGEST_PAUSE_MS, pinInTurn, throwIfRefused } from './claim.js';
import type { Connection, FencedCall, IdempotencyRecord } from './fenced-call.js';
import { type Claim, inTurn } from './fenced-hold.js';
import { type FenceTable, isAnswer, UNWRITTEN } from './sql/dialect.js';
import { HAS_WRITTEN } from './sql/postgres.js';
import type { Statement, Transaction } from './transaction.js';

/** How long a check is repeated on MySQL, where it can't wait. */
const CHECK_WAIT_MS = 500;

/**
 * Checks the transaction's claims and sends `statement`, which commits it. If that fails, the
 * transaction has been rolled back. `isCall`: it has only run a query that might have written.
 */
export function commit<R>(
  transaction: Transaction,
  statement: Statement<R>,
  isCall = false,
): Promise<R> {
  const { session } = transaction;
  const claims = inKeyOrder(transaction.claims);
  // The check writes the row, so that a snapshot from before this commit shows as too old. But that
  // goes for the hold's other transactions too, so while it has some, the write is left for later:
  // until its release at most.
  const mayShare = session.database.table?.refusesChangedRows;
  const canWait = (one: Claim): boolean => one.isCommitted && !one.pinnedBy && !one.hold.isOver;
  const shared = claims.filter((one) => mayShare && one.transactions.size > 1 && canWait(one));
  const others = claims.filter((one) => !shared.includes(one));
  return inTurn(others, async () => {
    try {
      throwIfRefused(claims);
      for (const writer of transaction.writers) writer.throwIfStopped();
      const own = await pinUncovered(transaction, others);
      const check = { written: own, shared, onlyIfWritten: isCall };
      return await checkAndCommit(transaction, check, statement);
    } catch (error) {
      transaction.end(false);
      await session.rollBack();
      const failure = session.wire.dialect.diagnose(error);
      if (failure !== 'stale' && failure !== 'busy' && failure !== 'conflict') throw error;
      throw (await blame(session, claims, error, failure !== 'conflict')) ?? error;
    }
  });
}

/**
 * Gives the claims whose rows no other transaction of their hold has locked, since a check would wait
 * for it, and makes those of them that are not made yet.
 */
async function pinUncovered(transaction: Transaction, claims: Claim[]): Promise<Claim[]> {
  const isCovered = (one: Claim): boolean => (one.pinnedBy ?? transaction) !== transaction;
  for (const other of new Set(claims.filter(isCovered).map((one) => one.pinnedBy!))) {
    // The database may have ended it. If its connection is busy, only the lock can vouch for it.
    if (await other.ping()) continue;
    const lost = claims.find((one) => one.pinnedBy === other && !one.hold.isHeld);
    if (lost && lost.hold.calls > 0) throw lost.hold.overtaken();
  }
  const own = claims.filter((one) => !isCovered(one));
  const missing = own.filter((one) => !one.isMade);
  await pinInTurn(transaction, missing);
  return own;
}

async function checkAndCommit<R>(
  transaction: Transaction,
  { written, shared, onlyIfWritten }: { written: Claim[]; shared: Claim[]; onlyIfWritten: boolean },
  statement: Statement<R>,
): Promise<R> {
  const { session, writers } = transaction;
  const { wire } = session;
  const table = await session.database.tableFor(session);
  const isNeeded = written.length + shared.length > 0 && !transaction.isReadOnly;
  const isLost = [...written, ...shared].some((one) => !one.pinnedBy && !one.hold.isHeld);
  const { hasOwnSettings } = session;
  const records = await recordsOf(session, writers);
  const mayBeUnwritten = records.length > 0 || (writers.length > 0 && !transaction.hasWritten);
  const checks =
    isNeeded || records.length > 0
      ? table.check({
          shared,
          written,
          onlyIfWritten,
          records,
          isLost,
          mayBeUnwritten,
          hasOwnSettings,
        })
      : [];

  let rows: string[] = [];
  let result: R;
  let isSent = false;
  try {
    if (statement.sendAfter && checks.length === 1) {
      isSent = true;
      ({ rows, result } = await statement.sendAfter(checks[0]!));
    } else {
      for (const check of checks) rows = await runCheck(session, check);
      isSent = true;
      result = await statement.send();
    }
  } catch (error) {
    // Without an answer from the database, the commit may have happened.
    if (isSent && !isAnswer(error)) for (const writer of writers) writer.markStored();
    if (wire.dialect.diagnose(error) !== 'read-only') throw error;
    // A setting has made the transaction read-only. On PostgreSQL the check has aborted it.
    if ((await wire.status()) === 'failed') {
      if (writers.length > 0 && !onlyIfWritten) throw error;
      await wire.query('ROLLBACK; BEGIN');
      rows = [UNWRITTEN];
    }
    result = await statement.send();
  }
  if (!rows.includes(UNWRITTEN)) {
    for (const writer of writers) writer.markStored();
    for (const record of records)
      Object.assign(record, { isDue: false, storedIn: session.database });
    for (const one of transaction.claims) one.owesWrite ||= writers.length > 0;
    for (const one of written) one.owesWrite = false;
  }
  for (const one of written) one.commits++;
  for (const call of transaction.calls) call.checks++;
  transaction.end(true);
  // The hold has ended during this commit, and so could not know what it owes.
  for (const one of shared) {
    if (one.hold.isOver && one.owesWrite && !one.pinnedBy) await rewrite(session, one);
  }
  return result;
}

/** The idempotency records that go with these calls' writes. */
async function recordsOf(
  { wire }: Connection,
  writers: FencedCall[],
): Promise<IdempotencyRecord[]> {
  const calls = new Set(writers);
  const records = [...calls].flatMap(({ record }) => (record?.isDue ? record : []));
  if (new Set(records.map(({ hash }) => hash)).size < records.length) {
    throw new LockRepeatedError('Two calls in one transaction had the same idempotency key.');
  }
  // The check stores a record only with a write, and this connection would not show whether it has.
  if (records.length === 0 || !wire.dropsRows || wire.dialect.name !== 'postgres') return records;
  return (await wire.query(`SELECT 1 WHERE ${HAS_WRITTEN}`)).length > 0 ? records : [];
}

/** Before a statement of `call` that may commit by itself. */
export async function storeRecords(transaction: Transaction, call?: FencedCall): Promise<void> {
  const { session, writers } = transaction;
  const records = await recordsOf(session, call ? [...writers, ...call.chain()] : writers);
  for (const record of records) {
    await session.wire.query((await session.database.tableFor(session)).records.upsert(record));
  }
}

async function runCheck(session: Connection, sql: string): Promise<string[]> {
  const { wire } = session;
  const deadline = performance.now() + CHECK_WAIT_MS;
  for (let pauseMs = 1; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
    try {
      return await wire.query(sql);
    } catch (error) {
      const mayPass = wire.dialect.diagnose(error) === 'busy' && performance.now() < deadline;
      if (!mayPass || (await wire.status()) !== 'open') throw error;
      await sleep(pauseMs);
    }
  }
}

/** Outside a transaction: writes the row for a commit that has not. It fails if a later holder has. */
export async function rewrite(session: Connection, one: Claim): Promise<void> {
  const table = await session.database.tableFor(session);
  one.owesWrite = false;
  try {
    if (!one.isCommitted) await session.wire.query(table.claim([one]));
    await session.wire.query(table.check({ written: [one], shared: [], onlyIfWritten: false })[0]!);
    one.commits++;
  } catch {
    await session.rollBack();
  }
}

/** Refuses the holds that a failed check was about. A conflict may also be the app's own. */
async function blame(
  session: Connection,
  claims: Claim[],
  cause: unknown,
  isCertain: boolean,
): Promise<LockError | undefined> {
  const table = await session.database.tableFor(session);
  const tokens = await readTokens(session, table, claims).catch(() => new Map<string, number>());
  const suspects = [
    claims.filter((one) => one.isCommitted && (tokens.get(one.hash) ?? one.token) !== one.token),
    // The later holder has not committed its claim yet.
    isCertain ? claims.filter((one) => !one.hold.isHeld) : [],
    isCertain ? claims : [],
  ].find((some) => some.length > 0);
  return suspects?.map((one) => one.hold.overtaken(cause))[0];
}

export async function readTokens(
  { wire }: Connection,
  table: FenceTable,
  claims: readonly Claim[],
): Promise<Map<string, number>> {
  const hashes = claims.map(({ hash }) => `'${hash}'`).join(', ');
  const rows = await wire.query(
    `SELECT CONCAT_WS(' ', key_hash, token) FROM ${table.name} WHERE key_hash IN (${hashes})`,
  );
  return new Map(rows.map((row) => row.split(' ')).map(([hash, token]) => [hash!, Number(token)]));
}
