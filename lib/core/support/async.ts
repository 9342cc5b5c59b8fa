import { AsyncResource } from 'node:async_hooks';
import { MAX_TIMER_MS } from '../options/values.js';

const loadingContext = new AsyncResource('DistributedLock');

/**
 * Runs `fn` in the async context that the library was loaded in. Timers, connections and log lines
 * serve all callers, so they must not inherit the `AsyncLocalStorage` values of the first one.
 */
export function outsideCallers<T>(fn: () => T): T {
  return loadingContext.runInAsyncScope(fn);
}

const listenersBySignal = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Calls `listener` when the signal aborts; the result undoes that. All callers share one event
 * listener, since a signal warns past ten of them and gets slower with each.
 */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const listeners = listenersBySignal.get(signal) ?? new Set();
  if (listeners.size === 0) {
    listenersBySignal.set(signal, listeners);
    signal.addEventListener('abort', notify);
  }
  listeners.add(listener);
  return () => {
    listeners.delete(listener);
    if (listeners.size === 0) signal.removeEventListener('abort', notify);
  };
}

function notify(this: AbortSignal): void {
  // Last first, so that no waiter is moved to the head of its queue only to leave it.
  for (const listener of [...listenersBySignal.get(this)!].reverse()) listener();
}

/** The promise's result, or `undefined` after `ms`. The promise goes on either way. */
export function within<T>(ms: number, promise: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(resolve, Math.min(ms, MAX_TIMER_MS), undefined);
    promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
