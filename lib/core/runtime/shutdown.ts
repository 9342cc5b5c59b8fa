import { waitForEarlierCalls } from './earlier-calls.js';
import type { Runtime } from './runtime.js';

/** Even when the time is up, last requests get this long, so that rivals need not wait them out. */
const LEAST_GRACE_MS = 50;

/** Winds an app's locking down within one time limit. */
export class Shutdown {
  private readonly controller = new AbortController();
  private timer: NodeJS.Timeout | undefined;
  private deadline = Infinity;
  private finished: Promise<void> | undefined;

  constructor(
    private readonly runtime: Runtime,
    private readonly timeoutMs: number,
  ) {}

  get begun(): AbortSignal {
    return this.controller.signal;
  }

  /** Starts the clock and ends leadership. Other calls go on. */
  begin(): void {
    if (this.begun.aborted) return;
    this.deadline = performance.now() + this.timeoutMs;
    this.timer = setTimeout(() => this.giveUp(), this.timeoutMs);
    this.controller.abort();
  }

  /** Lets the calls made so far finish. New ones are still granted. */
  finishEarlierCalls(): Promise<void> {
    this.begin();
    return waitForEarlierCalls(this.runtime, this.deadline);
  }

  /** For when the server has drained: lets the holders finish, then closes the store. */
  finish(): Promise<void> {
    return (this.finished ??= this.windDown());
  }

  private async windDown(): Promise<void> {
    this.begin();
    this.runtime.queues.closeToNewcomers();
    await this.runtime.activity.idle();
    clearTimeout(this.timer);
    this.giveUp();
    this.runtime.retries.close();
    await this.runtime.store.close(Math.max(this.deadline - performance.now(), LEAST_GRACE_MS));
    await this.runtime.options.guard?.close();
    this.runtime.timers.close();
    this.runtime.expiries.close();
    // On Node 20 every storage that is in use slows each promise in the process.
    if (this.runtime.activity.isIdle) this.runtime.scopes.disable();
  }

  private giveUp(): void {
    this.runtime.queues.closeToAll();
    this.runtime.activity.abandon();
  }
}
