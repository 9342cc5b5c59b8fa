import { setTimeout as sleep } from 'node:timers/promises';
import {
  type LockError,
  LockRepeatedError,
  LockTimeoutError,
  StaleTokenError,
} from '../core/errors.js';
import { quote } from '../core/options/keys.js';
import type { FencedCall } from './fenced-call.js';
import { type Claim, inTurn } from './fenced-hold.js';
import type { IdempotencyRecord } from './idempotency.js';
import type { Session, Statement } from './session.js';
import { type FenceTable, type LockedRow, UNWRITTEN } from './sql/dialect.js';
import { isDeadlock } from './sql/mysql.js';
import { HAS_WRITTEN } from './sql/postgres.js';
import { Transaction } from './transaction.js';

// A hold claims its row before its first statement on a database, and each of its commits checks that
// the row still has its token. So between a holder's first read and its commit, no other has committed.

/** Every claim may wait this long, since a commit locks the row for a moment. */
const PATIENCE_MS = 250;
/** How long a check is repeated on MySQL, where it can't wait. */
const CHECK_WAIT_MS = 500;
const LONGEST_PAUSE_MS = 50;
const EARLIER_HOLDER = 'an earlier holder, whose transaction is still open in the database';

/**
 * Claims outside a transaction, and then sends `next`, in the same message if it can. On a read-only
 * connection the claims stay uncommitted.
 */
export async function claim<R>(
  session: Session,
  claims: readonly Claim[],
  next?: Statement<R>,
): Promise<{ result: R } | undefined> {
  const { claiming } = session.database;
  claiming.set(session, performance.now());
  try {
    return await inTurn(claims, async () => {
      throwIfRefused(claims);
      const missing = claims.filter((one) => !one.isMade);
      if (missing.length === 0) return undefined;
      return blamingIfSlow(missing, commitClaims(session, inKeyOrder(missing), next));
    });
  } finally {
    claiming.delete(session);
  }
}

async function commitClaims<R>(
  session: Session,
  claims: Claim[],
  next: Statement<R> | undefined,
): Promise<{ result: R } | undefined> {
  const { wire, database } = session;
  const deadline = performance.now() + waitOf(claims);
  // One statement decides the usual case. The others need a look at the row.
  let isUsual = claims.every((one) => one.replaced === undefined);
  for (let pauseMs = 1; isUsual; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
    try {
      const sql = (await database.tableFor(session)).claim(claims);
      const sent = await next?.sendAfter?.(sql);
      if (!sent) await wire.query(sql);
      for (const one of claims) one.isCommitted = true;
      return sent;
    } catch (error) {
      const failure = isDeadlock(error) ? 'busy' : wire.dialect.diagnose(error);
      await session.rollBack();
      if (failure === 'read-only') {
        for (const one of claims) one.readOnlyOn = session;
        return undefined;
      }
      if (failure === 'stale') isUsual = false;
      else if (failure === 'no-table' && performance.now() < deadline) database.forgetTable();
      else if (failure !== 'busy' && failure !== 'conflict') throw error;
      else if (performance.now() + pauseMs < deadline && !leavesCrowd(session))
        await sleep(pauseMs);
      else throw await blocked(session, claims, error);
    }
  }
  const transaction = new Transaction(session);
  await wire.query('BEGIN');
  try {
    await pinInTurn(transaction, claims);
    await wire.query('COMMIT');
    transaction.end(true);
  } catch (error) {
    transaction.end(false);
    await session.rollBack();
    throw error;
  }
  return undefined;
}

/** Callers that time out behind a waiting holder should hear of the one that it waits for. */
async function blamingIfSlow<T>(claims: Claim[], claiming: Promise<T>): Promise<T> {
  let isSlow = false;
  const timer = setTimeout(() => {
    isSlow = true;
    for (const { hold } of claims) hold.blame(EARLIER_HOLDER);
  }, PATIENCE_MS);
  try {
    return await claiming;
  } finally {
    clearTimeout(timer);
    if (isSlow) for (const { hold } of claims) hold.blame();
  }
}

/** A stalled process may keep many rows locked. Its successors get half of the pool to wait in. */
function leavesCrowd(session: Session): boolean {
  const { claiming, poolSize } = session.database;
  const isOverdue = (since: number): boolean => performance.now() - since > PATIENCE_MS;
  const overdue = [...claiming.values()].filter(isOverdue).length;
  const mustLeave = isOverdue(claiming.get(session)!) && overdue > Math.max(poolSize / 2, 1);
  return mustLeave && claiming.delete(session);
}

/**
 * Claims inside a transaction, or checks there what is claimed. The rows stay locked, so the next
 * holder waits for its end. A row that another transaction of the hold has locked needs nothing.
 */
export function pin(transaction: Transaction, claims: readonly Claim[]): Promise<void> {
  return inTurn(claims, async () => {
    const own = inKeyOrder(claims.filter((one) => !one.pinnedBy));
    await blamingIfSlow(own, pinInTurn(transaction, own));
    for (const one of claims) if (one.isMade) transaction.join(one);
  });
}

async function pinInTurn(
  transaction: Transaction,
  claims: Claim[],
  isRepeat = false,
): Promise<void> {
  const { session } = transaction;
  const { wire, database } = session;
  throwIfRefused(claims);
  if (claims.length === 0 || transaction.isReadOnly) return;
  const byHash = new Map(claims.map((one) => [one.hash, one]));
  const approveAll = async (rows: LockedRow[]): Promise<void> => {
    await Promise.all(rows.map((row) => approve(byHash.get(row.hash)!, row)));
  };
  try {
    await (
      await database.tableFor(session)
    ).pin(wire, claims, { waitMs: waitOf(claims), pinned: transaction.pins.size }, approveAll);
  } catch (error) {
    const failure = wire.dialect.diagnose(error);
    if (failure === 'read-only') return void (transaction.isReadOnly = true);
    if (failure === 'busy') throw await blocked(session, claims, error);
    if (failure === 'conflict') throw refuseAll(claims, oldSnapshot(claims[0]!, error));
    if (failure !== 'no-table' || isRepeat) throw error;
    database.forgetTable();
    return pinInTurn(transaction, claims, true);
  }
  for (const one of claims) transaction.pin(one);
}

/** Throws unless the claim may have this row. */
async function approve(one: Claim, row: LockedRow): Promise<void> {
  const { hold } = one;
  if (row.token !== one.token && row.token !== 0) {
    // Another holder has claimed since, or has committed while a rollback had this claim undone.
    if (one.isCommitted || (one.replaced ?? row.version) !== row.version) throw hold.overtaken();
    // A higher token is a later holder's, unless tokens have fallen: another store, a clock set back.
    const isAbandoned = Math.abs(row.ageMs) >= hold.settings.leaseMs;
    if (row.token > one.token && !(isAbandoned && (await hold.confirm()))) throw hold.overtaken();
  }
  const { snapshot } = row;
  if (snapshot && snapshot.token !== one.token) {
    // The explicit fence counts no commit when it makes the row.
    const isNewRow = snapshot.token === 0 && row.token !== 0 && row.token !== one.token;
    if (isNewRow || snapshot.missedCommits !== one.commits) throw hold.refuse(oldSnapshot(one));
  }
  if (!one.isCommitted) one.replaced = row.version;
}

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
  // goes for the hold's other transactions too, so while it has some, the write is left for later.
  const mayShare = session.database.table?.refusesChangedRows;
  const shared = claims.filter(
    (one) => mayShare && one.transactions.size > 1 && one.isCommitted && !one.pinnedBy,
  );
  const others = claims.filter((one) => !shared.includes(one));
  return inTurn(others, async () => {
    try {
      throwIfRefused(claims);
      for (const writer of new Set(transaction.writers)) writer.throwIfStopped();
      const own = await uncovered(transaction, others);
      await pinInTurn(
        transaction,
        own.filter((one) => !one.isMade),
      );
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

/** The claims whose rows no other transaction of their hold has locked. A check would wait for it. */
async function uncovered(transaction: Transaction, claims: Claim[]): Promise<Claim[]> {
  const isCovered = (one: Claim): boolean => (one.pinnedBy ?? transaction) !== transaction;
  for (const other of new Set(claims.filter(isCovered).map((one) => one.pinnedBy!))) {
    // The database may have ended it. If its connection is busy, only the lock can vouch for it.
    if (await other.session.ping()) continue;
    const lost = claims.find((one) => one.pinnedBy === other && !one.hold.isHeld);
    if (lost && lost.hold.calls > 0) throw lost.hold.overtaken();
  }
  return claims.filter((one) => !isCovered(one));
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
  const records = await recordsOf(session, writers);
  const checks =
    isNeeded || records.length > 0
      ? table.check({ shared, written, onlyIfWritten, records, isLost })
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
  return result;
}

/** The idempotency records that go with these calls' writes. */
async function recordsOf({ wire }: Session, writers: FencedCall[]): Promise<IdempotencyRecord[]> {
  const calls = new Set(writers.flatMap((writer) => writer.chain()));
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
  const records = await recordsOf(session, call ? [...writers, call] : writers);
  for (const record of records) {
    await session.wire.query((await session.database.tableFor(session)).records.upsert(record));
  }
}

async function runCheck(session: Session, sql: string): Promise<string[]> {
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
export async function rewrite(session: Session, one: Claim): Promise<void> {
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
  session: Session,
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
  { wire }: Session,
  table: FenceTable,
  claims: readonly Claim[],
): Promise<Map<string, number>> {
  const hashes = claims.map(({ hash }) => `'${hash}'`).join(', ');
  const rows = await wire.query(
    `SELECT CONCAT_WS(' ', key_hash, token) FROM ${table.name} WHERE key_hash IN (${hashes})`,
  );
  return new Map(rows.map((row) => row.split(' ')).map(([hash, token]) => [hash!, Number(token)]));
}

async function blocked(session: Session, claims: Claim[], cause: unknown): Promise<LockError> {
  const table = await session.database.tableFor(session);
  const blocker = await table.blocker(session.wire, claims).catch(() => undefined);
  const key = claims[0]!.hold.typedKey;
  const message = `Lock ${quote(key)} was busy: held by ${EARLIER_HOLDER}${blocker ? `: ${quote(blocker)}` : ''}.`;
  return refuseAll(claims, new LockTimeoutError(message, { key, cause }));
}

function oldSnapshot({ hold: { typedKey: key } }: Claim, cause?: unknown): StaleTokenError {
  const message =
    `This transaction's snapshot is older than the last holder of ${quote(key)}, so it would read ` +
    'old values. Repeat the whole transaction, or take the lock before it begins.';
  return new StaleTokenError(message, { key, cause });
}

function refuseAll(claims: Claim[], error: LockError): LockError {
  for (const { hold } of claims) hold.refuse(error);
  return error;
}

function throwIfRefused(claims: readonly Claim[]): void {
  for (const { hold } of claims) if (hold.refusal) throw hold.refusal;
}

/** The database itself has refused the statement, and the connection lives. */
export function isAnswer(error: unknown): boolean {
  const { severity, sqlState, fatal } = error as Record<string, unknown>;
  return severity === 'ERROR' || (Boolean(sqlState) && !fatal);
}

function waitOf(claims: Claim[]): number {
  return Math.max(PATIENCE_MS, Math.min(...claims.map(({ hold }) => hold.settings.waitMs)));
}

/** The order in which every release locks rows, so that two can't deadlock. */
function inKeyOrder(claims: Claim[]): Claim[] {
  return claims.sort((a, b) => (a.hold.key < b.hold.key ? -1 : 1));
}
