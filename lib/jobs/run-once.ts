import { channel } from 'node:diagnostics_channel';
import { Call, type CallParts } from '../core/call/call.js';
import { runCall } from '../core/call/run-call.js';
import { LockConfigError, LockError, LockTimeoutError } from '../core/errors.js';
import type { LockEvent } from '../core/events.js';
import type { Owners } from '../core/lease/owners.js';
import type { Lock, LockHolder } from '../core/lock.js';
import type { JobOptions, LockOptions } from '../core/options/call-options.js';
import {
  CALLER_OPTIONS,
  type CallSettings,
  DURATIONS,
  forJobs,
  LEASE_OPTIONS,
  resolveCallSettings,
} from '../core/options/call-settings.js';
import { quote } from '../core/options/keys.js';
import { badSetting, readInteger, refuseUnknown } from '../core/options/values.js';
import { POLL_MS } from '../core/queue/poll-budget.js';
import { type Claim, type StoreConnection, StoreError } from '../core/store.js';
import { asStoreError, callStore, mayPass, unavailable } from '../core/support/failures.js';
import { type RunWindows, WINDOW_PREFIX } from './run-windows.js';

/** A run is tried again through an outage for half its window, and for this long at most. */
const MAX_RETRY_MS = 3000;

export interface RunOnceOptions extends JobOptions, Pick<LockOptions, 'onLost'> {
  /** Calls within this long of a run's start are skipped. Keep it below the schedule's period. */
  windowMs: number;
}

/**
 * - `ran`: the job is about to start here. What it then returns or throws goes to its caller.
 * - `already-ran`: a run began within the window, usually on another instance.
 * - `still-running`: the key is held, by a run that has outlasted its window.
 * - `unavailable`: the store was down, or the app was closing.
 */
export const TICK_OUTCOMES = ['ran', 'already-ran', 'still-running', 'unavailable'] as const;

/** What became of one call of a run-once job, on this instance. */
export interface TickEvent extends Pick<LockEvent, 'connection' | 'key' | 'template' | 'label'> {
  outcome: (typeof TICK_OUTCOMES)[number];
  /** With `still-running`, if the store can name it. */
  holder?: LockHolder;
  /** With `unavailable`. */
  error?: unknown;
}

/** Not one of `LOCK_CHANNELS`, whose subscribers count on getting a `LockEvent`. */
export const TICK_CHANNEL = 'nestjs-distributed-lock:tick';

const ticks = channel(TICK_CHANNEL);

export interface RunOnceParts {
  readonly callParts: CallParts;
  readonly store: Pick<StoreConnection, 'acquire' | 'inspect'>;
  readonly owners: Owners;
  readonly runWindows: RunWindows;
}

type Tick = Pick<TickEvent, 'outcome' | 'holder' | 'error'>;

/** A job never waits, and is renewed unless it says otherwise, so that runs can't overlap. */
export function runOnceSettings(
  options: RunOnceOptions,
  defaults?: CallSettings,
): { settings: CallSettings; windowMs: number } {
  refuseUnknown('options', options, ['windowMs', ...LEASE_OPTIONS, 'onLost', ...CALLER_OPTIONS]);
  const { windowMs: given, ...rest } = options;
  const windowMs = readInteger('windowMs', given, DURATIONS.leaseMs);
  if (windowMs === undefined) throw badSetting('windowMs', 'given', given);
  const settings = resolveCallSettings(rest, forJobs(defaults));
  return { settings: { ...settings, waitMs: 0, reentrant: false }, windowMs };
}

/**
 * Runs `fn` unless a run is going on or began within the window. The key's lock keeps runs from
 * overlapping. A second grant, which is never renewed or released, marks the window as used.
 */
export async function runOnce<T>(
  parts: RunOnceParts,
  key: string,
  fn: (lock: Lock) => T | PromiseLike<T>,
  { settings, windowMs }: { settings: CallSettings; windowMs: number },
): Promise<T | undefined> {
  const { callParts } = parts;
  const marker = parts.owners.newClaim({ ...settings, leaseMs: windowMs });
  // A later try could outlast the window of another instance's run, and repeat that run.
  const retryUntil = performance.now() + Math.min(windowMs / 2, MAX_RETRY_MS);
  let progress = 'none' as 'none' | 'marking' | 'started';
  const report = (tick: Tick): undefined => {
    publish(callParts, key, settings, tick);
    return undefined;
  };
  const work = async (lock: Lock): Promise<T | undefined> => {
    progress = 'marking';
    if (!(await markWindow(parts, key, marker))) return report({ outcome: 'already-ran' });
    lock.assertHeld();
    progress = 'started';
    report({ outcome: 'ran' });
    return fn(lock);
  };
  for (;;) {
    try {
      return await runCall(new Call(callParts, [key], settings, 'scoped'), work);
    } catch (error) {
      const isSkip = error instanceof LockError && !(error instanceof LockConfigError);
      if (progress === 'started' || !isSkip || settings.signal?.aborted) throw error;
      // If this call may have marked the window, whoever has the key now is about to skip.
      const isBusy = error instanceof LockTimeoutError;
      if (isBusy && progress === 'none') {
        const tick = await explainBusy(parts, key, windowMs);
        // The error's message names the holder and its age.
        if (tick.outcome === 'still-running') {
          callParts.logger.warn(
            `Skipped a run of ${quote(key)}: an earlier one has not ended. ${error.message}`,
          );
        }
        return report(tick);
      }
      if ((isBusy || mayPass(error)) && performance.now() + POLL_MS < retryUntil) {
        await callParts.timers.sleep(POLL_MS);
        if (performance.now() < retryUntil) continue;
      }
      callParts.logger.error(`Skipped a run of ${quote(key)}. ${error.message}`);
      return report({ outcome: 'unavailable', error });
    }
  }
}

/** Whether the key's holder is this tick's run on another instance, or is left from an earlier tick. */
async function explainBusy({ store }: RunOnceParts, key: string, windowMs: number): Promise<Tick> {
  // All that is known without an answer is that the key is held, and that must not go unreported.
  if (!store.inspect) return { outcome: 'still-running' };
  try {
    const [lock, window] = await Promise.all([
      store.inspect(key),
      store.inspect(WINDOW_PREFIX + key),
    ]);
    if (window || !lock) return { outcome: 'already-ran' };
    const [holder] = lock.holders;
    // A new holder has yet to mark its window. Half of one leaves room for clocks that differ.
    const isNew = Date.now() - (holder?.since ?? 0) < windowMs / 2;
    return isNew ? { outcome: 'already-ran' } : { outcome: 'still-running', holder };
  } catch {
    return { outcome: 'still-running' };
  }
}

function publish({ name }: CallParts, key: string, settings: CallSettings, tick: Tick): void {
  const event: TickEvent = { key, template: settings.template, label: settings.label, ...tick };
  if (name) event.connection = name;
  ticks.publish(event);
}

/** Whether the window is this call's. It also is if an earlier try marked it and lost the reply. */
async function markWindow(
  { store, runWindows }: RunOnceParts,
  key: string,
  marker: Claim,
): Promise<boolean> {
  const request = {
    key: WINDOW_PREFIX + key,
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
