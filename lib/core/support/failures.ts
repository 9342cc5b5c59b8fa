import { LockConfigError, LockTimeoutError, LockUnavailableError } from '../errors.js';
import type { LockHolder } from '../lock.js';
import { quote } from '../options/keys.js';
import { StoreError } from '../store.js';

/** Makes a request, and turns a store that throws into one that rejects. */
export function callStore<T>(request: () => Promise<T>): Promise<T> {
  try {
    return request();
  } catch (error) {
    return Promise.reject(error);
  }
}

/** Makes a request whose failure goes straight to the caller, as `LockUnavailableError`. */
export function askStore<T>(key: string, request: () => Promise<T>): Promise<T> {
  return callStore(request).catch((error: unknown) => Promise.reject(unavailable(key, error)));
}

/** A store may reject with anything. */
export function asStoreError(cause: unknown): StoreError {
  if (cause instanceof StoreError) return cause;
  return new StoreError(cause instanceof Error ? cause.message : quote(cause), { cause });
}

/** Whether a call failed on an outage of the store that may soon be over. */
export function mayPass(error: unknown): boolean {
  const cause = error instanceof LockUnavailableError && error.cause;
  return cause instanceof StoreError && !cause.permanent;
}

export function unsupported(feature: string, member: string): LockConfigError {
  return new LockConfigError(`This store does not support ${feature}: it has no ${member}.`);
}

export function timedOut(key: string, waitMs: number, holder?: LockHolder): LockTimeoutError {
  const reason = holder ? `held by ${describe(holder)}` : 'an earlier waiter is next';
  const message = `Lock ${quote(key)} was busy after ${waitMs} ms: ${reason}.`;
  // A stack would show only the engine's timer, and cost more than all the rest of a timeout.
  const { stackTraceLimit } = Error;
  Reflect.set(Error, 'stackTraceLimit', 0);
  const error = new LockTimeoutError(message, { key });
  Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  return error;
}

export function unavailable(key: string, reason: unknown): LockUnavailableError {
  const cause = reason instanceof Error ? reason : undefined;
  const message = `Lock ${quote(key)} is unavailable: ${cause?.message ?? String(reason)}`;
  return new LockUnavailableError(message, { key, cause });
}

function describe({ owner, label, since }: LockHolder): string {
  const name = quote(label ?? owner);
  return since === undefined ? name : `${name} for ${Math.max(Date.now() - since, 0)} ms`;
}
