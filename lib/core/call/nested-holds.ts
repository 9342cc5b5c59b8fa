import { LockConfigError, LockTimeoutError } from '../errors.js';
import type { Lease } from '../lease/lease.js';
import { quote } from '../options/keys.js';
import { EXCLUSIVE, sameMode } from '../options/lock-mode.js';
import {
  type Waiter,
  WaitList,
  type WaitListEvents,
  type WaitRequest,
} from '../queue/wait-list.js';
import { timedOut } from '../support/failures.js';
import { CallbackTask } from '../support/scheduler.js';
import type { Call, Hold } from './call.js';

export interface NestedRequest extends WaitRequest {
  readonly hold: Hold;
}

/**
 * The holds that have re-entered one parent. They run one at a time, since parallel nested calls
 * can lose an update just as strangers can. Only under a read lock without a limit do they share.
 */
export class NestedHolds implements WaitListEvents<NestedRequest> {
  readonly waiters: WaitList<NestedRequest>;
  /** Those that run, those that wait here, and those whose call still waits for an earlier key. */
  private readonly holds = new Set<Hold>();
  private readonly admitted = new Set<Hold>();

  constructor(private readonly parent: Hold) {
    this.waiters = new WaitList(parent.call.runtime, this);
  }

  get size(): number {
    return this.holds.size;
  }

  toArray(): Hold[] {
    return [...this.holds];
  }

  add(hold: Hold): void {
    this.holds.add(hold);
    hold.parent = this.parent;
  }

  /** Throws if the hold can't enter at all. */
  wait(hold: Hold): Promise<Lease> {
    const { settings, deadline, loss, runtime } = hold.call;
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
    if (waiter.list) runtime.timers.schedule(check, performance.now() + 1);
    return waiter.promise;
  }

  /** The hold's own nested holds take its place, so ended holds never form a chain. */
  remove(hold: Hold): void {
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

  onDeadline(waiter: Waiter<NestedRequest>): void {
    const [sibling] = this.admitted;
    const holder = { owner: this.lease.owner, label: sibling?.call.settings.label };
    this.waiters.refuse(waiter, timedOut(this.parent.key, waiter.request.settings.waitMs, holder));
  }

  /** The call of the first hold, if every hold's call has run past its `maxHoldMs`. */
  firstIfAllOverran(): Call | undefined {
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

function refuseIfDeadlocked(waiter: Waiter<NestedRequest>): void {
  const { hold } = waiter.request;
  if (waiter.list && waitsForItself(hold.call)) waiter.list.refuse(waiter, deadlockError(hold));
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
function waitsForItself(call: Call): boolean {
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

function deadlockError({ key, call }: Hold): LockTimeoutError {
  const message =
    `Lock ${quote(key)} can't be re-entered by ${quote(call.settings.label)}: that would deadlock ` +
    `with a parallel nested call, which holds it and waits for a key of this one. Take the keys in ` +
    `one nested call, or in the same order in both.`;
  return new LockTimeoutError(message, { key });
}
