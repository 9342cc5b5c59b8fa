import type { Channel } from 'node:diagnostics_channel';
import { type LockLostError, LockTimeoutError } from '../errors.js';
import { channels, type LockEvent } from '../events.js';
import { heldTooLong, type Lease, type LeaseHolder } from '../lease/lease.js';
import type { Waiter } from '../waiting/wait-list.js';
import type { Call } from './call.js';
import { NestedHolds, type NestedRequest } from './nested-holds.js';
import { holderOf, waitBehindHolder } from './reentry.js';

let holdCount = 0;

/**
 * One call's hold on one key. A root hold has a lease from the store. A nested hold shares the lease
 * of an enclosing call's hold, its parent. The lease ends with the last hold that uses it.
 */
export class Hold implements LeaseHolder {
  /** `taken`: it has the lease, but its call still waits for other keys. */
  state: 'waiting' | 'taken' | 'held' | 'ended' = 'waiting';
  lease: Lease | undefined;
  /** A copy, since the lease takes a new token when it is passed on. */
  token = 0;
  /** When a parent ends first, its own parent takes over. So this is a running hold, or the root. */
  parent: Hold | undefined;
  nested: NestedHolds | undefined;
  root: Hold = this;
  /** A nested hold's place among its siblings. */
  waiter: Waiter<NestedRequest> | undefined;

  /** The hold that the caller knows this one by. It is another if this one is on a folded key. */
  typed: Hold = this;
  /** The call's holds on this key's folded keys. */
  folded: readonly Hold[] | undefined;
  /** The caller has released it. It stays held while it is the folded key of another hold. */
  isReleased = false;

  private readonly id = ++holdCount;
  private outcome: boolean | Promise<boolean> | undefined;
  private acquiredAt = 0;

  constructor(
    readonly call: Call,
    readonly key: string,
  ) {}

  /** The caller asked for this key, and has not released it. */
  get isNamed(): boolean {
    return this.typed === this && !this.isReleased;
  }

  get isRoot(): boolean {
    return this.root === this;
  }

  nestedHolds(): NestedHolds {
    return (this.nested ??= new NestedHolds(this));
  }

  /** Makes this a nested hold. From now on it keeps the parent's lease alive. */
  join(parent: Hold): void {
    this.root = parent.root;
    parent.nestedHolds().add(this);
    this.call.loss ??= parent.call.loss;
  }

  publishWait(): void {
    if (channels.wait.hasSubscribers) this.publish(channels.wait, {});
  }

  /** Waits for the key: behind the parent's other nested calls, or else in the key's queue. */
  wait(): Promise<Lease> {
    const { call, key, parent } = this;
    if (parent) return parent.nestedHolds().wait(this);
    return holderOf(call, key) ? waitBehindHolder(this) : call.runtime.queues.wait(key, call);
  }

  /** Ends a nested hold's wait for its siblings, if it is waiting for them. */
  stopWaiting(error: LockLostError): void {
    this.waiter?.list?.refuse(this.waiter, error);
  }

  take(lease: Lease): void {
    this.state = 'taken';
    this.lease = lease;
    this.token = lease.token;
    if (this.isRoot) lease.holder = this;
    const { loss } = lease;
    if (loss) this.call.lose(loss);
  }

  /** The call has all its keys, and its work starts. */
  begin(now: number): void {
    this.state = 'held';
    this.acquiredAt = now;
    if (this.isRoot) this.lease!.beginWork(now);
    if (channels.acquire.hasSubscribers) {
      this.publish(channels.acquire, { waitedMs: now - this.call.startedAt, token: this.token });
    }
  }

  /** The call did not get all its keys. */
  fail(error: unknown): void {
    const channel = error instanceof LockTimeoutError ? channels.timeout : channels.failure;
    if (channel.hasSubscribers) {
      this.publish(channel, { waitedMs: performance.now() - this.call.startedAt, error });
    }
    // Not awaited, as the wait must end on time.
    void this.leave(() => true);
  }

  /** Ends the hold, and tells whether the lock was held throughout. Repeating it changes nothing. */
  end(now: number): boolean | Promise<boolean> {
    const { call } = this;
    if (this.state !== 'ended') this.lease!.verify(now);
    // An event's subscriber may come back here before the outcome is set.
    if (this.state === 'ended') return this.outcome ?? !call.loss;
    const wasLost = call.loss !== undefined;
    return (this.outcome = this.leave((loss) => {
      if (loss && !wasLost) {
        call.inContext(() => this.publishHeld(channels.loss, now, call.asTyped(loss)));
        call.lose(loss);
      }
      this.publishHeld(channels.release, now);
      return !loss && !wasLost;
    }));
  }

  /** Ends a root hold without releasing its grant. */
  endForHandOver(now: number): void {
    this.state = 'ended';
    this.lease!.endForHandOver();
    this.publishHeld(channels.release, now);
  }

  inContext(fn: () => void): void {
    this.call.inContext(fn);
  }

  onLoss(error: LockLostError): void {
    // A call that has let go of this key has lost nothing, but the calls nested in it have.
    if (this.state !== 'ended') return this.call.lose(error);
    for (const { call } of this.nested?.toArray() ?? []) call.lose(error);
  }

  /** Stops renewing a lease that is left only to nested calls which are past their `maxHoldMs`. */
  loseIfOnlyOverrunRemains(): void {
    const overrun = this.state === 'ended' ? this.nested?.firstIfAllOverran() : undefined;
    if (overrun) this.lease!.lose(heldTooLong(overrun.settings));
  }

  publishHeld(channel: Channel, now: number, error?: LockLostError): void {
    if (!channel.hasSubscribers) return;
    this.publish(channel, {
      waitedMs: this.acquiredAt - this.call.startedAt,
      heldMs: now - this.acquiredAt,
      token: this.token,
      ...(error && { error }),
    });
  }

  private leave(conclude: (loss?: LockLostError) => boolean): boolean | Promise<boolean> {
    const { root } = this;
    this.state = 'ended';
    this.parent?.nestedHolds().remove(this);
    if (root.state !== 'ended' || !root.lease) return conclude();
    if (!root.nested?.size) return root.lease.release(conclude);
    root.loseIfOnlyOverrunRemains();
    return conclude();
  }

  private publish(channel: Channel, details: Partial<LockEvent>): void {
    if (this.typed !== this) return;
    const { template, label, mode } = this.call.settings;
    const { id, key } = this;
    const event: LockEvent = {
      id,
      key,
      template,
      label,
      mode: mode.access,
      reentered: !this.isRoot,
    };
    const { name } = this.call.runtime.options;
    if (name) event.connection = name;
    channel.publish(Object.assign(event, details));
  }
}
