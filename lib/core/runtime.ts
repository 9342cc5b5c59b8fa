import { AsyncLocalStorage } from 'node:async_hooks';
import { Restorations } from '../hand-over/resume.js';
import { RunWindows } from '../jobs/run-windows.js';
import type { Guard } from './call/call.js';
import type { ScopeContext } from './call/scope.js';
import { Owners } from './lease/owners.js';
import { Retries } from './lease/retries.js';
import type { LockLogger } from './lock.js';
import { KeyQueues } from './queue/key-queues.js';
import { PollBudget } from './queue/poll-budget.js';
import type { LockStore, StoreConnection } from './store.js';
import { Activity } from './support/activity.js';
import { outsideCallers } from './support/async.js';
import { RateLimitedLogger } from './support/rate-limited-logger.js';
import { Scheduler } from './support/scheduler.js';

/** Labels can be made at run time, so the memory of past warnings needs a bound. */
const MAX_WARNINGS = 1000;

export interface RuntimeOptions {
  /** Labels the engine's events. */
  name?: string;
  keyPrefix: string;
  maxWaiters: number;
  commandTimeoutMs: number;
  strict: boolean;
  inTransaction: (() => boolean) | undefined;
  logger: LockLogger;
  guard?: Guard;
}

/** What the parts of one app's engine have in common. Two apps share none of it. */
export class Runtime {
  /** Deadlines of waits, polls and renewals. */
  readonly timers = new Scheduler();
  /** The times at which locks are lost. Whoever is about to rely on a lock runs the due ones first. */
  readonly expiries = new Scheduler();
  /** Leases, live or about to be, and locked functions that still run, even if theirs is lost. */
  readonly activity = new Activity();
  readonly scopes = new AsyncLocalStorage<ScopeContext | undefined>();
  readonly owners = new Owners();
  readonly polls = new PollBudget();
  readonly retries = new Retries(this.timers);
  readonly restorations: Restorations = new Restorations(this);
  readonly queues: KeyQueues = new KeyQueues(this);
  readonly logger: RateLimitedLogger;
  readonly store: StoreConnection;
  readonly runWindows: RunWindows;
  /** Calls that wait, on all keys. */
  waiters = 0;

  private readonly warned = new Set<string>();

  constructor(
    store: LockStore,
    readonly options: RuntimeOptions,
  ) {
    const { keyPrefix, commandTimeoutMs, logger } = options;
    this.logger = new RateLimitedLogger(logger);
    const storeLogger = new RateLimitedLogger(logger);
    this.store = store.connect({
      appId: this.owners.appId,
      keyPrefix,
      commandTimeoutMs,
      logger: {
        warn: (message) => outsideCallers(() => storeLogger.warn(message)),
        error: (message, stack) => outsideCallers(() => storeLogger.error(message, stack)),
      },
      wake: (key) => this.queues.wake(key),
      reconnected: () => {
        this.retries.runAll(); // First, or the app's waiters would wait for its own leftovers.
        this.queues.recheckAll();
        this.runWindows.reinstateAll();
      },
    });
    this.runWindows = new RunWindows(this.store, this.retries);
  }

  get trustMs(): number {
    return this.store.trustMs ?? Infinity;
  }

  /** Runs `fn` under no lock. */
  detached<T>(fn: () => T): T {
    const { guard } = this.options;
    return this.scopes.run(undefined, guard ? () => guard.detached(fn) : fn);
  }

  hasWarned(topic: string): boolean {
    return this.warned.has(topic) || this.warned.size >= MAX_WARNINGS;
  }

  warnOnce(topic: string, message: string): void {
    if (this.hasWarned(topic)) return;
    if (this.logger.tryToWarn(message)) this.warned.add(topic);
  }
}
