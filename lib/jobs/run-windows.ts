import type { Retries } from '../core/lease/retries.js';
import { RESERVED } from '../core/options/keys.js';
import type { Claim, StoreConnection } from '../core/store.js';
import { outsideCallers } from '../core/support/async.js';
import { asStoreError } from '../core/support/failures.js';

/** In the store, a job's window has this before the job's key. */
export const WINDOW_PREFIX = `${RESERVED}once:`;

/** This often, the app asks whether some of its windows have been cleared. They take turns. */
const CHECK_MS = 3000;
const CHECKS_AT_ONCE = 100;

/** The grant that marks a run's window as used. It is never prolonged, and its app never ends it. */
interface RunWindow {
  readonly marker: Claim;
  readonly token: number;
  readonly markedAt: number;
  /** When the store last had it, if that was after it was marked. */
  confirmedAt?: number;
}

/**
 * The windows that this app has marked, by their key in the store, kept in case the store forgets
 * them. Such a store also forgets that an operator cleared one, so the app must find that out first.
 */
export class RunWindows {
  private readonly windows = new Map<string, RunWindow>();
  private sweepAtSize = 64;
  private isChecking = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly store: StoreConnection,
    private readonly retries: Retries,
  ) {}

  add(key: string, window: RunWindow): void {
    if (!this.store.reinstate) return;
    this.windows.set(key, window);
    if (this.windows.size >= this.sweepAtSize) this.dropEnded();
    this.checkLater();
  }

  forget(key: string): void {
    this.windows.delete(key);
  }

  close(): void {
    clearTimeout(this.timer);
    this.windows.clear();
  }

  reinstateAll(): void {
    this.dropEnded();
    for (const [key, window] of this.windows) {
      const send = (): Promise<boolean> => this.reinstate(key, window);
      const retry = { send, until: window.markedAt + window.marker.leaseMs };
      send().catch((cause: unknown) => this.retries.add(retry, asStoreError(cause)));
    }
  }

  private async reinstate(key: string, window: RunWindow): Promise<boolean> {
    const { marker, token, markedAt } = window;
    const now = performance.now();
    const leaseMs = Math.ceil(markedAt + marker.leaseMs - now);
    if (leaseMs <= 0 || this.windows.get(key) !== window) return false;
    const unconfirmedMs = now - (window.confirmedAt ?? markedAt);
    const isBack = await this.store.reinstate!(key, { ...marker, leaseMs, token, unconfirmedMs });
    if (isBack) window.confirmedAt = performance.now();
    return isBack;
  }

  /** Not on the engine's scheduler: a window must not keep the process alive. */
  private checkLater(): void {
    if (this.isChecking || this.windows.size === 0) return;
    this.isChecking = true;
    this.timer = outsideCallers(() => setTimeout(() => void this.checkSome(), CHECK_MS).unref());
  }

  private async checkSome(): Promise<void> {
    this.dropEnded();
    const checks: Promise<void>[] = [];
    const count = Math.min(this.windows.size, CHECKS_AT_ONCE);
    for (const [key, window] of this.windows) {
      this.windows.delete(key);
      this.windows.set(key, window); // To the back.
      if (checks.push(this.forgetIfCleared(key, window)) === count) break;
    }
    const results = await Promise.allSettled(checks);
    this.isChecking = false;
    // After a failure, a window gets another turn, unless the store is closed or refuses for good.
    const isOver = results.some((each) => 'reason' in each && asStoreError(each.reason).permanent);
    if (!isOver) this.checkLater();
  }

  /** As for a lock: one that is gone and can't be put back was removed on purpose. */
  private async forgetIfCleared(key: string, window: RunWindow): Promise<void> {
    if (await this.store.renew(key, window.marker.owner, 1)) return;
    if (await this.reinstate(key, window)) return;
    if (this.windows.get(key) === window) this.forget(key);
  }

  private dropEnded(): void {
    const now = performance.now();
    for (const [key, { marker, markedAt }] of this.windows) {
      if (markedAt + marker.leaseMs <= now) this.windows.delete(key);
    }
    this.sweepAtSize = 2 * this.windows.size + 64;
  }
}
