import { AsyncLocalStorage } from 'node:async_hooks';
import type { ExecutionContext } from '@nestjs/common';
import type { LockOptions } from '../../core/options/call-options.js';
import type { MethodLock } from '../decorators/method-lock.js';
import { cancelledBy, withKeys, type Work } from '../decorators/with-keys.js';
import type { Keys } from '../keys/key-sources.js';
import type { LockService } from '../lock.service.js';

/** Set by `LockInterceptor`, and only around handlers that carry a lock decorator. */
export const handlerCalls = new AsyncLocalStorage<HandlerCall>();

/** What the interceptor and the decorators of a locked handler share during one request. */
export class HandlerCall {
  readonly requestKeys = new Map<MethodLock, Keys>();
  /** The error of a wait that guarded the handler. Nothing has run, so the client may try again. */
  refusal: unknown;
  private readonly uncalled: Set<MethodLock>;

  constructor(
    readonly context: ExecutionContext,
    locks: readonly MethodLock[],
    private readonly disconnect: AbortSignal | undefined,
  ) {
    this.uncalled = new Set(locks);
  }

  /** Whether this call of the method is Nest's call of the handler. Any later one is deeper in. */
  claim(lock: MethodLock): boolean {
    return this.uncalled.delete(lock);
  }

  /** Holds keys that guard the handler itself: the only wait that ends when the client leaves. */
  async guard(locks: LockService, keys: Keys, work: Work, options: LockOptions): Promise<unknown> {
    let started = false;
    const start: Work = (lock) => {
      started = true;
      return work(lock);
    };
    try {
      return await withKeys(locks, keys, start, cancelledBy(this.disconnect, options));
    } catch (error) {
      if (!started) this.refusal = error;
      throw error;
    }
  }
}
