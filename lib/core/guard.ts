import type { FenceTransaction } from './lock.js';
import type { Call } from './scope/call.js';
import type { Hold } from './scope/hold.js';

/** How a call's work ended. */
export type Outcome<T> = { readonly result: T } | { readonly error: unknown };

/** Protects what holders write. The engine runs each call's work through it, and knows no database. */
export interface Guard {
  /** The call has its keys, and its work is about to start. */
  watch(call: Call): GuardedCall | undefined;
  /** Fences one transaction by hand. `holds` are exclusive, distinct, and in key order. */
  fence(tx: FenceTransaction, holds: readonly Hold[]): Promise<void>;
  /** Runs `fn` outside every call. */
  detached<T>(fn: () => T): T;
  close(): Promise<void>;
}

export interface GuardedCall {
  /** Runs the work. The keys are released when this settles. */
  run<T>(work: () => Promise<T>): Promise<T>;
  /** After the release: how the call ends, or nothing if the guard has seen none of its work. */
  judge<T>(outcome: Outcome<T>): Promise<Outcome<T> | undefined>;
}
