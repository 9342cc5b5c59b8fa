export * from './public.js';

export { attachLocks } from './nest/decorators/attach-locks.js';
export {
  type LockKeySource,
  RunOnce,
  type UserIdSource,
  WithLock,
  WithUserAssetLock,
} from './nest/decorators/lock.decorators.js';
export type {
  IdempotencyKeySource,
  LockDecorator,
  LockDecoratorOptions,
} from './nest/decorators/locked-method.js';
export { DistributedLockModule } from './nest/distributed-lock.module.js';
export { fromRequest } from './nest/keys/key-sources.js';
export { LockParam } from './nest/keys/signature.js';
export { getLockServiceToken, InjectLocks } from './nest/lock-connections.js';
export { LockService } from './nest/lock.service.js';
export { LockInterceptor } from './nest/transport/lock.interceptor.js';
export { UserAssetLock } from './nest/user-asset-lock.service.js';
export type { DistributedLockOptionsFactory } from './setup/module-options.js';
