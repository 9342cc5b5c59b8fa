import type { LockOptions } from '../../core/options/call-options.js';
import type { ConnectionName } from '../connections/tokens.js';
import type { KeyReaders } from '../keys/key-sources.js';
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
