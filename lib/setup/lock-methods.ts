import { Call, type CallParts, detached } from '../core/call/call.js';
import { currentHold, fenceScope, LockHandle } from '../core/call/lock-handle.js';
import { reenter } from '../core/call/reentry.js';
import { openHandle, refuseLazyWork, runCall } from '../core/call/run-call.js';
import { LockConfigError, LockLostError, LockTimeoutError } from '../core/errors.js';
import type { FenceTransaction, Lock, LockInfo } from '../core/lock.js';
import type { IdType, LockOptions } from '../core/options/call-options.js';
import { type CallSettings, resolveCallSettings } from '../core/options/call-settings.js';
import { checkKey, orderKeys } from '../core/options/keys.js';
import {
  checkUserKey,
  readIdType,
  userAssetKey,
  type UserId,
} from '../core/options/user-asset-key.js';
import { checkFunction } from '../core/options/values.js';
import { type WithLockOptions, withoutIdempotencyKey } from '../fencing/idempotency.js';
import type { ResumeOptions } from '../hand-over/resume.js';
import { lead, type Leadership, type LeadOptions, leadSettings } from '../jobs/election.js';
import { runOnce, type RunOnceOptions, runOnceSettings } from '../jobs/run-once.js';
import type { LockEngine } from './lock-engine.js';

/** What `LockService` and the result of `createLocks` can both do. */
export abstract class LockMethods {
  private readonly parts: CallParts;
  private readonly defaults: CallSettings;
  private readonly resolved = new WeakMap<LockOptions, CallSettings>();

  /** @internal */
  constructor(private readonly engine: LockEngine) {
    this.parts = engine.locker.callParts;
    this.defaults = engine.locker.defaults;
  }

  /** Runs `fn` under the lock, releases it, and returns the result. */
  withLock<T>(
    key: string,
    fn: (lock: Lock) => T | PromiseLike<T>,
    options?: WithLockOptions,
  ): Promise<T> {
    // Not `async`, which would add three promises to the hottest path.
    try {
      checkKey(key);
      checkFunction('fn', fn);
      const settings = this.settingsFor(options);
      checkUserKey(key, options?.idType && settings.idType);
      const work = this.engine.fencing.idempotency.wrap([key], options, fn);
      return runCall(new Call(this.parts, [key], settings, 'scoped'), work);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** All keys or none, under one deadline. `fn` gets the locks in the order of `keys`. */
  async withLocks<T>(
    keys: readonly string[],
    fn: (locks: Lock[]) => T | PromiseLike<T>,
    options?: WithLockOptions,
  ): Promise<T> {
    checkFunction('fn', fn);
    const settings = this.settingsFor(options);
    const ordered = orderKeys(keys);
    for (const key of ordered) checkUserKey(key, options?.idType && settings.idType);
    const work = this.engine.fencing.idempotency.wrap(keys, options, fn);
    const call = new Call(this.parts, ordered, settings, 'scoped');
    const holds = new Map(call.holds.map((hold) => [hold.key, hold]));
    const inOrder = keys.map((key) => holds.get(key)!);
    return runCall(call, () => work(inOrder.map((hold) => new LockHandle(hold))));
  }

  /** A lock to release by hand, or a `LockTimeoutError`. It never re-enters. */
  acquire(key: string, options?: LockOptions): Promise<Lock> {
    return this.open(key, options, this.defaults);
  }

  /** Like `acquire`, but `null` when busy, and `waitMs` defaults to 0. An outage still throws. */
  async tryAcquire(key: string, options?: LockOptions): Promise<Lock | null> {
    try {
      return await this.open(key, options, { ...this.defaults, waitMs: 0 });
    } catch (error) {
      if (error instanceof LockTimeoutError) return null;
      throw error;
    }
  }

  /** The innermost lock, or the one on `key`, that the calling code runs under. */
  current(key?: string): Lock {
    return new LockHandle(currentHold(this.parts, key));
  }

  /**
   * For MongoDB, and for a client that the module can't reach. Call it first in a transaction. It
   * throws `StaleTokenError` if a later holder of one of the caller's locks has been there.
   */
  fence(tx: FenceTransaction): Promise<void> {
    return fenceScope(this.parts, tx);
  }

  /** Fences a database client that was made after the boot. Resolves when its table is there. */
  addDatabase(client: object): Promise<void> {
    return this.engine.fencing.addDatabase(client);
  }

  /** Lets the calls that `fn` makes join the caller's locks, awaited or not, until it settles. */
  async reenter<T>(fn: () => T | PromiseLike<T>): Promise<T> {
    checkFunction('fn', fn);
    const result = await reenter(this.parts, fn);
    refuseLazyWork(result, 'reenter');
    return result;
  }

  /** Runs `fn` outside the caller's lock scope, for background work. */
  detached<T>(fn: () => T): T {
    return detached(this.parts, fn);
  }

  /** The user's key, by the `idType` given here or else in `defaults`. */
  userAssetKey(userId: UserId, options?: { idType?: IdType }): string {
    return userAssetKey(userId, { idType: readIdType(options) ?? this.defaults.idType });
  }

  /**
   * Takes over the keys of a ticket from `lock.handOver()`, and runs `fn` as `withLock` does. `locks`
   * has every key's lock, in key order. A used or expired ticket is a `LockLostError`.
   */
  async resume<T>(
    ticket: string,
    fn: (lock: Lock, locks: Lock[]) => T | PromiseLike<T>,
    options?: ResumeOptions,
  ): Promise<T> {
    checkFunction('fn', fn);
    const { ticket: issued, settings } = this.engine.resumer.read(ticket, options, this.defaults);
    const call = new Call(this.parts, issued.named, settings, 'scoped', issued.keys);
    const all = (): Lock[] =>
      call.holds.filter((hold) => hold.isNamed).map((hold) => new LockHandle(hold));
    return runCall(
      call,
      (lock) => fn(lock, all()),
      () => this.engine.resumer.redeem(call, issued),
    );
  }

  /** Like `resume`, for a ticket with one key, but gives a lock to release by hand. */
  async resumeHandle(ticket: string, options?: ResumeOptions): Promise<Lock> {
    const { ticket: issued, settings } = this.engine.resumer.read(ticket, options, this.defaults);
    if (issued.named.length > 1) {
      const count = issued.named.length;
      throw new LockConfigError(`A handle has one key, and this ticket has ${count}. Use resume.`);
    }
    const call = new Call(this.parts, issued.named, settings, 'handle', issued.keys);
    return openHandle(call, () => this.engine.resumer.redeem(call, issued));
  }

  /** Frees a ticket's keys. Resolves `false`, and frees nobody else's, if it was used or expired. */
  async discard(ticket: string): Promise<boolean> {
    const options = { onLost: 'return', awaitRelease: true, allowInTransaction: true } as const;
    try {
      return await this.resume(ticket, () => true, options);
    } catch (error) {
      if (error instanceof LockLostError) return false;
      throw error;
    }
  }

  /** Runs `fn` on one instance at a time, and tries again when it ends or loses the lock. */
  lead(key: string, fn: (lock: Lock) => unknown, options?: LeadOptions): Leadership {
    checkKey(key);
    checkFunction('fn', fn);
    const settings = leadSettings(options, this.defaults);
    return lead(this.parts, key, fn, settings, this.engine.locker.shutdown.begun);
  }

  /** Of all instances that call it within the window, one runs `fn`. The others get `undefined`. */
  async runOnce<T>(
    key: string,
    fn: (lock: Lock) => T | PromiseLike<T>,
    options: RunOnceOptions,
  ): Promise<T | undefined> {
    checkKey(key);
    checkFunction('fn', fn);
    return runOnce(this.engine.jobParts, key, fn, runOnceSettings(options, this.defaults));
  }

  /** Whether anybody holds the key. The answer may be stale by the time it arrives. */
  isLocked(key: string): Promise<boolean> {
    return this.engine.inspector.isLocked(key);
  }

  /** Who holds the key and how many wait, and a job's window. `null` when it has neither. */
  inspect(key: string): Promise<LockInfo | null> {
    return this.engine.inspector.inspect(key);
  }

  /** Every held lock, and every job's window, whose key starts with `prefix`. */
  list(prefix?: string): AsyncIterable<LockInfo> {
    return this.engine.inspector.list(prefix);
  }

  /** Frees the key and clears its job's window; `true` if there was either. It stops no work. */
  forceUnlock(key: string): Promise<boolean> {
    return this.engine.inspector.forceUnlock(key);
  }

  /** Resolves when no holder is left; for shutdown hooks that close what holders need. */
  drain(): Promise<void> {
    return this.engine.locker.shutdown.drain();
  }

  private async open(
    key: string,
    options: LockOptions | undefined,
    defaults: CallSettings,
  ): Promise<Lock> {
    const settings = resolveCallSettings(options, defaults);
    checkKey(key);
    checkUserKey(key, options?.idType && settings.idType);
    return openHandle(new Call(this.parts, [key], settings, 'handle'));
  }

  /** A decorator's options are frozen, so they are checked only on its first call. */
  private settingsFor(options: LockOptions | undefined): CallSettings {
    if (options === undefined) return this.defaults;
    let settings = this.resolved.get(options);
    if (settings) return settings;
    settings = resolveCallSettings(withoutIdempotencyKey(options), this.defaults);
    if (Object.isFrozen(options)) this.resolved.set(options, settings);
    return settings;
  }
}
