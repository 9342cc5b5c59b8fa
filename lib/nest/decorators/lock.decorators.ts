import { LockConfigError } from '../../core/errors.js';
import type { IdType } from '../../core/options/call-options.js';
import { checkKey } from '../../core/options/keys.js';
import { USER_ASSET_TEMPLATE, type UserId } from '../../core/options/user-asset-key.js';
import { type RunOnceOptions, runOnceSettings } from '../../jobs/run-once.js';
import {
  compileSources,
  compileTemplate,
  type KeyFormat,
  type KeySource,
} from '../keys/key-sources.js';
import { readPath } from '../keys/parameter-names.js';
import { userKey } from '../user-asset-lock.service.js';
import { injectLocks } from './attach-locks.js';
import { type LockDecorator, type LockDecoratorOptions, lockMethod } from './locked-method.js';
import { bodyRunner, type DecoratorOf, readOptions, wrapMethod } from './wrap-method.js';

/** A template such as `'order:#{dto.orderId}'`, a function of the arguments, or `fromRequest`. */
export type LockKeySource = KeySource<string>;

const WHOLE_KEYS: KeyFormat = {
  compile: compileTemplate,
  toKey(value) {
    checkKey(value as string);
    return value as string;
  },
};

/** Runs the method under a lock on `key`, or on all of several. Put it above `@Transactional()`. */
export function WithLock(
  key: LockKeySource | readonly LockKeySource[],
  options?: LockDecoratorOptions,
): LockDecorator {
  if (options?.idType !== undefined) {
    throw new LockConfigError(
      '@WithLock takes keys, not user ids, so idType would do nothing. Use @WithUserAssetLock.',
    );
  }
  return lockMethod(key, WHOLE_KEYS, options);
}

/** A parameter's name or a path from one, a function of the arguments, or `fromRequest`. */
export type UserIdSource = KeySource<UserId>;

function userIds(idType: IdType | undefined): KeyFormat {
  return {
    compile(reference, signature) {
      const path = signature.resolve(reference);
      const type = idType ?? (signature.isNumeric(path) ? 'integer' : undefined);
      return (args, locks) => userKey(locks, readPath(args, path) as UserId, type);
    },
    toKey: (userId, locks) => userKey(locks, userId as UserId, idType),
    template: USER_ASSET_TEMPLATE,
  };
}

/** Runs the method under `asset:<id>`, for one user or several. Put it above `@Transactional()`. */
export function WithUserAssetLock(
  source: UserIdSource | readonly UserIdSource[],
  options?: LockDecoratorOptions,
): LockDecorator {
  return lockMethod(source, userIds(options?.idType), options);
}

/**
 * For `@Cron` methods: of all instances that fire within the window, one runs. The others skip and
 * resolve `undefined`, as do all while an earlier run is still going or the store is down.
 */
export function RunOnce(
  key: string | ((...args: any[]) => string),
  options: RunOnceOptions & { connection?: string },
): DecoratorOf<PromiseLike<unknown>> {
  return wrapMethod((decorated) => {
    const { prototype, signature } = decorated;
    const { label } = signature;
    const { connection, options: given } = readOptions(label, options, runOnceSettings);
    const locksOf = injectLocks(prototype, connection, label);
    const { fromArguments, template } = compileSources(key, WHOLE_KEYS, signature);
    const oneKey = `@RunOnce on ${label} takes one key: a string, or a function that returns one.`;
    if (fromArguments === undefined || Array.isArray(key)) throw new LockConfigError(oneKey);
    const runOptions = { label, template, ...given };
    const runBody = bodyRunner(decorated);

    return async function (...args) {
      const locks = locksOf(this);
      const key = fromArguments(args, locks, this);
      if (typeof key !== 'string') throw new LockConfigError(oneKey);
      return locks.runOnce(key, (lock) => runBody(this, args, lock), runOptions);
    };
  });
}
