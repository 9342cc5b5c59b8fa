import { LockLostError } from '../errors.js';
import type { LockHolder, LockLogger } from '../lock.js';
import type { CallSettings } from '../options/call-settings.js';
import { quote } from '../options/keys.js';
import type { StoreConnection, StoreError } from '../store.js';
import type { Activity } from '../support/activity.js';
import { outsideCallers } from '../support/async.js';
import { asStoreError } from '../support/failures.js';
import { CallbackTask, type Scheduler, Task } from '../support/scheduler.js';
import { canPass, type PassAllowance } from './local-pass.js';
import type { Owners } from './owners.js';

/** If a caller that was passed the lease stays this long after the last pass, a renewal names it. */
const RENAME_AFTER_MS = 20;

export const KEY_REMOVED = 'its key was removed';

/** The store's answer to a claim. */
export interface Grant {
  readonly owner: string;
  readonly token: number;
  /** When the request for it left. */
  readonly sentAt: number;
  readonly passes: PassAllowance | undefined;
}

export interface LeaseHolder {
  /** Runs `fn` in the holder's own async context. */
  inContext(fn: () => void): void;
  onLoss(error: LockLostError): void;
}

/** What a lease uses of its app's engine. */
export interface LeaseParts {
  readonly store: Pick<StoreConnection, 'renew' | 'reinstate' | 'trustMs'>;
  readonly timers: Scheduler;
  readonly expiries: Scheduler;
  readonly activity: Activity;
  readonly owners: Owners;
  readonly logger: LockLogger;
}

/** The app's leases on one key. */
export interface LeaseGroup {
  readonly key: string;
  passOn(lease: Lease): boolean;
  remove(lease: Lease): void;
  release<T>(
    owner: string,
    retryUntil: number,
    conclude: (found?: boolean) => T | Promise<T>,
  ): Promise<T>;
}

type State =
  | { name: 'held' }
  | { name: 'lost'; error: LockLostError }
  /** Lost, and the key is left to expire, since the app closed while the work was running. */
  | { name: 'abandoned'; error: LockLostError }
  | { name: 'ended' };

const HELD: State = { name: 'held' };
const ENDED: State = { name: 'ended' };

/**
 * One grant, renewed until it is released or lost. It always ends here before it ends in the store,
 * and once lost it stays lost, whatever a late reply says. As a task, it is its own expiry.
 */
export class Lease extends Task {
  readonly owner: string;
  token: number;
  holder: LeaseHolder | undefined;
  /** Set if the store names another caller than the one that has the lease now. */
  renamedTo: LockHolder | undefined;

  private state = HELD;
  private heldUpBy: string | undefined;
  private since = Date.now();
  private holdUntil = Infinity;
  private passes: PassAllowance | undefined;
  private renewalFailure: StoreError | undefined;
  private readonly term: LeaseTerm;
  private readonly renewal = new CallbackTask(() => void this.renew());

  constructor(
    private readonly parts: LeaseParts,
    private readonly group: LeaseGroup,
    public settings: CallSettings,
    grant: Grant,
  ) {
    super();
    this.owner = grant.owner;
    this.token = grant.token;
    this.passes = grant.passes;
    this.term = new LeaseTerm(trustMsOf(parts.store));
    this.term.confirm(grant.sentAt, settings.leaseMs);
    parts.activity.begin();
    this.scheduleExpiry();
    this.renewBy(this.term.nextRenewal(grant.sentAt, settings));
  }

  get isLive(): boolean {
    return this.state === HELD;
  }

  get loss(): LockLostError | undefined {
    return 'error' in this.state ? this.state.error : undefined;
  }

  describe(): LockHolder {
    const label = this.heldUpBy ?? this.settings.label;
    return { owner: this.owner, token: this.token, label, since: this.since };
  }

  /** While the holder waits for somebody else, those who wait for it are told of that one. */
  blame(label: string | undefined): void {
    this.heldUpBy = label;
    this.renamedTo = this.describe();
    this.renewBy(0);
  }

  /** Starts the clock of `maxHoldMs`, which does not count the wait for a call's other keys. */
  beginWork(now: number): void {
    if (this.settings.maxHoldMs === Infinity) return;
    this.holdUntil = now + this.settings.maxHoldMs;
    this.scheduleExpiry();
  }

  /** The expiry is due. */
  run(now: number): void {
    this.verify(now);
  }

  /** Loses the lease if its time is up. */
  verify(now: number): void {
    if (now >= this.holdUntil) this.lose(heldTooLong(this.settings));
    else if (now >= this.term.validUntil) this.lose('its lease ran out', this.renewalFailure);
  }

  /** Never rejects: a failure is tried again, until the lease runs out. */
  async renew(): Promise<void> {
    const now = performance.now();
    this.verify(now);
    if (!this.isLive) return;
    const { leaseMs, renew } = this.settings;
    // Planned before the reply, so that one unanswered renewal does not hold up the next.
    this.parts.timers.schedule(this.renewal, this.term.nextRenewal(now, this.settings));
    // What is left is asked for again too, as a failover may have lost an extension.
    const leftMs = Math.ceil(this.term.expiresAt - now);
    const failure = await this.prolong(Math.max(leftMs, renew ? leaseMs : 0));
    if (!failure) return;
    this.renewalFailure = failure;
    this.renewBy(performance.now() + this.term.retryMs(leaseMs));
  }

  /** The store may have lost the grant: passes it on no more, and asks at the next opportunity. */
  doubt(): void {
    this.passes = undefined;
    this.renewBy(0);
  }

  /** Resolves with the store's failure, if any. A loss is reported the usual way. */
  extend(ms: number): Promise<StoreError | undefined> {
    this.passes = undefined; // The next caller did not ask for so long a lease.
    return this.prolong(ms);
  }

  /** Gives the lease to the next caller, if the allowance lasts and that caller wants just this. */
  passTo(settings: CallSettings): boolean {
    const { passes } = this;
    const token = passes && canPass(this.settings, settings) ? passes.take() : undefined;
    if (token === undefined) return false;
    this.settings = settings;
    this.heldUpBy = undefined;
    this.token = token;
    this.since = Date.now();
    this.holdUntil = Infinity;
    this.scheduleExpiry();
    this.rename();
    return true;
  }

  /** The store names the caller that asked. This tells it of the one that has the lease. */
  rename(): void {
    this.renamedTo = this.describe();
    this.renewBy((this.passes?.endsAt ?? performance.now()) + RENAME_AFTER_MS);
  }

  /**
   * Calls `conclude` with the loss, if the lease did not last until now, and returns its result: at
   * once, unless the store has to be asked.
   */
  release<T>(conclude: (loss?: LockLostError) => T): T | Promise<T> {
    const now = performance.now();
    this.holder = undefined;
    this.verify(now);
    const { state, term, owner, parts } = this;
    if (state.name === 'abandoned') return conclude(state.error);
    const retryUntil = Math.max(term.expiresAt, now + this.settings.leaseMs);
    if (state.name === 'lost') {
      // The store may still have the grant, and keep others waiting.
      parts.owners.unprotect(owner);
      return this.group.release(owner, retryUntil, () => conclude(state.error));
    }
    if (this.group.passOn(this)) return conclude();

    const onAnswer = (wasKept?: boolean): T => {
      parts.activity.end();
      // A release that failed, or came late enough to find the grant expired, says nothing of the work.
      if (wasKept !== false || performance.now() >= term.validUntil) return conclude();
      const loss = this.lossError(KEY_REMOVED);
      parts.logger.warn(loss.message);
      return conclude(loss);
    };
    // If a missing grant can be put back, for the shortest time, nobody else has had the key.
    const concluded = this.group.release(owner, retryUntil, (found) =>
      found === false ? this.reinstate(1).then(onAnswer, () => onAnswer(false)) : onAnswer(found),
    );
    this.end(ENDED);
    return concluded;
  }

  lose(reason: string, cause?: Error): void {
    if (!this.isLive) return;
    const { parts, holder } = this;
    const error = this.lossError(reason, cause);
    this.protectGrant();
    this.end({ name: 'lost', error });
    parts.activity.end();
    holder?.onLoss(error);
    const log = (): void => parts.logger.warn(`${error.message} ${cause?.message ?? ''}`.trim());
    if (holder) holder.inContext(log);
    else outsideCallers(log);
  }

  abandon(reason: string): void {
    this.lose(reason);
    if (this.state.name === 'lost') this.state = { name: 'abandoned', error: this.state.error };
  }

  /** Stops renewing but leaves the grant in the store, for a hand-over to transfer. */
  endForHandOver(): void {
    this.holder = undefined;
    this.protectGrant();
    this.end(ENDED);
    this.parts.activity.end();
  }

  private async prolong(ms: number): Promise<StoreError | undefined> {
    const sentAt = performance.now();
    try {
      let found = await this.parts.store.renew(this.group.key, this.owner, ms, this.renamedTo);
      if (!found && this.isLive) {
        const leftMs = Math.ceil(this.term.expiresAt - performance.now());
        found = await this.reinstate(Math.max(ms, leftMs));
      }
      return this.onRenewal(found, sentAt, ms);
    } catch (cause) {
      return asStoreError(cause);
    }
  }

  /** Asks the store to put back the grant, in case it was lost in a restart or a failover. */
  private async reinstate(leaseMs: number): Promise<boolean> {
    const { owner, token } = this;
    const { mode, label } = this.settings;
    const unconfirmedMs = performance.now() - this.term.confirmedAt;
    const grant = { owner, mode, leaseMs, label, token, unconfirmedMs };
    return (await this.parts.store.reinstate?.(this.group.key, grant)) ?? false;
  }

  private onRenewal(found: boolean, sentAt: number, ms: number): undefined {
    this.verify(performance.now());
    if (!found) this.lose(KEY_REMOVED);
    if (!this.isLive) return;
    this.renewalFailure = undefined;
    this.term.confirm(sentAt, ms);
    this.scheduleExpiry();
    this.renewBy(this.term.nextRenewal(sentAt, this.settings));
  }

  private renewBy(at: number): void {
    const { renewal } = this;
    if (!this.isLive || (renewal.isScheduled && renewal.dueAt <= at)) return;
    this.parts.timers.schedule(renewal, at);
  }

  private scheduleExpiry(): void {
    this.parts.expiries.schedule(this, Math.min(this.term.validUntil, this.holdUntil));
  }

  /** A renewal that is still on its way may keep the grant for one more lease. */
  private protectGrant(): void {
    const until = Math.max(this.term.expiresAt, performance.now()) + this.settings.leaseMs;
    this.parts.owners.protect(this.owner, until);
  }

  private lossError(reason: string, cause?: Error): LockLostError {
    return lostBy(this.group.key, this.settings, reason, cause);
  }

  private end(state: State): void {
    this.state = state;
    this.parts.expiries.cancel(this);
    this.parts.timers.cancel(this.renewal);
    this.group.remove(this);
  }
}

export function heldTooLong({ maxHoldMs }: CallSettings): string {
  return `it was held for maxHoldMs (${maxHoldMs} ms)`;
}

export function lostBy(
  key: string,
  { label }: CallSettings,
  reason: string,
  cause?: unknown,
): LockLostError {
  const message = `Lock ${quote(key)} was lost by ${quote(label)}: ${reason}.`;
  return new LockLostError(message, { key, cause });
}

export function trustMsOf(store: Pick<StoreConnection, 'trustMs'>): number {
  return store.trustMs ?? Infinity;
}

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
class LeaseTerm {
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
