import type { FenceTransaction } from '../../core/lock.js';
import type { Hold } from '../../core/scope/hold.js';
import { hashOf } from '../table.js';
import { fenceMysql } from './mysql.js';
import { fencePostgres } from './postgres.js';
import { adapt, type RunSql } from './transaction.js';

const FENCES = { postgres: fencePostgres, mysql: fenceMysql };

/** Root holds whose token has been recorded in a transaction. */
const fenced = new WeakSet<Hold>();

export interface ExplicitFence {
  readonly keyPrefix: string;
  /** Exclusive, distinct, and in key order. */
  readonly holds: readonly Hold[];
  /** Resolves `true` if `run` leads to a connection that is fenced automatically, and now has the holds. */
  adopt(run: RunSql): Promise<boolean>;
}

/** `locks.fence(tx)`, for connections that the module can't reach. */
export async function fenceByHand(tx: FenceTransaction, fence: ExplicitFence): Promise<void> {
  const { keyPrefix, holds } = fence;
  if (await fence.adopt(adapt(tx).run)) return;
  const tokens = holds.map(({ key, token }) => ({ key, storeKey: keyPrefix + key, token }));
  const isRepeat = holds.some(({ root }) => fenced.has(root));
  await recordTokens(tx, tokens, isRepeat);
  for (const { root } of holds) fenced.add(root);
}

/**
 * Records each token in its key's row of the fence table, unless the row has a higher one. The rows
 * stay locked until the transaction ends, so holders' transactions run one at a time and in token
 * order. `tokens` is not empty, and is in key order so that two fences cannot deadlock.
 * `isRepeat` says that this holder has fenced before, perhaps in a transaction that is still open.
 */
export async function recordTokens(
  tx: FenceTransaction,
  tokens: readonly { key: string; storeKey: string; token: number }[],
  isRepeat = false,
): Promise<void> {
  const transaction = adapt(tx);
  const rows = tokens.map(({ key, storeKey, token }) => {
    return { key, token, hash: hashOf(storeKey) };
  });
  await FENCES[transaction.dialect](transaction, rows, isRepeat);
}
