import { EXCLUSIVE } from './share.js';
import type { Terms } from './terms.js';

// Within its turn, an app passes a lock among its own callers without asking the store.
const TURN_PASSES = 64;
const TURN_MS = 50;

export function turnMs({ leaseMs }: Terms): number {
  return Math.min(TURN_MS, leaseMs / 10);
}

/** Whether a lease taken on `from` is just what a caller with the terms `to` asked for. */
export function canPass(from: Terms, to: Terms): boolean {
  const exclusive = from.share === EXCLUSIVE && to.share === EXCLUSIVE;
  return exclusive && from.renew && to.renew && from.leaseMs === to.leaseMs;
}

/**
 * Tokens to set aside for a turn: four for each waiter, which may well call again. No more, since
 * tokens outlast a loss of data only while their counter stays behind the store's clock.
 */
export function tokensForTurn(waiters: number): number {
  return Math.min(4 * waiters, TURN_PASSES);
}
