export { DistributedLockModule } from './nest/distributed-lock.module.js';
export { InjectLocks } from './nest/lock-connections.js';
export { getLockServiceToken } from './nest/lock-connections.js';
export { attachLocks } from './nest/decorators/attach-locks.js';
export { fromRequest } from './nest/keys/key-sources.js';
export { LockParam } from './nest/keys/signature.js';
export { LockInterceptor } from './nest/transport/lock.interceptor.js';
export { LockService } from './nest/lock.service.js';
export type { LockDecorator, LockDecoratorOptions } from './nest/decorators/locked-method.js';
export { RunOnce } from './nest/decorators/lock.decorators.js';
export { type LockKeySource, WithLock } from './nest/decorators/lock.decorators.js';
export { UserAssetLock } from './nest/user-asset-lock.service.js';
export { type UserIdSource, WithUserAssetLock } from './nest/decorators/lock.decorators.js';

export type {
  DistributedLockOptions,
  DistributedLockOptionsFactory,
} from './setup/module-options.js';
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
export { LOCK_CHANNELS, type LockEvent, TICK_CHANNEL, type TickEvent } from './core/events.js';
export { fenceSchema } from './fencing/table.js';
export type { WithLockOptions } from './fencing/idempotency.js';
export type { IdempotencyKeySource } from './nest/decorators/locked-method.js';
export type { LockMethods } from './setup/lock-methods.js';
export type {
  FenceTransaction,
  HandOverOptions,
  Leadership,
  Lock,
  LockHolder,
  LockInfo,
  LockLogger,
} from './core/lock.js';
export type {
  LeadOptions,
  LockDefaults,
  LockOptions,
  ResumeOptions,
  RunOnceOptions,
} from './core/options/call-options.js';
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
