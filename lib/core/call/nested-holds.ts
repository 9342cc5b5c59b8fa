import { LockConfigError, type LockLostError, LockTimeoutError } from '../errors.js';
import type { Lease } from '../lease/lease.js';
import type { CallSettings } from '../options/call-settings.js';
import { quote } from '../options/keys.js';
import { EXCLUSIVE, sameMode } from '../options/lock-mode.js';
import {
  type Waiter,
  WaitList,
  type WaitListEvents,
  type WaitListParts,
  type WaitRequest,
} from '../queue/wait-list.js';
import { timedOut } from '../support/failures.js';
import { CallbackTask } from '../support/scheduler.js';
import type { Scope, ScopedHold } from './scope.js';

/** What nesting needs of a hold, and below of its call. `Hold` and `Call` explain the members. */
interface NestedHold<H extends NestedHold<H>> extends ScopedHold {
  readonly call: NestedCall<H>;
  readonly root: H;
  readonly lease: Lease | undefined;
  parent: H | undefined;
  nested: NestedHolds<H> | undefined;
  waiter: Waiter<NestedRequest<H>> | undefined;
  nestedHolds(): NestedHolds<H>;
  take(lease: Lease): void;
}

interface NestedCall<H extends NestedHold<H>> extends WaitRequest {
  readonly holds: readonly H[];
  readonly enclosing: Scope<H> | undefined;
  readonly loss: LockLostError | undefined;
  readonly hasOverrun: boolean;
}

export interface NestedRequest<H> extends WaitRequest {
  readonly hold: H;
}

/**
 * The holds that have re-entered one parent. They run one at a time, since parallel nested calls
 * can lose an update just as strangers can. Only under a read lock without a limit do they share.
 */
export class NestedHolds<H extends NestedHold<H>> implements WaitListEvents<NestedRequest<H>> {
  readonly waiters: WaitList<NestedRequest<H>>;
  /** Those that run, those that wait here, and those whose call still waits for an earlier key. */
  private readonly holds = new Set<H>();
  private readonly admitted = new Set<H>();

  constructor(
    private readonly parts: WaitListParts,
    private readonly parent: H,
  ) {
    this.waiters = new WaitList(parts, this);
  }

  get size(): number {
    return this.holds.size;
  }

  toArray(): H[] {
    return [...this.holds];
  }

  add(hold: H): void {
    this.holds.add(hold);
    hold.parent = this.parent;
  }

  /** Throws if the hold can't enter at all. */
  wait(hold: H): Promise<Lease> {
    const { settings, deadline, loss } = hold.call;
    if (loss) throw loss;
    const { mode } = this.lease.settings;
    if (mode !== EXCLUSIVE && !sameMode(mode, settings.mode)) throw needsStrongerLock(hold.key);
    if (settings.signal?.aborted) throw settings.signal.reason;

    const waiter = this.waiters.join({ hold, settings, deadline, isUnderLock: true });
    hold.waiter = waiter;
    this.admitWaiters();
    if (waiter.list && settings.waitMs === 0) this.onDeadline(waiter);
    // A moment later, so that calls which only start a nested call and return have ended.
    const check = new CallbackTask(() => refuseIfDeadlocked(waiter));
    if (waiter.list) this.parts.timers.schedule(check, performance.now() + 1);
    return waiter.promise;
  }

  /** The hold's own nested holds take its place, so ended holds never form a chain. */
  remove(hold: H): void {
    this.holds.delete(hold);
    this.admitted.delete(hold);
    const { nested } = hold;
    hold.parent = hold.nested = hold.waiter = undefined;
    if (nested) {
      for (const child of nested.holds) this.add(child);
      for (const child of nested.admitted) this.admitted.add(child);
      this.waiters.prepend(nested.waiters);
    }
    this.admitWaiters();
  }

  onDeadline(waiter: Waiter<NestedRequest<H>>): void {
    const [sibling] = this.admitted;
    const holder = { owner: this.lease.owner, label: sibling?.call.settings.label };
    this.waiters.refuse(waiter, timedOut(this.parent.key, waiter.request.settings.waitMs, holder));
  }

  /** The call of the first hold, if every hold's call has run past its `maxHoldMs`. */
  firstIfAllOverran(): NestedCall<H> | undefined {
    for (const { call } of this.holds) if (!call.hasOverrun) return undefined;
    return this.holds.values().next().value?.call;
  }

  private get lease(): Lease {
    return this.parent.root.lease!;
  }

  private admitWaiters(): void {
    const { lease, waiters, admitted } = this;
    const shares = lease.settings.mode.limit === Infinity;
    for (let next = waiters.first; next && (shares || admitted.size === 0); next = waiters.first) {
      admitted.add(next.request.hold);
      waiters.admit(next, lease);
      next.request.hold.take(lease);
    }
  }
}

function refuseIfDeadlocked<H extends NestedHold<H>>(waiter: Waiter<NestedRequest<H>>): void {
  const { hold } = waiter.request;
  if (waiter.list && waitsForItself(hold.call))
    waiter.list.refuse(waiter, deadlockError(hold.key, hold.call.settings));
}

function needsStrongerLock(key: string): LockConfigError {
  const message =
    `Lock ${quote(key)} is held shared, so a nested call needs the same mode, limit and weight. ` +
    `Take the stronger lock in the outer call.`;
  return new LockConfigError(message, { key });
}

/**
 * Whether a waiting nested call is what keeps its own key busy. A call is taken to wait for the calls
 * made inside it, and while it waits, so do the siblings that queue behind it for any of its keys.
 */
function waitsForItself<H extends NestedHold<H>>(call: NestedCall<H>): boolean {
  const blocked = new Set([call]);
  // A set's iterator also visits what is added on the way.
  for (const current of blocked) {
    const enclosing = current.enclosing?.nearestOpen?.holds[0]?.call;
    if (enclosing) blocked.add(enclosing);
    for (const { state, parent } of current.holds) {
      if (state === 'waiting' || !parent) continue;
      for (const { request } of parent.nestedHolds().waiters.toArray()) {
        if (request.hold.call === call) return true;
        blocked.add(request.hold.call);
      }
    }
  }
  return false;
}

function deadlockError(key: string, { label }: CallSettings): LockTimeoutError {
  const message =
    `Lock ${quote(key)} can't be re-entered by ${quote(label)}: that would deadlock ` +
    `with a parallel nested call, which holds it and waits for a key of this one. Take the keys in ` +
    `one nested call, or in the same order in both.`;
  return new LockTimeoutError(message, { key });
}
