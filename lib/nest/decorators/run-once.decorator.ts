import { LockConfigError } from '../../core/errors.js';
import type { RunOnceOptions } from '../../core/options/call-options.js';
import { runOnceSettings } from '../../core/options/call-settings.js';
import { injectLocks } from './attach-locks.js';
import { compileSources } from '../keys/key-sources.js';
import { bodyRunner } from './method-body.js';
import { WHOLE_KEYS } from './with-lock.decorator.js';
import { type DecoratorOf, readOptions, wrapMethod } from './wrap-method.js';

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
