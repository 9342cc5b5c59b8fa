export type LockErrorCode =
  | 'LOCK_TIMEOUT'
  | 'LOCK_UNAVAILABLE'
  | 'LOCK_LOST'
  | 'LOCK_STALE'
  | 'LOCK_REPEATED'
  | 'LOCK_KEY'
  | 'LOCK_NOT_HELD'
  | 'LOCK_CONFIG';

export interface LockErrorDetails {
  key?: string;
  cause?: unknown;
}

/** The base of every error that this package throws. */
export abstract class LockError extends Error {
  abstract readonly code: LockErrorCode;
  /** The lock key, without the prefix. */
  readonly key?: string;

  constructor(message: string, { key, cause }: LockErrorDetails = {}) {
    super(message, cause === undefined ? undefined : { cause });
    this.key = key;
  }
}

/** Somebody else held the lock, or was ahead in the queue, until the deadline. */
export class LockTimeoutError extends LockError {
  override readonly name = 'LockTimeoutError';
  readonly code = 'LOCK_TIMEOUT';
}

/** The store is down or refuses, the app is closing, or too many calls wait. */
export class LockUnavailableError extends LockError {
  override readonly name = 'LockUnavailableError';
  readonly code = 'LOCK_UNAVAILABLE';
}

/** The lock ended before its holder did. */
export class LockLostError extends LockError {
  override readonly name = 'LockLostError';
  readonly code = 'LOCK_LOST';
  /** What the work returned, if it ran to its end. Not enumerable, so that logs leave it out. */
  declare readonly result?: unknown;

  constructor(message: string, details: LockErrorDetails & { result?: unknown } = {}) {
    super(message, details);
    Object.defineProperty(this, 'result', { value: details.result });
  }
}

/** A later holder of the lock has been to the database. Nothing of the call was stored. */
export class StaleTokenError extends LockError {
  override readonly name = 'StaleTokenError';
  readonly code = 'LOCK_STALE';
}

/** The call's idempotency key has been used, and the first call's result can't be given for it. */
export class LockRepeatedError extends LockError {
  override readonly name = 'LockRepeatedError';
  readonly code = 'LOCK_REPEATED';
}

/** A key or id is missing, empty or unusable. */
export class LockKeyError extends LockError {
  override readonly name = 'LockKeyError';
  readonly code = 'LOCK_KEY';
}

/** The calling code does not run under the lock that it asked about. */
export class LockNotHeldError extends LockError {
  override readonly name = 'LockNotHeldError';
  readonly code = 'LOCK_NOT_HELD';
}

/** An option or a decorator is used wrongly. */
export class LockConfigError extends LockError {
  override readonly name = 'LockConfigError';
  readonly code = 'LOCK_CONFIG';
}
