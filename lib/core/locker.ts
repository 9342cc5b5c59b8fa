import { checkCanTransfer } from '../hand-over/hand-over.js';
import { redeem } from '../hand-over/resume.js';
import { readTicket, type Ticket } from '../hand-over/ticket.js';
import { Inspector } from '../inspection/inspector.js';
import { Election } from '../jobs/election.js';
import { runOnce } from '../jobs/run-once.js';
import { Call } from './call/call.js';
import { currentHold, fenceScope, LockHandle } from './call/lock-handle.js';
import { reenter } from './call/reentry.js';
import { openHandle, refuseLazyWork, runCall } from './call/run-call.js';
import {
  LockConfigError,
  LockError,
  LockLostError,
  LockTimeoutError,
  LockUnavailableError,
} from './errors.js';
import type { FenceTransaction, Leadership, Lock } from './lock.js';
import type {
  LeadOptions,
  LockDefaults,
  LockOptions,
  ResumeOptions,
  RunOnceOptions,
} from './options/call-options.js';
import {
  type CallSettings,
  defaultCallSettings,
  leadSettings,
  resolveCallSettings,
  resumeSettings,
  runOnceSettings,
} from './options/call-settings.js';
import { checkKey, orderKeys } from './options/keys.js';
import { checkUserKey } from './options/user-asset-key.js';
import { checkFunction } from './options/values.js';
import { Runtime, type RuntimeOptions } from './runtime.js';
import { Shutdown } from './shutdown.js';
import type { LockStore } from './store.js';
import { onAbort, outsideCallers } from './support/async.js';
import { asStoreError } from './support/failures.js';

export interface LockerOptions extends RuntimeOptions {
  defaults?: LockDefaults;
  shutdownTimeoutMs: number;
}

/** One app's engine. It checks the input and starts calls. `LockMethods` documents each method. */
export class Locker {
  readonly defaults: CallSettings;
  readonly inspector: Inspector;
  private readonly runtime: Runtime;
  private readonly shutdown: Shutdown;
  private readonly resolved = new WeakMap<LockOptions, CallSettings>();

  constructor(store: LockStore, options: LockerOptions) {
    this.defaults = defaultCallSettings(options.defaults);
    this.runtime = new Runtime(store, options);
    this.inspector = new Inspector(this.runtime, this.defaults.idType);
    this.shutdown = new Shutdown(this.runtime, options.shutdownTimeoutMs);
  }

  withLock<T>(
    key: string,
    fn: (lock: Lock) => T | PromiseLike<T>,
    options?: LockOptions,
  ): Promise<T> {
    // Not `async`, which would add three promises to the hottest path.
    try {
      checkKey(key);
      checkFunction('fn', fn);
      const settings = this.settingsFor(options);
      checkUserKey(key, options?.idType && settings.idType);
      return runCall(new Call(this.runtime, [key], settings, 'scoped'), fn);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  async withLocks<T>(
    keys: readonly string[],
    fn: (locks: Lock[]) => T | PromiseLike<T>,
    options?: LockOptions,
  ): Promise<T> {
    checkFunction('fn', fn);
    const settings = this.settingsFor(options);
    const ordered = orderKeys(keys);
    for (const key of ordered) checkUserKey(key, options?.idType && settings.idType);
    const call = new Call(this.runtime, ordered, settings, 'scoped');
    const holds = new Map(call.holds.map((hold) => [hold.key, hold]));
    const inOrder = keys.map((key) => holds.get(key)!);
    return runCall(call, () => fn(inOrder.map((hold) => new LockHandle(hold))));
  }

  async acquire(key: string, options?: LockOptions, defaults = this.defaults): Promise<Lock> {
    const settings = resolveCallSettings(options, defaults);
    checkKey(key);
    checkUserKey(key, options?.idType && settings.idType);
    return openHandle(new Call(this.runtime, [key], settings, 'handle'));
  }

  async tryAcquire(key: string, options?: LockOptions): Promise<Lock | null> {
    try {
      return await this.acquire(key, options, { ...this.defaults, waitMs: 0 });
    } catch (error) {
      if (error instanceof LockTimeoutError) return null;
      throw error;
    }
  }

  current(key?: string): Lock {
    return new LockHandle(currentHold(this.runtime, key));
  }

  async reenter<T>(fn: () => T | PromiseLike<T>): Promise<T> {
    checkFunction('fn', fn);
    const result = await reenter(this.runtime, fn);
    refuseLazyWork(result, 'reenter');
    return result;
  }

  detached<T>(fn: () => T): T {
    return this.runtime.detached(fn);
  }

  fence(tx: FenceTransaction): Promise<void> {
    return fenceScope(this.runtime, tx);
  }

  async resume<T>(
    text: string,
    fn: (lock: Lock, locks: Lock[]) => T | PromiseLike<T>,
    options?: ResumeOptions,
  ): Promise<T> {
    checkFunction('fn', fn);
    const { ticket, settings } = this.readTicket(text, options);
    const call = new Call(this.runtime, ticket.named, settings, 'scoped', ticket.keys);
    const all = (): Lock[] =>
      call.holds.filter((hold) => hold.isNamed).map((hold) => new LockHandle(hold));
    return runCall(
      call,
      (lock) => fn(lock, all()),
      () => redeem(call, ticket),
    );
  }

  async resumeHandle(text: string, options?: ResumeOptions): Promise<Lock> {
    const { ticket, settings } = this.readTicket(text, options);
    if (ticket.named.length > 1) {
      const count = ticket.named.length;
      throw new LockConfigError(`A handle has one key, and this ticket has ${count}. Use resume.`);
    }
    const call = new Call(this.runtime, ticket.named, settings, 'handle', ticket.keys);
    return openHandle(call, () => redeem(call, ticket));
  }

  async discard(ticket: string): Promise<boolean> {
    const options = { onLost: 'return', awaitRelease: true, allowInTransaction: true } as const;
    try {
      return await this.resume(ticket, () => true, options);
    } catch (error) {
      if (error instanceof LockLostError) return false;
      throw error;
    }
  }

  lead(key: string, fn: (lock: Lock) => unknown, options?: LeadOptions): Leadership {
    checkKey(key);
    checkFunction('fn', fn);
    const settings = leadSettings(options, this.defaults);
    const election = new Election(this.runtime, key, fn, settings);
    const stop = (): void => void election.stop();
    for (const signal of [this.shutdown.begun, settings.signal]) {
      if (signal?.aborted) stop();
      else if (signal) void election.finished.then(onAbort(signal, stop));
    }
    return {
      get isLeader() {
        return election.isLeader;
      },
      stop: () => election.stop(),
    };
  }

  async runOnce<T>(
    key: string,
    fn: (lock: Lock) => T | PromiseLike<T>,
    options: RunOnceOptions,
  ): Promise<T | undefined> {
    checkKey(key);
    checkFunction('fn', fn);
    return runOnce(this.runtime, key, fn, runOnceSettings(options, this.defaults));
  }

  /** The store's check at start-up. If it fails, the engine is closed. */
  async connect(): Promise<void> {
    try {
      await outsideCallers(() => this.runtime.store.check?.());
    } catch (cause) {
      await this.close();
      if (cause instanceof LockError) throw cause;
      const { message } = asStoreError(cause);
      throw new LockUnavailableError(`Locks are unavailable. ${message}`, { cause });
    }
  }

  drain(): Promise<void> {
    return this.shutdown.drain();
  }

  beginShutdown(): void {
    this.shutdown.begin();
  }

  startShutdownClock(): void {
    this.shutdown.startClock();
  }

  finishEarlierCalls(): Promise<void> {
    return this.shutdown.finishEarlierCalls();
  }

  close(): Promise<void> {
    return this.shutdown.finish();
  }

  /** A decorator's options are frozen, so they are checked only on its first call. */
  private settingsFor(options: LockOptions | undefined): CallSettings {
    if (options === undefined) return this.defaults;
    let settings = this.resolved.get(options);
    if (settings) return settings;
    settings = resolveCallSettings(options, this.defaults);
    if (Object.isFrozen(options)) this.resolved.set(options, settings);
    return settings;
  }

  private readTicket(
    text: string,
    options: ResumeOptions | undefined,
  ): { ticket: Ticket; settings: CallSettings } {
    checkCanTransfer(this.runtime);
    const settings = resumeSettings(options, this.defaults);
    const { keyPrefix } = this.runtime.options;
    return { ticket: readTicket(text, { keyPrefix, label: settings.label }), settings };
  }
}
