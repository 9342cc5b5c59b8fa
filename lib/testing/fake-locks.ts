import { LockService } from '../nest/lock.service.js';
import { createLockEngine, SILENT } from '../setup/lock-engine.js';
import type { DistributedLockOptions } from '../setup/module-options.js';
import { MemoryLockStore } from '../stores/memory/memory-lock.store.js';

/**
 * A `LockService` for unit tests, which needs no module and no server. It is the real engine on a
 * `MemoryLockStore`, so it excludes, re-enters and fails as the app's will. It needs no closing.
 */
export function fakeLocks(options: Omit<DistributedLockOptions, 'redis'> = {}): LockService {
  const store = options.store ?? new MemoryLockStore();
  return new LockService(createLockEngine({ ...options, store }, SILENT, 'fakeLocks'));
}
