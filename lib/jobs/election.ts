import { Call, type CallParts, detached } from '../core/call/call.js';
import { runCall } from '../core/call/run-call.js';
import type { Lock } from '../core/lock.js';
import type { JobOptions } from '../core/options/call-options.js';
import {
  CALLER_OPTIONS,
  type CallSettings,
  forJobs,
  LEASE_OPTIONS,
  resolveCallSettings,
} from '../core/options/call-settings.js';
import { quote } from '../core/options/keys.js';
import { refuseUnknown } from '../core/options/values.js';
import { onAbort } from '../core/support/async.js';

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 30_000;

/** One instance's candidacy in a leader election. */
export interface Leadership {
  readonly isLeader: boolean;
  /** Withdraws, aborts a running term's signal, and resolves when that term has ended. */
  stop(): Promise<void>;
}

/** `signal` stops the candidacy. `renew` and `maxHoldMs` do not come from the module's defaults. */
export interface LeadOptions extends JobOptions {}

/** A leader waits and leads for as long as it takes, whatever suits the app's short calls. */
export function leadSettings(options: LeadOptions = {}, defaults: CallSettings): CallSettings {
  refuseUnknown('options', options, [...LEASE_OPTIONS, ...CALLER_OPTIONS]);
  return resolveCallSettings(options, { ...forJobs(defaults), waitMs: Infinity, onLost: 'throw' });
}

/**
 * Waits for the lock and runs `work` under it, again and again, until the caller stops that or the
 * app begins to close.
 */
export function lead(
  parts: CallParts,
  key: string,
  work: (lock: Lock) => unknown,
  settings: CallSettings,
  closing: AbortSignal,
): Leadership {
  const stopped = new AbortController();
  const { signal } = stopped;
  /** Set while the leader's work runs. */
  let leading: { lock: Lock; call: Call } | undefined;
  let pauseMs = FIRST_PAUSE_MS;

  async function campaign(): Promise<void> {
    while (!signal.aborted) {
      try {
        const call = new Call(parts, [key], { ...settings, signal }, 'scoped');
        await runCall(call, (lock) => serveTerm(lock, call));
        pauseMs = FIRST_PAUSE_MS;
      } catch (error) {
        if (!signal.aborted) backOff(error);
      }
      if (!signal.aborted) await pause(pauseMs, signal);
    }
  }

  async function serveTerm(lock: Lock, call: Call): Promise<unknown> {
    if (signal.aborted) return undefined;
    const startedAt = performance.now();
    leading = { lock, call };
    try {
      return await work(lock);
    } finally {
      leading = undefined;
      if (performance.now() - startedAt > LONGEST_PAUSE_MS) pauseMs = FIRST_PAUSE_MS;
    }
  }

  function backOff(error: unknown): void {
    pauseMs = Math.min(pauseMs * 2, LONGEST_PAUSE_MS);
    const { message, stack } = error instanceof Error ? error : new Error(quote(error));
    const next = `Standing again in ${pauseMs} ms.`;
    parts.logger.error(`Leading ${quote(key)} failed. ${next} ${message}`, stack);
  }

  async function stop(): Promise<void> {
    const call = leading?.call;
    stopped.abort();
    call?.interrupt();
    // A leader that steps down from within its own work would wait for itself.
    if (!call || !parts.scopes.getStore()?.scope.isWithin(call.scope!)) await finished;
  }

  const finished = detached(parts, campaign);
  for (const given of [closing, settings.signal]) {
    if (given?.aborted) void stop();
    else if (given) void finished.then(onAbort(given, () => void stop()));
  }
  return {
    get isLeader() {
      return leading?.lock.isHeld ?? false;
    },
    stop,
  };
}

function pause(ms: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const finish = (): void => {
      clearTimeout(timer);
      stopListening();
      resolve();
    };
    const timer = setTimeout(finish, ms);
    const stopListening = onAbort(signal, finish);
  });
}
