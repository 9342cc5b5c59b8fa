import type { LockLogger } from '../core/lock.js';
import type { LockDefaults } from '../core/options/call-options.js';
import { MAX_DURATION_MS } from '../core/options/values.js';
import type { LockStore } from '../core/store.js';
import type { RedisConnection } from '../stores/redis/connection/connection-settings.js';
import type { RedisCredentialsProvider } from '../stores/redis/connection/credentials.js';

/** Numbers and booleans may be text, as they arrive from `.env`. Blank text means the default. */
export interface DistributedLockOptions {
  /** Tells several connections apart. In `forRootAsync`, it goes beside `useFactory`. */
  name?: string;
  /** A URL, ioredis or node-redis settings, `{ cluster: nodes }`, or a client to copy them from. */
  redis?: RedisConnection;
  /** The login for each new connection to Redis, for passwords that expire. */
  credentials?: RedisCredentialsProvider;
  /** In place of `redis`: a `MemoryLockStore`, or any other `LockStore`. */
  store?: LockStore;
  /** The database clients to fence, or `false` for none. Default: those among Nest's providers. */
  database?: object | readonly object[] | false;
  /** How long the record of an idempotency key is kept. Default 7 days. */
  idempotencyKeepMs?: number | string;
  /** Stored key = prefix + lock key. Default `'lock:'`. */
  keyPrefix?: string;
  /** For every call that does not say otherwise. */
  defaults?: { [Name in keyof LockDefaults]: LockDefaults[Name] | string };
  /** `true`: a call joins an enclosing lock only inside `locks.reenter()`. Default `false`. */
  strict?: boolean | string;
  /** Whether the calling code is in a database transaction. If so, taking a lock is refused. */
  inTransaction?: () => boolean;
  /** Longest wait for one reply from the store. Default 1000. */
  commandTimeoutMs?: number | string;
  /** `true`: boot without checking that the store answers. Default `false`. */
  lazyConnect?: boolean | string;
  /** How long `app.close()` waits for running holders. Default 10000. */
  shutdownTimeoutMs?: number | string;
  /** Waiting calls per app; the next is refused at once. Default 100000. */
  maxWaiters?: number | string;
  /** Redis replicas that must acknowledge each grant and renewal. Default 0. */
  replicas?: number | string;
  /**
   * After Redis restarts, fails over or is flushed, it grants nothing for this long, and by then each
   * holder has put its lock back or has been told. Give all apps the same value. Default 0: 1.5 s
   * after a restart or a failover, which covers the holders that reconnect in that time.
   */
  holdOffMs?: number | string;
  /** `true`: use a Redis whose `allkeys-*` policy can evict a held lock. Default `false`. */
  allowEviction?: boolean | string;
  /** `true`: the one Redis address leads to several shards. Default: found out on connecting. */
  sharded?: boolean | string;
  /** `false` leaves lock errors to the app's own exception filters. Default `true`. */
  mapErrors?: boolean | string;
  /** Where losses and outages are reported. Default: Nest's logger, or else the console. */
  logger?: LockLogger;
}

/** What `forRootAsync` expects of `useClass` and `useExisting`. */
export interface DistributedLockOptionsFactory {
  create(): DistributedLockOptions | Promise<DistributedLockOptions>;
}

/** Shared by the options and by the environment variables that stand for them. */
export const RANGES = {
  commandTimeoutMs: { min: 1 },
  shutdownTimeoutMs: { min: 0 },
  maxWaiters: { min: 1, orInfinity: true },
  replicas: { min: 0 },
  idempotencyKeepMs: { min: 1, max: MAX_DURATION_MS },
} as const;
