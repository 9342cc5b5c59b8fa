import { Inject, Injectable } from '@nestjs/common';
import type { Lock } from '../core/lock.js';
import type { LockOptions } from '../core/options/call-options.js';
import { readIdType, USER_ASSET_TEMPLATE, userAssetKey } from '../core/options/user-asset-key.js';
import type { IdType, UserId } from '../core/options/user-asset-key.js';
import { badSetting } from '../core/options/values.js';
import type { WithLockOptions } from '../fencing/idempotency.js';
import { LockService } from './lock.service.js';

/** The lock on one user's assets, for code that locks and unlocks by hand. */
@Injectable()
export class UserAssetLock {
  constructor(@Inject(LockService) private readonly locks: LockService) {}

  /**
   * Redisson's `tryLock(2, 20, SECONDS)`: waits up to 2 s for a fixed 20 s lease, whatever the
   * module's defaults, so a forgotten `unLock` cannot block the user for good. `null` when busy.
   */
  async lock(userId: UserId, options?: LockOptions): Promise<Lock | null> {
    return this.locks.tryAcquire(userKey(this.locks, userId, options?.idType), {
      ...withTemplate(options),
      waitMs: options?.waitMs ?? 2000,
      leaseMs: options?.leaseMs ?? 20_000,
      renew: options?.renew ?? false,
    });
  }

  /**
   * Takes the handle, since an unlock by user id could free somebody else's lock. Resolves `false`
   * for `null`, and if the lock had been lost.
   */
  async unLock(lock: Lock | null | undefined): Promise<boolean> {
    if (lock === null || lock === undefined) return false;
    if (typeof lock.release !== 'function') {
      throw badSetting(`unLock's argument`, 'the Lock that lock() returned', lock);
    }
    return lock.release();
  }

  async isLocked(userId: UserId, options?: { idType?: IdType }): Promise<boolean> {
    const idType = readIdType(options);
    const key = userKey(this.locks, userId, idType);
    return idType ? this.locks.inspector.isLocked(key, idType) : this.locks.isLocked(key);
  }

  /** Frees the user's lock whoever holds it; `true` if it was held. */
  async forceUnlock(userId: UserId, options?: { idType?: IdType }): Promise<boolean> {
    const idType = readIdType(options);
    const key = userKey(this.locks, userId, idType);
    return idType ? this.locks.inspector.forceUnlock(key, idType) : this.locks.forceUnlock(key);
  }

  /** As on `LockService`: renewed, re-entrant, and released when `fn` ends. */
  async withLock<T>(
    userId: UserId,
    fn: (lock: Lock) => T | PromiseLike<T>,
    options?: WithLockOptions,
  ): Promise<T> {
    return this.locks.withLock(
      userKey(this.locks, userId, options?.idType),
      fn,
      withTemplate(options),
    );
  }
}

function withTemplate(options: LockOptions = {}): LockOptions {
  // Spreading would turn `lock(userId, 5000)` into a call without options.
  if (typeof options !== 'object') throw badSetting('options', 'an object', options);
  return { template: USER_ASSET_TEMPLATE, ...options };
}

/** The user's key, by `idType` or else by the service's `defaults`. */
export function userKey(locks: LockService, userId: UserId, idType: IdType | undefined): string {
  // A test's stub of the service may have only the methods that take locks.
  return locks.userAssetKey?.(userId, { idType }) ?? userAssetKey(userId, { idType });
}
