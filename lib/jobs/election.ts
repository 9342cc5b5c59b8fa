import { Call } from '../core/call/call.js';
import { runCall } from '../core/call/run-call.js';
import type { Leadership, Lock } from '../core/lock.js';
import type { CallSettings } from '../core/options/call-settings.js';
import { quote } from '../core/options/keys.js';
import type { Runtime } from '../core/runtime.js';
import { onAbort } from '../core/support/async.js';

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 30_000;

/** Waits for a lock and runs the leader's work under it, again and again, until it is stopped. */
export class Election implements Leadership {
  /** Settles when this instance neither leads nor waits any more. */
  readonly finished: Promise<void>;
  private readonly stopped = new AbortController();
  /** Set while the leader's work runs. */
  private leading: { lock: Lock; call: Call } | undefined;
  private pauseMs = FIRST_PAUSE_MS;

  constructor(
    private readonly runtime: Runtime,
    private readonly key: string,
    private readonly work: (lock: Lock) => unknown,
    settings: CallSettings,
  ) {
    const { signal } = this.stopped;
    this.finished = runtime.detached(() => this.campaign({ ...settings, signal }));
  }

  get isLeader(): boolean {
    return this.leading?.lock.isHeld ?? false;
  }

  async stop(): Promise<void> {
    const call = this.leading?.call;
    this.stopped.abort();
    call?.interrupt();
    // A leader that steps down from within its own work would wait for itself.
    if (!call || !this.runtime.scopes.getStore()?.scope.isWithin(call.scope!)) await this.finished;
  }

  private async campaign(settings: CallSettings): Promise<void> {
    const { signal } = this.stopped;
    while (!signal.aborted) {
      try {
        const call = new Call(this.runtime, [this.key], settings, 'scoped');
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
    this.runtime.logger.error(`Leading ${quote(this.key)} failed. ${next} ${message}`, stack);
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
