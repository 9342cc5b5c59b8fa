// The entry `nestjs-distributed-lock/core`. Nothing that it loads imports Nest.
export { createLocks, type Locks } from '../setup/create-locks.js';
export type { DistributedLockOptions } from '../setup/module-options.js';
export { type LockConfigSource, lockOptionsFromConfig } from '../setup/options-from-config.js';
export { MemoryLockStore } from '../stores/memory/memory-lock.store.js';
export type { RedisConnection } from '../stores/redis/connection/connection-settings.js';
export type { RedisCredentials } from '../stores/redis/connection/credentials.js';

export {
  LockConfigError,
  LockError,
  type LockErrorCode,
  LockKeyError,
  LockLostError,
  LockNotHeldError,
  LockRepeatedError,
  LockTimeoutError,
  LockUnavailableError,
  StaleTokenError,
} from './errors.js';
export { LOCK_CHANNELS, type LockEvent, TICK_CHANNEL, type TickEvent } from './events.js';
export { fenceSchema } from '../fencing/table.js';
export type { WithLockOptions } from '../fencing/idempotency.js';
export type { LockMethods } from '../setup/lock-methods.js';
export type {
  FenceTransaction,
  HandOverOptions,
  Leadership,
  Lock,
  LockHolder,
  LockInfo,
  LockLogger,
} from './lock.js';
export type {
  LeadOptions,
  LockDefaults,
  LockOptions,
  ResumeOptions,
  RunOnceOptions,
} from './options/call-options.js';
export { lockKey } from './options/keys.js';
export type { LockMode } from './options/lock-mode.js';
export { type IdType, userAssetKey, type UserId } from './options/user-asset-key.js';
export {
  type AcquireOutcome,
  type AcquireRequest,
  type Claim,
  type LockStore,
  type Refusal,
  type StoreConnection,
  type StoreContext,
  StoreError,
  type StoreErrorDetails,
} from './store.js';
