/**
 * The part of a grant that its holder may count on: no more than the store is trusted for, less
 * room for clock drift and late timers.
 */
export function dependableMs(grantedMs: number, trustMs: number): number {
  const ms = Math.min(grantedMs, trustMs);
  return ms * 0.99 - Math.min(ms / 10, 50);
}

/**
 * How long a grant lasts, on the monotonic clock. Every time counts from when a request left,
 * because the store can't have started the lease any earlier than that.
 */
export class LeaseTerm {
  /** The store keeps the grant until then at least, unless it loses its data. */
  expiresAt = 0;
  /** The holder may count on the grant until then. */
  validUntil = 0;
  /** The store is known to have had the grant at some time after this. */
  confirmedAt = 0;

  constructor(private readonly trustMs: number) {}

  /** The store has confirmed a request for `ms` that left at `sentAt`. */
  confirm(sentAt: number, ms: number): void {
    this.confirmedAt = Math.max(this.confirmedAt, sentAt);
    this.expiresAt = Math.max(this.expiresAt, sentAt + ms);
    this.validUntil = Math.max(this.validUntil, sentAt + dependableMs(ms, this.trustMs));
  }

  /**
   * When to ask again after `from`: in a third of the lease, rounded down so that leases of about
   * one age renew together. A fixed lease needs that only if it is longer than the store is trusted.
   */
  nextRenewal(from: number, { renew, leaseMs }: { renew: boolean; leaseMs: number }): number {
    if (!renew && this.expiresAt - from <= this.trustMs) return Infinity;
    const interval = (renew ? Math.min(leaseMs, this.trustMs) : this.trustMs) / 3;
    const step = Math.min(interval / 10, 100);
    return Math.floor((from + interval) / step) * step;
  }

  /** How soon to repeat a renewal that failed. */
  retryMs(leaseMs: number): number {
    return Math.min(leaseMs / 10, this.trustMs / 10, 500);
  }
}
