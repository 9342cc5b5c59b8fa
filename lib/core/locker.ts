import { AsyncLocalStorage } from 'node:async_hooks';
import type { CallParts } from './call/call.js';
import { LockError, LockUnavailableError } from './errors.js';
import { Owners } from './lease/owners.js';
import { Retries } from './lease/retries.js';
import type { LockLogger } from './lock.js';
import type { LockDefaults } from './options/call-options.js';
import { type CallSettings, defaultCallSettings } from './options/call-settings.js';
import { KeyQueues } from './queue/key-queues.js';
import { Shutdown } from './shutdown.js';
import type { LockStore, StoreConnection, StoreContext } from './store.js';
import { Activity } from './support/activity.js';
import { outsideCallers } from './support/async.js';
import { asStoreError } from './support/failures.js';
import { RateLimitedLogger } from './support/rate-limited-logger.js';
import { Scheduler } from './support/scheduler.js';

export interface LockerOptions extends Pick<
  CallParts,
  'strict' | 'inTransaction' | 'guard' | 'beginHandOver'
> {
  readonly name?: string;
  readonly defaults?: LockDefaults;
  readonly keyPrefix: string;
  readonly maxWaiters: number;
  readonly commandTimeoutMs: number;
  readonly shutdownTimeoutMs: number;
  readonly logger: LockLogger;
  /** The store may have forgotten anything. For features that keep grants without a lease. */
  onReconnect(): void;
  /** The store is about to close. */
  onClose(): void;
}

/** Builds, connects and closes the parts of one app's engine. Two apps share none of them. */
export class Locker {
  /** Deadlines of waits, polls and renewals. */
  readonly timers = new Scheduler();
  /** The times at which locks are lost. Whoever is about to rely on a lock runs the due ones first. */
  private readonly expiries = new Scheduler();
  /** Leases, live or about to be, and locked functions that still run, even if theirs is lost. */
  readonly activity = new Activity();
  readonly owners = new Owners();
  readonly retries = new Retries(this.timers);
  readonly defaults: CallSettings;
  readonly store: StoreConnection;
  readonly queues: KeyQueues;
  readonly callParts: CallParts;
  readonly shutdown: Shutdown;

  constructor(
    lockStore: LockStore,
    private readonly options: LockerOptions,
  ) {
    const { timers, expiries, activity, owners, retries } = this;
    const { name, strict, inTransaction, guard, beginHandOver, commandTimeoutMs } = options;
    this.defaults = defaultCallSettings(options.defaults);
    this.store = lockStore.connect(this.storeContext());
    const logger = new RateLimitedLogger(options.logger);
    const shared = { store: this.store, timers, expiries, activity, logger, waiting: { count: 0 } };
    this.queues = new KeyQueues(
      { ...shared, owners, retries, commandTimeoutMs },
      options.maxWaiters,
    );
    this.callParts = {
      ...shared,
      name,
      strict,
      inTransaction,
      guard,
      beginHandOver,
      queues: this.queues,
      scopes: new AsyncLocalStorage(),
      framePrefix: `lockHolder_${owners.appId.slice(0, 8)}_`,
    };
    this.shutdown = new Shutdown(this.queues, activity, options.shutdownTimeoutMs, (graceMs) =>
      this.closeParts(graceMs),
    );
  }

  /** The store's check at start-up. If it fails, the engine is closed. */
  async connect(): Promise<void> {
    try {
      await outsideCallers(() => this.store.check?.());
    } catch (cause) {
      await this.close();
      if (cause instanceof LockError) throw cause;
      const { message } = asStoreError(cause);
      throw new LockUnavailableError(`Locks are unavailable. ${message}`, { cause });
    }
  }

  close(): Promise<void> {
    return this.shutdown.finish();
  }

  private storeContext(): StoreContext {
    const { options } = this;
    const logger = new RateLimitedLogger(options.logger);
    return {
      appId: this.owners.appId,
      keyPrefix: options.keyPrefix,
      commandTimeoutMs: options.commandTimeoutMs,
      logger: {
        warn: (message) => outsideCallers(() => logger.warn(message)),
        error: (message, stack) => outsideCallers(() => logger.error(message, stack)),
      },
      warnOnce: (topic, message) => outsideCallers(() => logger.warnOnce(topic, message)),
      wake: (key) => this.queues.wake(key),
      reconnected: () => {
        this.retries.runAll(); // First, or the app's waiters would wait for its own leftovers.
        this.queues.recheckAll();
        options.onReconnect();
      },
    };
  }

  private async closeParts(graceMs: number): Promise<void> {
    this.retries.close();
    this.options.onClose();
    await this.store.close(graceMs);
    await this.options.guard.close();
    this.timers.close();
    this.expiries.close();
    // On Node 20 every storage that is in use slows each promise in the process.
    if (this.activity.isIdle) this.callParts.scopes.disable();
  }
}
