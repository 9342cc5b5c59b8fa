import { LockConfigError, LockError, LockTimeoutError } from '../errors.js';
import type { Lock } from '../lock.js';
import type { CallSettings } from '../options/call-settings.js';
import { quote, RESERVED } from '../options/keys.js';
import type { Runtime } from '../runtime/runtime.js';
import { asStoreError, callStore, mayPass } from '../runtime/store-calls.js';
import { Call } from '../scope/call.js';
import { runCall } from '../scope/run-call.js';
import { type Claim, StoreError } from '../store.js';
import { POLL_MS } from '../waiting/poll-budget.js';
import { unavailable } from '../waiting/wait-errors.js';

/** A run is tried again through an outage for half its window, and for this long at most. */
const MAX_RETRY_MS = 3000;

/**
 * Runs `fn` unless a run is going on or began within the window. The key's lock keeps runs from
 * overlapping. A second grant, which is never renewed or released, marks the window as used.
 */
export async function runOnce<T>(
  runtime: Runtime,
  key: string,
  fn: (lock: Lock) => T | PromiseLike<T>,
  { settings, windowMs }: { settings: CallSettings; windowMs: number },
): Promise<T | undefined> {
  const marker = runtime.owners.newClaim({ ...settings, leaseMs: windowMs });
  // A later try could outlast the window of another instance's run, and repeat that run.
  const retryUntil = performance.now() + Math.min(windowMs / 2, MAX_RETRY_MS);
  let progress = 'none' as 'none' | 'marking' | 'started';
  const work = async (lock: Lock): Promise<T | undefined> => {
    progress = 'marking';
    if (!(await markWindow(runtime, key, marker))) return undefined;
    lock.assertHeld();
    progress = 'started';
    return fn(lock);
  };
  for (;;) {
    try {
      return await runCall(new Call(runtime, [key], settings, 'scoped'), work);
    } catch (error) {
      const isSkip = error instanceof LockError && !(error instanceof LockConfigError);
      if (progress === 'started' || !isSkip || settings.signal?.aborted) throw error;
      // If this call may have marked the window, whoever has the key now is about to skip.
      const isBusy = error instanceof LockTimeoutError;
      if (isBusy && progress === 'none') return undefined;
      if ((isBusy || mayPass(error)) && performance.now() + POLL_MS < retryUntil) {
        await runtime.timers.sleep(POLL_MS);
        if (performance.now() < retryUntil) continue;
      }
      runtime.logger.warn(`Skipped a run of ${quote(key)}. ${error.message}`);
      return undefined;
    }
  }
}

/** Whether the window is this call's. It also is if an earlier try marked it and lost the reply. */
async function markWindow(
  { store, runWindows }: Runtime,
  key: string,
  marker: Claim,
): Promise<boolean> {
  const request = {
    key: `${RESERVED}once:${key}`,
    claims: [marker],
    spareTokens: 0,
    waiting: 0,
    pollMs: POLL_MS,
  };
  const markedAt = performance.now();
  const outcome = await callStore(() => store.acquire(request)).catch(asStoreError);
  if (outcome instanceof StoreError) throw unavailable(key, outcome);
  const holder = outcome.refusal?.holder;
  if (outcome.granted === 0 && holder?.owner !== marker.owner) return false;
  runWindows.add(request.key, { marker, token: holder?.token ?? outcome.token, markedAt });
  return true;
}
