/** `'exact'` accepts any id, and says that ids which differ in case or accents are different users. */
export type IdType = 'integer' | 'uuid' | 'objectId' | 'exact';

/** What the module's `defaults` can set for every call. */
export interface LockDefaults {
  /** Longest wait for the lock. `0` is one attempt; `Infinity` is allowed. Default 2000. */
  waitMs?: number;
  /** How long the lock outlives a dead holder. Default 20000. */
  leaseMs?: number;
  /** Renew every third of the lease. Default `true`. */
  renew?: boolean;
  /** After this long the lock is lost: its signal aborts and renewal stops. Default none. */
  maxHoldMs?: number;
  /**
   * When the work returns but the lock was lost meanwhile: `'throw'` a `LockLostError` (the default),
   * or `'return'` the result. Either way the loss is logged and published.
   */
  onLost?: 'throw' | 'return';
  /**
   * `false`: the call returns when its work does, and the release follows. A loss that only the
   * release finds is then logged, not thrown. Default `true`.
   */
  awaitRelease?: boolean;
  /** What a user id is. Other ids are refused. With `'exact'`, case and accents tell users apart. */
  idType?: IdType;
}

export interface LockOptions extends LockDefaults {
  /** Cancels the wait; the call rejects with the signal's reason. */
  signal?: AbortSignal;
  /** `false`: queue like a stranger, even when called under the same key. Default `true`. */
  reentrant?: boolean;
  /** `'read'` shares the lock with other readers. Default `'write'`. */
  mode?: 'read' | 'write';
  /** Makes the lock a semaphore, for holders whose weights sum to at most this. */
  limit?: number;
  /** This holder's part of `limit`. Default 1. */
  weight?: number;
  /** Who is asking, for `inspect` and timeouts. The decorators set `Class.method`. */
  label?: string;
  /** The key without its values, such as `order:#{id}`, for metrics. The decorators set it. */
  template?: string;
  /** `true`: the lock guards nothing that the open transaction writes, so it may end before it. */
  allowInTransaction?: boolean;
}

/** What every kind of job can set. */
export type JobOptions = Pick<
  LockOptions,
  'leaseMs' | 'renew' | 'maxHoldMs' | 'signal' | 'label' | 'template' | 'allowInTransaction'
>;
