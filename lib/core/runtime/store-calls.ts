import { LockConfigError, LockUnavailableError } from '../errors.js';
import { quote } from '../options/keys.js';
import { StoreError } from '../store.js';
import { unavailable } from '../waiting/wait-errors.js';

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
