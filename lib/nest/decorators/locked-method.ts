import { isObservable, type Observable } from 'rxjs';
import { LockConfigError } from '../../core/errors.js';
import type { LockOptions } from '../../core/options/call-options.js';
import { resolveCallSettings } from '../../core/options/call-settings.js';
import { badSetting } from '../../core/options/values.js';
import { METHOD_CALL, withoutIdempotencyKey } from '../../fencing/idempotency.js';
import { compileSources, type KeyFormat, type Keys, RequestSource } from '../keys/key-sources.js';
import { readPath } from '../keys/parameter-names.js';
import type { ConnectionName } from '../lock-connections.js';
import type { LockService } from '../lock.service.js';
import { requestOf } from '../transport/http-context.js';
import { injectLocks } from './attach-locks.js';
import { lockedObservable } from './locked-observable.js';
import {
  cancelledBy,
  handlerCalls,
  locksBelow,
  recordLock,
  takeInStack,
  withKeys,
} from './stacked-locks.js';
import type { MethodLock, Work } from './stacked-locks.js';
import { bodyRunner, readOptions, wrapMethod } from './wrap-method.js';
import type { DecoratedMethod, DecoratorOf, Method } from './wrap-method.js';

/** Taking a lock takes time, so a synchronous method cannot be locked and fails to compile. */
export type LockDecorator = DecoratorOf<PromiseLike<unknown> | Observable<unknown>>;

export interface LockDecoratorOptions extends LockOptions {
  /** The `name` of the connection to lock on. Default: the connection without a name. */
  connection?: string;
  /** Where a call's idempotency key is. A repeat gets the first call's result, and does not run. */
  idempotencyKey?: IdempotencyKeySource;
}

/** What `@WithLock` and `@WithUserAssetLock` do. All parsing happens once, with the class. */
export function lockMethod(
  sources: unknown,
  format: KeyFormat,
  given: LockDecoratorOptions | undefined,
): LockDecorator {
  return wrapMethod((decorated) => {
    const { prototype, signature, returnType } = decorated;
    const { label } = signature;
    const { connection, options: all } = readOptions(label, given, checkOptions);
    const { idempotencyKey, ...options } = all;
    const isStream = isObservable(returnType?.prototype);
    if (idempotencyKey !== undefined && isStream) {
      throw new LockConfigError(
        `${label} returns an Observable, which an idempotencyKey can't repeat.`,
      );
    }
    const readers = compileSources(sources, format, signature);
    const lock: MethodLock = {
      ...readers,
      connection,
      options: Object.freeze({ label, template: readers.template, ...options }),
      below: locksBelow(decorated),
      idempotencyKeyOf:
        idempotencyKey === undefined
          ? undefined
          : compileIdempotencyKey(idempotencyKey, decorated, connection),
    };
    const locksOf = injectLocks(prototype, connection, label);
    const runLocked = lockedRunner(lock, label, locksOf);
    const runBody = bodyRunner(decorated);
    const wrapper: Method = function (...args) {
      const body: Work = (held) => runBody(this, args, held);
      if (!isStream) return runLocked(this, args, body);
      return lockedObservable((work, cancelled) => runLocked(this, args, work, cancelled), body);
    };
    recordLock(lock, decorated, wrapper);
    return wrapper;
  });
}

function checkOptions(options: LockDecoratorOptions): void {
  resolveCallSettings(withoutIdempotencyKey(options));
}

/** Runs `work` under the keys of one call. It rejects, and never throws. */
type RunLocked = (
  instance: unknown,
  args: unknown[],
  work: Work,
  cancel?: AbortSignal,
) => Promise<unknown>;

function lockedRunner(
  lock: MethodLock,
  label: string,
  locksOf: (instance: unknown) => LockService,
): RunLocked {
  const { fromArguments, fromRequest } = lock;
  // The interceptor already holds keys that come from the request alone. The method must join it.
  const options = fromArguments ? lock.options : { ...lock.options, reentrant: true };

  /** Two classes that inherit one method don't share its idempotency keys. */
  function labelOn(instance: any): string | undefined {
    return options.label === label
      ? label.replace(/^[^.]*/, () => instance.constructor.name)
      : options.label;
  }

  function readKeys(locks: LockService, instance: unknown, args: unknown[]): Keys {
    if (fromRequest === undefined) return fromArguments!(args, locks, instance);
    const keys = handlerCalls.getStore()?.requestKeys.get(lock);
    if (keys === undefined) {
      throw new LockConfigError(
        `${label} locks fromRequest(...), so it runs only as a route handler, behind ` +
          'LockInterceptor. To call it from elsewhere, lock a parameter instead.',
      );
    }
    return fromArguments ? [keys, fromArguments(args, locks, instance)].flat() : keys;
  }

  return (instance, args, work, cancel) => {
    try {
      const locks = locksOf(instance);
      const keys = readKeys(locks, instance, args);
      const call = handlerCalls.getStore();
      const idempotencyKey = lock.idempotencyKeyOf?.(instance, args);
      const once = lock.idempotencyKeyOf && {
        ...options,
        idempotencyKey,
        [METHOD_CALL]: { label: labelOn(instance), args },
      };
      const cancellable = cancelledBy(cancel, once ?? options);
      return takeInStack(lock, lock.below, locks, work, (inner) =>
        call?.claim(lock)
          ? call.guard(locks, keys, inner, cancellable)
          : withKeys(locks, keys, inner, cancellable),
      );
    } catch (error) {
      return Promise.reject(error);
    }
  };
}

/** A parameter's name or a path from one, a function of the arguments, or `fromRequest`. */
export type IdempotencyKeySource = string | ((...args: any[]) => unknown) | RequestSource<unknown>;

interface IdempotentMethod {
  readonly label: string;
  readonly connection: ConnectionName;
}

/** Metadata on a prototype, for the check at boot. */
const IDEMPOTENT_METHODS = Symbol('IDEMPOTENT_METHODS');

export function idempotentMethodsOf(instance: unknown): readonly IdempotentMethod[] {
  return (
    (Object(instance) === instance && Reflect.getMetadata(IDEMPOTENT_METHODS, instance!)) || []
  );
}

/** Gives the function that reads one call's idempotency key. */
function compileIdempotencyKey(
  source: IdempotencyKeySource,
  { prototype, signature }: DecoratedMethod,
  connection: ConnectionName,
): (instance: unknown, args: unknown[]) => unknown {
  const { label } = signature;
  const methods = [...idempotentMethodsOf(prototype), { label, connection }];
  Reflect.defineMetadata(IDEMPOTENT_METHODS, methods, prototype);
  if (typeof source === 'function') return (instance, args) => source.apply(instance, args);
  if (typeof source === 'string') {
    const path = signature.resolve(source);
    return (_, args) => readPath(args, path);
  }
  if (!(source instanceof RequestSource)) {
    throw badSetting(
      `${label}: idempotencyKey`,
      'a string, a function or fromRequest(...)',
      source,
    );
  }
  return () => {
    const context = handlerCalls.getStore()?.context;
    const request = context && requestOf(context);
    if (request !== undefined) return source.pick(request);
    throw new LockConfigError(
      `${label} takes its idempotencyKey fromRequest(...), so it runs only as a route handler. To ` +
        'call it from elsewhere, name a parameter instead.',
    );
  };
}
