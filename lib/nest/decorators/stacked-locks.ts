import { AsyncLocalStorage } from 'node:async_hooks';
import type { ExecutionContext } from '@nestjs/common';
import type { Call } from '../../core/call/call.js';
import { LockHandle } from '../../core/call/lock-handle.js';
import { permitFor } from '../../core/call/reentry.js';
import type { Lock } from '../../core/lock.js';
import type { LockOptions } from '../../core/options/call-options.js';
import type { KeyReaders, Keys } from '../keys/key-sources.js';
import type { ConnectionName } from '../lock-connections.js';
import type { LockService } from '../lock.service.js';
import type { DecoratedMethod, Method } from './wrap-method.js';

/** One lock decorator on one method. */
export interface MethodLock extends KeyReaders {
  readonly connection: ConnectionName;
  readonly options: LockOptions;
  readonly idempotencyKeyOf: ((instance: unknown, args: unknown[]) => unknown) | undefined;
  /** The lock decorators below this one on the same method, outermost first. */
  readonly below: readonly MethodLock[];
}

const METHOD_LOCKS = Symbol('METHOD_LOCKS');

/** A decorated method's locks, outermost first. */
export function methodLocks(method: object): readonly MethodLock[] {
  return Reflect.getMetadata(METHOD_LOCKS, method) ?? [];
}

/** The class keeps them too, since a wrapper between two lock decorators may drop the metadata. */
export function locksBelow({ prototype, name, method }: DecoratedMethod): readonly MethodLock[] {
  return Reflect.getOwnMetadata(METHOD_LOCKS, prototype, name) ?? methodLocks(method);
}

export function recordLock(lock: MethodLock, decorated: DecoratedMethod, wrapper: Method): void {
  const locks = [lock, ...lock.below];
  Reflect.defineMetadata(METHOD_LOCKS, locks, wrapper);
  Reflect.defineMetadata(METHOD_LOCKS, locks, decorated.prototype, decorated.name);
}

/** Locked work. It gets one of its call's locks. */
export type Work = (lock: Lock) => unknown;

export function withKeys(
  locks: LockService,
  keys: Keys,
  work: Work,
  options: LockOptions,
): Promise<unknown> {
  // A test's stub of the service may call the work with no locks.
  return typeof keys === 'string'
    ? locks.withLock(keys, work, options)
    : locks.withLocks(keys, (all: Lock[] | undefined) => work(all?.[0] as Lock), options);
}

export function cancelledBy(signal: AbortSignal | undefined, options: LockOptions): LockOptions {
  if (signal === undefined) return options;
  return {
    ...options,
    signal: options.signal ? AbortSignal.any([options.signal, signal]) : signal,
  };
}

// One call of a method can lock in several steps: in the interceptor for `fromRequest`, and then in
// each decorator. A step may join what the earlier steps took, though the async stack may not show
// that they wait for it. The code between the steps (pipes, interceptors, other decorators) and the
// method's body get no such permission.

interface Stack {
  /** The steps that are still to come. */
  readonly remaining: readonly MethodLock[];
  /** The first step's call on each connection. */
  readonly calls: ReadonlyMap<LockService, Call | undefined>;
}

const stacks = new AsyncLocalStorage<Stack>();

/** One step: `take` locks, and runs the work that it is given. */
export function takeInStack(
  lock: MethodLock,
  remaining: readonly MethodLock[],
  locks: LockService,
  work: Work,
  take: (work: Work) => Promise<unknown>,
): Promise<unknown> {
  const stack = stacks.getStore();
  const earlier = stack?.remaining.includes(lock) ? stack.calls : undefined;
  if (!earlier && remaining.length === 0) return take(work);
  const first = earlier?.get(locks);
  const step = (): Promise<unknown> =>
    take((held) => {
      const calls = new Map(earlier).set(locks, first ?? LockHandle.callOf(held));
      return stacks.run({ remaining, calls }, () => Promise.resolve(work(held)));
    });
  return first ? permitFor(first, step) : step();
}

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
