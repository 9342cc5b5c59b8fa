import { LockConfigError } from '../../core/errors.js';
import { badSetting } from '../../core/options/values.js';
import type { ConnectionName } from '../connections/tokens.js';
import { RequestSource } from '../keys/from-request.js';
import { readPath } from '../keys/parameter-names.js';
import { handlerCalls } from '../transport/handler-call.js';
import { requestOf } from '../transport/http-context.js';
import type { DecoratedMethod } from './wrap-method.js';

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
export function compileIdempotencyKey(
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
