import { setTimeout as sleep } from 'node:timers/promises';
import { type LockError, LockTimeoutError, StaleTokenError } from '../core/errors.js';
import { quote } from '../core/options/keys.js';
import type { Connection } from './fenced-call.js';
import { type Claim, inTurn } from './fenced-hold.js';
import type { LockedRow } from './sql/dialect.js';
import { isDeadlock } from './sql/mysql.js';
import { type Statement, Transaction } from './transaction.js';

// A hold claims its row before its first statement on a database, and each of its commits checks that
// the row still has its token. So between a holder's first read and its commit, no other has committed.

/** Every claim may wait this long, since a commit locks the row for a moment. */
const PATIENCE_MS = 250;
export const LONGEST_PAUSE_MS = 50;
const EARLIER_HOLDER = 'an earlier holder, whose transaction is still open in the database';

/**
 * Claims outside a transaction, and then sends `next`, in the same message if it can. On a read-only
 * connection the claims stay uncommitted.
 */
export async function claim<R>(
  session: Connection,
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
  session: Connection,
  claims: Claim[],
  next: Statement<R> | undefined,
): Promise<{ result: R } | undefined> {
  const { wire, database } = session;
  const deadline = performance.now() + waitOf(claims);
  let hasChangedRole = false;
  // One statement decides the usual case. The others need a look at the row.
  let isUsual = claims.every((one) => one.replaced === undefined);
  for (let pauseMs = 1; isUsual; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
    try {
      const sql = (await database.tableFor(session)).claim(claims);
      const sent = await next?.sendAfter?.(sql);
      if (!sent) await wire.query(sql);
      for (const one of claims) one.isCommitted = true;
      session.hasOwnSettings = true;
      return sent;
    } catch (error) {
      const failure = isDeadlock(error) ? 'busy' : wire.dialect.diagnose(error);
      await session.rollBack();
      if (failure === 'read-only') {
        for (const one of claims) one.readOnlyOn = session;
        return undefined;
      }
      const { table } = database;
      if (failure === 'stale') isUsual = false;
      else if (failure === 'denied' && table && !hasChangedRole)
        table.changesRoles = hasChangedRole = true;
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
function leavesCrowd(session: Connection): boolean {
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

export async function pinInTurn(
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

async function blocked(session: Connection, claims: Claim[], cause: unknown): Promise<LockError> {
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

export function throwIfRefused(claims: readonly Claim[]): void {
  for (const { hold } of claims) if (hold.refusal) throw hold.refusal;
}

function waitOf(claims: Claim[]): number {
  return Math.max(PATIENCE_MS, Math.min(...claims.map(({ hold }) => hold.settings.waitMs)));
}

/** The order in which every release locks rows, so that two can't deadlock. */
export function inKeyOrder(claims: Claim[]): Claim[] {
  return claims.sort((a, b) => (a.hold.key < b.hold.key ? -1 : 1));
}
