import type { LockHolder, LockInfo, LockLogger } from './lock.js';
import type { LockMode } from './options/lock-mode.js';

/** Where locks are kept. Apps that use the same store exclude each other. */
export interface LockStore {
  /** Names the store in messages, so it has no password. */
  readonly id?: string;
  /** Gives an app its connection. It returns at once, and opens nothing before the first request. */
  connect(context: StoreContext): StoreConnection;
}

/** What an app gives its store. */
export interface StoreContext {
  /** A UUID that names the app: in the store's queues, and at the start of each of its owners. */
  readonly appId: string;
  /** Apps with different prefixes have different locks. Requests give keys without it. */
  readonly keyPrefix: string;
  readonly commandTimeoutMs: number;
  /** It leaves out what comes too fast. */
  readonly logger: LockLogger;
  /** For a lasting condition: call it whenever that shows, and the first warning that fits is logged. */
  warnOnce(topic: string, message: string): void;
  /** A hint that the app can get the key now. It may be wrong, or never come: waiters also poll. */
  wake(key: string): void;
  /** The store is back, or is another server now, and may have forgotten anything. */
  reconnected(): void;
}

/**
 * One app's connection to a store. The first four methods are enough for exclusive locks, and the
 * engine refuses by name what needs a missing one. The engine relies on these rules:
 *
 * - Each request is atomic. A grant lasts its full time, counted from no earlier than the call.
 * - A request takes effect at most once. A release that is repeated unasked would find nothing,
 *   and that reads as a lost lock.
 * - Every promise settles, within about `commandTimeoutMs` if the server is silent. A rejection
 *   means "unknown": the engine undoes the acquire, or repeats the release or renewal.
 * - Requests on one key should take effect in the order of the calls, so that a release stays ahead
 *   of the app's next acquire. If one overtakes another, that costs a round trip, never exclusion.
 */
export interface StoreConnection {
  acquire(request: AcquireRequest): Promise<AcquireOutcome>;
  /**
   * Makes a live grant last at least `ms` more. It never shortens or revives one, and resolves
   * `false` if the grant is gone. `holder` is given when `inspect` should name another caller.
   */
  renew(key: string, owner: string, ms: number, holder?: LockHolder): Promise<boolean>;
  /** Ends this owner's grant and no other. Resolves `false` if it was gone already. */
  release(key: string, owner: string): Promise<boolean>;
  /** Goes on serving for up to `graceMs` while any request is unanswered, since an answer can lead
   * to one last release. Then it leaves no connection or timer. */
  close(graceMs: number): Promise<void>;

  /** The store admits readers and semaphore holders. Otherwise a request has one exclusive claim. */
  readonly supportsSharing?: boolean;
  /** The longest that a holder may count on one confirmation of its grant. Default: its lease. */
  readonly trustMs?: number;
  /** The check at start-up. Rejects, with the cause, if no lock could be taken. */
  check?(): Promise<void>;
  /** Gives up the app's place in the key's queue. It never throws: the place expires anyway. */
  leave?(key: string): void;
  /**
   * For hand-over. Replaces the live, exclusive grant of `from` by one for `to`, with a new token and
   * exactly its lease, and resolves with that token. If `to` has the key already, it resolves with
   * the token that it has. Otherwise it changes nothing, and resolves `null`.
   */
  transfer?(key: string, from: string, to: Claim): Promise<number | null>;
  /**
   * For a store that can lose its data. Puts a forgotten grant back, with its token, and resolves
   * `true`, but only if nobody can have had the key meanwhile. A grant that is there is renewed.
   */
  reinstate?(key: string, grant: ForgottenGrant): Promise<boolean>;
  /** `waiting` counts only the calls of other apps. */
  inspect?(key: string): Promise<LockInfo | null>;
  /** For a store that can say this at less cost than `inspect`. */
  isLocked?(key: string): Promise<boolean>;
  /** The keys in use that start with `prefix`, a page at a time. */
  keys?(prefix: string): AsyncIterable<string[]>;
  /** Ends every grant on the key. Resolves `true` if there was one. */
  forceUnlock?(key: string): Promise<boolean>;
}

/** One caller's request for a key. */
export interface Claim {
  /** Names this claim and no other, so a late request can never touch a later grant. */
  readonly owner: string;
  readonly mode: LockMode;
  readonly leaseMs: number;
  /** Who is asking, for `inspect`. */
  readonly label: string;
}

/** A grant that its app still counts on. `leaseMs` is how much longer it should last. */
export interface ForgottenGrant extends Claim {
  readonly token: number;
  /** How long ago the app sent the last request that the store confirmed the grant to. */
  readonly unconfirmedMs: number;
}

export interface AcquireRequest {
  readonly key: string;
  /** In order of arrival. They can all hold the key together. */
  readonly claims: readonly Claim[];
  /** Tokens to skip after the last one granted. The app uses them to pass the lock on by itself. */
  readonly spareTokens: number;
  /** For stores that queue apps: how many calls go on waiting if refused. With 0, keep no place. */
  readonly waiting: number;
  /** The app asks again within this long, so a place that is much older belongs to a dead app. */
  readonly pollMs: number;
}

/** How much later than `pollMs` an app may ask again, and still have its place. */
export const PLACE_GRACE_MS = 800;

export interface AcquireOutcome {
  /** This many claims were granted, counting from the first. */
  readonly granted: number;
  /** The first claim's token, greater than every earlier one of the key. The others follow by one. */
  readonly token: number;
  /** Why not every claim was granted. */
  readonly refusal?: Refusal;
}

export interface Refusal {
  /** One of the holders. Absent if the key is free but kept for an earlier waiter. */
  readonly holder?: LockHolder;
  /** When the holder, or the earlier waiter, may expire. */
  readonly retryInMs?: number;
}

export interface StoreErrorDetails {
  /** Asking again can't help, as with a refused login. */
  permanent?: boolean;
  /** The request is known to have changed nothing, so there is nothing to undo. */
  noEffect?: boolean;
  /** Which of the store's servers failed, if it has several. Each is retried at its own pace. */
  server?: string;
  cause?: unknown;
}

/** A failure with details for the engine. Any other error counts as a failure that may pass. */
export class StoreError extends Error {
  override readonly name = 'StoreError';
  readonly permanent: boolean;
  readonly noEffect: boolean;
  readonly server: string | undefined;

  constructor(message: string, { permanent, noEffect, server, cause }: StoreErrorDetails = {}) {
    super(message, cause === undefined ? undefined : { cause });
    this.permanent = permanent ?? false;
    this.noEffect = noEffect ?? false;
    this.server = server;
  }
}
