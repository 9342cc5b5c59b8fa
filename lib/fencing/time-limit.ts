import { MAX_TIMER_MS } from '../core/options/values.js';

/** The promise's result, or `undefined` after `ms`. The promise goes on either way. */
export function within<T>(ms: number, promise: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(resolve, Math.min(ms, MAX_TIMER_MS), undefined);
    promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
