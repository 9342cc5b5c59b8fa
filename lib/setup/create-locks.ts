import type { LockLogger } from '../core/lock.js';
import { createLockEngine, type LockEngine } from './lock-engine.js';
import { LockMethods } from './lock-methods.js';
import type { DistributedLockOptions } from './module-options.js';

const CONSOLE: LockLogger = {
  warn: (message) => console.warn('[DistributedLock] %s', message),
  error: (message, stack = '') => console.error('[DistributedLock] %s\n%s', message, stack),
};

/** Locks without Nest. `createLocks` makes them. */
export class Locks extends LockMethods implements AsyncDisposable {
  readonly #engine: LockEngine;

  /** @internal */
  constructor(engine: LockEngine) {
    super(engine);
    this.#engine = engine;
  }

  /** Checks that locks can be taken, and fenced. If not, it closes, and rejects with the cause. */
  async connect(): Promise<void> {
    try {
      await Promise.all([this.#engine.locker.connect(), this.#engine.fencing.start()]);
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  /** Waits up to `shutdownTimeoutMs` for holders, then leaves no connection or timer. */
  close(): Promise<void> {
    return this.#engine.locker.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** Takes the module's options. It connects on first use, or on `connect()`. */
export function createLocks(options: DistributedLockOptions): Locks {
  return new Locks(createLockEngine(options, CONSOLE, 'createLocks'));
}
