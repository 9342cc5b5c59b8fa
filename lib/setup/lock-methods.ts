import type { FenceTransaction } from '../core/lock.js';
import type { Leadership, Lock, LockInfo } from '../core/lock.js';
import type { Locker } from '../core/locker.js';
import type { LeadOptions, LockOptions } from '../core/options/call-options.js';
import type { ResumeOptions, RunOnceOptions } from '../core/options/call-options.js';
import {
  type IdType,
  readIdType,
  userAssetKey,
  type UserId,
} from '../core/options/user-asset-key.js';

import type { Fencing } from '../fencing/fencing.js';
import {
  hasIdempotencyKey,
  type WithLockOptions,
  withoutIdempotencyKey,
} from '../fencing/idempotency.js';

/** What `LockService` and the result of `createLocks` can both do. */
export abstract class LockMethods {
  /** @internal */
  constructor(
    private readonly locker: Locker,
    private readonly fencing: Fencing,
  ) {}

  /** Runs `fn` under the lock, releases it, and returns the result. */
  withLock<T>(
    key: string,
    fn: (lock: Lock) => T | PromiseLike<T>,
    options?: WithLockOptions,
  ): Promise<T> {
    if (hasIdempotencyKey(options))
      return this.once([key], options, fn, (work, rest) => this.locker.withLock(key, work, rest));
    return this.locker.withLock(key, fn, options);
  }

  /** All keys or none, under one deadline. `fn` gets the locks in the order of `keys`. */
  withLocks<T>(
    keys: readonly string[],
    fn: (locks: Lock[]) => T | PromiseLike<T>,
    options?: WithLockOptions,
  ): Promise<T> {
    if (hasIdempotencyKey(options))
      return this.once(keys, options, fn, (work, rest) => this.locker.withLocks(keys, work, rest));
    return this.locker.withLocks(keys, fn, options);
  }

  /** A lock to release by hand, or a `LockTimeoutError`. It never re-enters. */
  acquire(key: string, options?: LockOptions): Promise<Lock> {
    return this.locker.acquire(key, options);
  }

  /** Like `acquire`, but `null` when busy, and `waitMs` defaults to 0. An outage still throws. */
  tryAcquire(key: string, options?: LockOptions): Promise<Lock | null> {
    return this.locker.tryAcquire(key, options);
  }

  /** The innermost lock, or the one on `key`, that the calling code runs under. */
  current(key?: string): Lock {
    return this.locker.current(key);
  }

  /**
   * For MongoDB, and for a client that the module can't reach. Call it first in a transaction. It
   * throws `StaleTokenError` if a later holder of one of the caller's locks has been there.
   */
  fence(tx: FenceTransaction): Promise<void> {
    return this.locker.fence(tx);
  }

  /** Fences a database client that was made after the boot. Resolves when its table is there. */
  addDatabase(client: object): Promise<void> {
    return this.fencing.addDatabase(client);
  }

  /** Lets the calls that `fn` makes join the caller's locks, awaited or not, until it settles. */
  reenter<T>(fn: () => T | PromiseLike<T>): Promise<T> {
    return this.locker.reenter(fn);
  }

  /** Runs `fn` outside the caller's lock scope, for background work. */
  detached<T>(fn: () => T): T {
    return this.locker.detached(fn);
  }

  /** The user's key, by the `idType` given here or else in `defaults`. */
  userAssetKey(userId: UserId, options?: { idType?: IdType }): string {
    return userAssetKey(userId, { idType: readIdType(options) ?? this.locker.defaults.idType });
  }

  /**
   * Takes over the keys of a ticket from `lock.handOver()`, and runs `fn` as `withLock` does. `locks`
   * has every key's lock, in key order. A used or expired ticket is a `LockLostError`.
   */
  resume<T>(
    ticket: string,
    fn: (lock: Lock, locks: Lock[]) => T | PromiseLike<T>,
    options?: ResumeOptions,
  ): Promise<T> {
    return this.locker.resume(ticket, fn, options);
  }

  /** Like `resume`, for a ticket with one key, but gives a lock to release by hand. */
  resumeHandle(ticket: string, options?: ResumeOptions): Promise<Lock> {
    return this.locker.resumeHandle(ticket, options);
  }

  /** Frees a ticket's keys. Resolves `false`, and frees nobody else's, if it was used or expired. */
  discard(ticket: string): Promise<boolean> {
    return this.locker.discard(ticket);
  }

  /** Runs `fn` on one instance at a time, and tries again when it ends or loses the lock. */
  lead(key: string, fn: (lock: Lock) => unknown, options?: LeadOptions): Leadership {
    return this.locker.lead(key, fn, options);
  }

  /** Of all instances that call it within the window, one runs `fn`. The others get `undefined`. */
  runOnce<T>(
    key: string,
    fn: (lock: Lock) => T | PromiseLike<T>,
    options: RunOnceOptions,
  ): Promise<T | undefined> {
    return this.locker.runOnce(key, fn, options);
  }

  /** Whether anybody holds the key. The answer may be stale by the time it arrives. */
  isLocked(key: string): Promise<boolean> {
    return this.locker.inspector.isLocked(key);
  }

  /** Who holds the key and how many wait, and a job's window. `null` when it has neither. */
  inspect(key: string): Promise<LockInfo | null> {
    return this.locker.inspector.inspect(key);
  }

  /** Every held lock, and every job's window, whose key starts with `prefix`. */
  list(prefix?: string): AsyncIterable<LockInfo> {
    return this.locker.inspector.list(prefix);
  }

  /** Frees the key and clears its job's window; `true` if there was either. It stops no work. */
  forceUnlock(key: string): Promise<boolean> {
    return this.locker.inspector.forceUnlock(key);
  }

  /** Resolves when no holder is left; for shutdown hooks that close what holders need. */
  drain(): Promise<void> {
    return this.locker.drain();
  }

  private async once<A, T>(
    keys: readonly string[],
    options: WithLockOptions,
    fn: (locks: A) => T | PromiseLike<T>,
    lock: (work: typeof fn, options: LockOptions) => Promise<T>,
  ): Promise<T> {
    return await lock(
      this.fencing.idempotency.wrap(keys, options, fn),
      withoutIdempotencyKey(options),
    );
  }
}
