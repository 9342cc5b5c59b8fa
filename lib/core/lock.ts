/// <reference lib="esnext.disposable" preserve="true" />

/**
 * An open transaction: a `pg` client, a `mysql2/promise` connection, a TypeORM manager or query
 * runner, or a session of MongoDB's driver or Mongoose. For any other library, name the database and
 * give a function that runs a statement in the transaction and resolves with its answer, such as
 * `{ postgres: (sql) => tx.$executeRawUnsafe(sql) }`.
 */
export type FenceTransaction =
  | { query(sql: string): PromiseLike<unknown> }
  | { inTransaction(): boolean }
  | { postgres: (sql: string) => PromiseLike<unknown> }
  | { mysql: (sql: string) => PromiseLike<unknown> };

/** One caller's hold on a key. */
export interface Lock extends AsyncDisposable {
  readonly key: string;
  /** The fencing token: for an exclusive lock, greater than every earlier one. It needs a 64-bit column. */
  readonly token: number;
  /** Aborts with a `LockLostError` when the lock is lost. */
  readonly signal: AbortSignal;
  /** Reads the clock, so it is right straight after a blocked event loop. */
  readonly isHeld: boolean;
  /** Throws `LockLostError` if the lock was lost, and `LockNotHeldError` after `release()`. */
  assertHeld(): void;
  /** Makes the lease last at least `ms` from now. It never shortens it, nor lifts `maxHoldMs`. */
  extend(ms: number): Promise<void>;
  /** Resolves `false` if the lock had been lost. Never throws; a second call changes nothing. */
  release(): Promise<boolean>;
  /** As `locks.fence(tx)`, for the keys of the call that this lock came from. */
  fence(tx: FenceTransaction): Promise<void>;
  /**
   * Gives up the keys of this lock's call without freeing them, and resolves with a ticket for
   * `locks.resume`, in any process. If it rejects as unavailable, it is safe to call again.
   */
  handOver(options?: HandOverOptions): Promise<string>;
}

export interface HandOverOptions {
  /** How long the ticket keeps the keys. Nobody renews it. Default: the lock's own `leaseMs`. */
  leaseMs?: number;
}

export interface LockHolder {
  owner: string;
  /** Absent for holders from other clients, such as Redisson, as are `label` and `since`. */
  token?: number;
  /** Host, process id and, if known, the method: `web-1:4711 WalletService.withdraw`. */
  label?: string;
  /** Epoch milliseconds. */
  since?: number;
}

export interface LockInfo {
  key: string;
  /** The lock's, or else the window's. `Infinity` if another client left the key without an expiry. */
  ttlMs: number;
  /** Empty if the key has only a window, or another client's value that names no holder. */
  holders: LockHolder[];
  /** Waiting calls: this app's, and those that other instances reported when they last asked. */
  waiting: number;
  /** While a run-once job's window lasts. It makes ticks skip, and keeps no other caller out. */
  window?: { ranBy: LockHolder; ttlMs: number };
}

/** Where the library reports what no caller is there to hear. Nest's `Logger` fits. */
export interface LockLogger {
  warn(message: string): void;
  error(message: string, stack?: string): void;
}
