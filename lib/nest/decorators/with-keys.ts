import type { Lock } from '../../core/lock.js';
import type { LockOptions } from '../../core/options/call-options.js';
import type { Keys } from '../keys/key-sources.js';
import type { LockService } from '../lock.service.js';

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
