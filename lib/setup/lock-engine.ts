import type { LockLogger } from '../core/lock.js';
import { Locker } from '../core/locker.js';
import type { LockStore } from '../core/store.js';
import { Fencing } from '../fencing/fencing.js';
import { HandOver } from '../hand-over/hand-over.js';
import { Resumer } from '../hand-over/resume.js';
import { Inspector } from '../inspection/inspector.js';
import type { RunOnceParts } from '../jobs/run-once.js';
import { RunWindows } from '../jobs/run-windows.js';
import { MemoryLockStore } from '../stores/memory/memory-lock.store.js';
import { RedisLockStore } from '../stores/redis/redis-lock.store.js';
import type { DistributedLockOptions } from './module-options.js';
import { type LockSettings, resolveSettings } from './settings.js';

export const SILENT: LockLogger = { warn(): void {}, error(): void {} };

export interface LockEngine {
  readonly settings: LockSettings;
  readonly store: LockStore;
  readonly locker: Locker;
  readonly fencing: Fencing;
  readonly inspector: Inspector;
  readonly resumer: Resumer;
  readonly jobParts: RunOnceParts;
}

/** Builds the store and the engine. No connection opens before their first use. */
export function createLockEngine(
  options: DistributedLockOptions,
  defaultLogger: LockLogger,
  receiver = 'DistributedLockModule',
): LockEngine {
  const settings = resolveSettings(options, receiver);
  const store = settings.store ?? new RedisLockStore({ ...settings, redis: settings.redis! });
  const fakeStore = receiver === 'fakeLocks' ? store : undefined;
  return engineOn(store, settings, settings.logger ?? defaultLogger, fakeStore);
}

/** Joins the core to its features. */
export function engineOn(
  store: LockStore,
  settings: LockSettings,
  logger: LockLogger,
  fakeStore?: object,
): LockEngine {
  const allowsStubs = store instanceof MemoryLockStore;
  const fencing = new Fencing({ ...settings, logger, allowsStubs, fakeStore });
  const locker: Locker = new Locker(store, {
    ...settings,
    logger,
    guard: fencing,
    beginHandOver: (call, options) => HandOver.begin(handOverParts, call, options),
    onReconnect: () => runWindows.reinstateAll(),
    onClose: () => runWindows.close(),
  });
  const { store: connection, queues, timers, activity, owners, retries, callParts } = locker;
  const { keyPrefix, commandTimeoutMs } = settings;
  const runWindows = new RunWindows(connection, retries);
  const handOverParts = {
    keyPrefix,
    commandTimeoutMs,
    store: connection,
    queues,
    timers,
    activity,
    owners,
    retries,
  };
  return {
    settings,
    store,
    locker,
    fencing,
    inspector: new Inspector(connection, queues, runWindows, locker.defaults.idType),
    resumer: new Resumer(handOverParts),
    jobParts: { callParts, store: connection, owners, runWindows },
  };
}
