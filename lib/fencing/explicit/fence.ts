import type { Hold } from '../../core/call/call.js';
import type { FenceTransaction } from '../../core/lock.js';
import { hashOf } from '../table.js';
import { fenceMongodb, isMongoSession } from './mongodb.js';
import { fenceMysql } from './mysql.js';
import { fencePostgres } from './postgres.js';
import type { FenceRow } from './refusals.js';
import { adapt, requireAnswers, type RunSql } from './transaction.js';

const FENCES = { postgres: fencePostgres, mysql: fenceMysql };

/** MySQL keeps a row's time in whole seconds. */
const ROUNDING_MS = 1000;

/** For each root hold that has fenced, when it first did, in epoch milliseconds. */
const firstFences = new WeakMap<Hold, number>();

export interface ExplicitFence {
  readonly keyPrefix: string;
  /** Exclusive, distinct, and in key order. */
  readonly holds: readonly Hold[];
  /** On a memory store, a test's `tx` may be a stub that runs nothing. */
  readonly allowsStubs?: boolean;
  /** Resolves `true` if `run` leads to a connection that is fenced automatically, and now has the holds. */
  adopt(run: RunSql): Promise<boolean>;
}

/**
 * `locks.fence(tx)`, for connections that the module can't reach. It records each hold's token in its
 * key's row, unless a later holder has been there. The rows stay locked until the transaction ends,
 * so holders' transactions run one at a time.
 */
export async function fenceByHand(tx: FenceTransaction, fence: ExplicitFence): Promise<void> {
  const holds = withoutEnclosingJobs(fence.holds);
  const rows = holds.map((hold) => rowOf(hold, fence.keyPrefix));
  const now = Date.now();
  if (isMongoSession(tx)) {
    await fenceMongodb(tx, rows);
  } else {
    const transaction = adapt(tx);
    if (await fence.adopt(transaction.run)) return;
    const checked =
      fence.allowsStubs && transaction.isStub ? transaction : requireAnswers(transaction);
    await FENCES[transaction.dialect](checked, rows);
  }
  for (const { root } of holds) if (!firstFences.has(root)) firstFences.set(root, now);
}

/**
 * Under a lock that a job has taken, that lock protects the data. Fencing the job's key as well
 * would make all of the job's transactions take turns.
 */
function withoutEnclosingJobs(holds: readonly Hold[]): Hold[] {
  const isInnermost = ({ call }: Hold): boolean =>
    holds.every((other) => other.call.startedAt <= call.startedAt);
  return holds.filter((hold) => !hold.call.settings.isJob || isInnermost(hold));
}

function rowOf({ key, token, root }: Hold, keyPrefix: string): FenceRow {
  const { startedAt, settings } = root.call;
  // One clock stands still while the machine is suspended, and the other can be set back.
  const askedAt = startedAt + Math.min(performance.timeOrigin, Date.now() - performance.now());
  const firstFence = firstFences.get(root);
  return {
    key,
    token,
    hash: hashOf(keyPrefix + key),
    higherSince: askedAt - settings.leaseMs - ROUNDING_MS,
    lowerSince: firstFence && firstFence + ROUNDING_MS,
  };
}
