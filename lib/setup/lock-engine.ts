import type { LockLogger } from '../core/lock.js';
import { Locker } from '../core/locker.js';
import type { LockStore } from '../core/store.js';
import { Fencing } from '../fencing/fencing.js';
import { MemoryLockStore } from '../stores/memory/memory-lock.store.js';
import { RedisLockStore } from '../stores/redis/redis-lock.store.js';
import type { DistributedLockOptions } from './module-options.js';
import { type LockSettings, resolveSettings } from './settings.js';

export interface LockEngine {
  readonly settings: LockSettings;
  readonly store: LockStore;
  readonly locker: Locker;
  readonly fencing: Fencing;
}

/** Builds the store and the locker. No connection opens before their first use. */
export function createLockEngine(
  options: DistributedLockOptions,
  defaultLogger: LockLogger,
  receiver = 'DistributedLockModule',
): LockEngine {
  const settings = resolveSettings(options, receiver);
  const store = settings.store ?? new RedisLockStore({ ...settings, redis: settings.redis! });
  const logger = settings.logger ?? defaultLogger;
  const fencing = new Fencing({
    ...settings,
    logger,
    allowsStubs: store instanceof MemoryLockStore,
    fakeStore: receiver === 'fakeLocks' ? store : undefined,
  });
  const locker = new Locker(store, { ...settings, logger, guard: fencing });
  return { settings, store, locker, fencing };
}
