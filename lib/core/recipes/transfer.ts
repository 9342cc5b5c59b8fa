import type { Runtime } from '../runtime/runtime.js';
import { asStoreError, callStore, unsupported } from '../runtime/store-calls.js';
import type { Claim, StoreError } from '../store.js';

export const REPEAT_AFTER_MS = 100;

export function checkCanTransfer({ store }: Runtime): void {
  if (!store.transfer) throw unsupported('hand-over', 'transfer');
}

/**
 * The new token, `null` if `from` does not hold the key, or the last failure. The store recognises
 * a repeat, so a failed request is sent again for as long as `mayRetry` says.
 */
export async function transfer(
  { store, timers }: Runtime,
  key: string,
  from: string,
  to: Claim,
  mayRetry: () => boolean,
): Promise<number | null | StoreError> {
  for (;;) {
    const answer = await callStore(() => store.transfer!(key, from, to)).catch(asStoreError);
    if (answer === null || typeof answer === 'number' || answer.permanent) return answer;
    if (mayRetry()) await timers.sleep(REPEAT_AFTER_MS);
    if (!mayRetry()) return answer;
  }
}

/** Releases a grant that has no lease in this app, and repeats that if it fails. */
export function releaseGrant(
  { queues }: Runtime,
  key: string,
  owner: string,
  leaseMs: number,
): Promise<boolean> {
  return queues.queueFor(key).leases.release(owner, performance.now() + leaseMs, Boolean);
}
