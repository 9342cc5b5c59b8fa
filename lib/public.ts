// What the main entry and `/core` both export.
export type { DistributedLockOptions } from './setup/module-options.js';
export { type LockConfigSource, lockOptionsFromConfig } from './setup/options-from-config.js';
export { MemoryLockStore } from './stores/memory/memory-lock.store.js';
export type { RedisConnection } from './stores/redis/connection/connection-settings.js';
export type { RedisCredentials } from './stores/redis/connection/credentials.js';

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
} from './core/errors.js';
export { LOCK_CHANNELS, type LockEvent } from './core/events.js';
export type { ResumeOptions } from './hand-over/resume.js';
export type { Leadership, LeadOptions } from './jobs/election.js';
export { type RunOnceOptions, TICK_CHANNEL, type TickEvent } from './jobs/run-once.js';
export { fenceSchema } from './fencing/table.js';
export type { WithLockOptions } from './fencing/idempotency.js';
export type { LockMethods } from './setup/lock-methods.js';
export type {
  FenceTransaction,
  HandOverOptions,
  Lock,
  LockHolder,
  LockInfo,
  LockLogger,
} from './core/lock.js';
export type { LockDefaults, LockOptions } from './core/options/call-options.js';
export { lockKey } from './core/options/keys.js';
export type { LockMode } from './core/options/lock-mode.js';
export { type IdType, userAssetKey, type UserId } from './core/options/user-asset-key.js';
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
} from './core/store.js';
