import { LockMethods } from './lock-methods.js';
import type { LockLogger } from '../core/lock.js';
import type { Locker } from '../core/locker.js';
import type { Fencing } from '../fencing/fencing.js';
import { createLockEngine } from './lock-engine.js';
import type { DistributedLockOptions } from './module-options.js';

const CONSOLE: LockLogger = {
  warn: (message) => console.warn('[DistributedLock] %s', message),
  error: (message, stack = '') => console.error('[DistributedLock] %s\n%s', message, stack),
};

/** Locks without Nest. `createLocks` makes them. */
export class Locks extends LockMethods implements AsyncDisposable {
  readonly #locker: Locker;
  readonly #fencing: Fencing | undefined;

  /** @internal */
  constructor(locker: Locker, fencing?: Fencing) {
    super(locker, fencing!);
    this.#locker = locker;
    this.#fencing = fencing;
  }

  /** Checks that locks can be taken, and fenced. If not, it closes, and rejects with the cause. */
  async connect(): Promise<void> {
    try {
      await Promise.all([this.#locker.connect(), this.#fencing?.start()]);
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  /** Waits up to `shutdownTimeoutMs` for holders, then leaves no connection or timer. */
  close(): Promise<void> {
    return this.#locker.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** Takes the module's options. It connects on first use, or on `connect()`. */
export function createLocks(options: DistributedLockOptions): Locks {
  const { locker, fencing } = createLockEngine(options, CONSOLE, 'createLocks');
  return new Locks(locker, fencing);
}
