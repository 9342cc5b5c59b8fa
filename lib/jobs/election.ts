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

/** Stands for election until the caller stops that, or the app begins to close. */
export function lead(
  parts: CallParts,
  key: string,
  fn: (lock: Lock) => unknown,
  settings: CallSettings,
  closing: AbortSignal,
): Leadership {
  const election = new Election(parts, key, fn, settings);
  const stop = (): void => void election.stop();
  for (const signal of [closing, settings.signal]) {
    if (signal?.aborted) stop();
    else if (signal) void election.finished.then(onAbort(signal, stop));
  }
  return {
    get isLeader() {
      return election.isLeader;
    },
    stop: () => election.stop(),
  };
}

/** Waits for a lock and runs the leader's work under it, again and again, until it is stopped. */
class Election implements Leadership {
  /** Settles when this instance neither leads nor waits any more. */
  readonly finished: Promise<void>;
  private readonly stopped = new AbortController();
  /** Set while the leader's work runs. */
  private leading: { lock: Lock; call: Call } | undefined;
  private pauseMs = FIRST_PAUSE_MS;

  constructor(
    private readonly parts: CallParts,
    private readonly key: string,
    private readonly work: (lock: Lock) => unknown,
    settings: CallSettings,
  ) {
    const { signal } = this.stopped;
    this.finished = detached(parts, () => this.campaign({ ...settings, signal }));
  }

  get isLeader(): boolean {
    return this.leading?.lock.isHeld ?? false;
  }

  async stop(): Promise<void> {
    const call = this.leading?.call;
    this.stopped.abort();
    call?.interrupt();
    // A leader that steps down from within its own work would wait for itself.
    if (!call || !this.parts.scopes.getStore()?.scope.isWithin(call.scope!)) await this.finished;
  }

  private async campaign(settings: CallSettings): Promise<void> {
    const { signal } = this.stopped;
    while (!signal.aborted) {
      try {
        const call = new Call(this.parts, [this.key], settings, 'scoped');
        await runCall(call, (lock) => this.lead(lock, call));
        this.pauseMs = FIRST_PAUSE_MS;
      } catch (error) {
        if (!signal.aborted) this.backOff(error);
      }
      if (!signal.aborted) await this.pause();
    }
  }

  private async lead(lock: Lock, call: Call): Promise<unknown> {
    if (this.stopped.signal.aborted) return undefined;
    const startedAt = performance.now();
    this.leading = { lock, call };
    try {
      return await this.work(lock);
    } finally {
      this.leading = undefined;
      if (performance.now() - startedAt > LONGEST_PAUSE_MS) this.pauseMs = FIRST_PAUSE_MS;
    }
  }

  private backOff(error: unknown): void {
    this.pauseMs = Math.min(this.pauseMs * 2, LONGEST_PAUSE_MS);
    const { message, stack } = error instanceof Error ? error : new Error(quote(error));
    const next = `Standing again in ${this.pauseMs} ms.`;
    this.parts.logger.error(`Leading ${quote(this.key)} failed. ${next} ${message}`, stack);
  }

  private pause(): Promise<void> {
    return new Promise((resolve) => {
      const finish = (): void => {
        clearTimeout(timer);
        stopListening();
        resolve();
      };
      const timer = setTimeout(finish, this.pauseMs);
      const stopListening = onAbort(this.stopped.signal, finish);
    });
  }
}
