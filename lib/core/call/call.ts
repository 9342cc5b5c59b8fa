import { type AsyncLocalStorage, AsyncResource } from 'node:async_hooks';
import type { Channel } from 'node:diagnostics_channel';
import { LockConfigError, LockError, type LockLostError, LockTimeoutError } from '../errors.js';
import { channels, type LockEvent } from '../events.js';
import { heldTooLong, type Lease, type LeaseHolder, lostBy } from '../lease/lease.js';
import type { FenceTransaction, HandOverOptions } from '../lock.js';
import type { CallSettings } from '../options/call-settings.js';
import { foldedKeys } from '../options/folded-keys.js';
import { quote } from '../options/keys.js';
import { EXCLUSIVE } from '../options/lock-mode.js';
import type { KeyQueues } from '../queue/key-queues.js';
import type { Waiter, WaitListParts, WaitRequest } from '../queue/wait-list.js';
import type { StoreConnection } from '../store.js';
import type { Activity } from '../support/activity.js';
import { unavailable, unsupported } from '../support/failures.js';
import type { RateLimitedLogger } from '../support/rate-limited-logger.js';
import { CallbackTask, type Scheduler, type Task } from '../support/scheduler.js';
import { NestedHolds, type NestedRequest } from './nested-holds.js';
import { type FrameMark, NO_SCOPE, Scope, type ScopeContext, type ScopedHold } from './scope.js';

/** What a call uses of its app's engine. It reaches the store only through the queues. */
export interface CallParts extends WaitListParts {
  /** Labels the engine's events. */
  readonly name: string | undefined;
  readonly strict: boolean;
  readonly inTransaction: (() => boolean) | undefined;
  /** Differs between engines, and between copies of the library. It shows in stack traces. */
  readonly framePrefix: string;
  readonly store: Pick<StoreConnection, 'supportsSharing'>;
  readonly queues: Pick<KeyQueues, 'wait'>;
  readonly scopes: AsyncLocalStorage<ScopeContext<Hold> | undefined>;
  readonly expiries: Scheduler;
  readonly activity: Activity;
  readonly logger: RateLimitedLogger;
  readonly guard: Guard;
  readonly beginHandOver: (call: Call, options?: HandOverOptions) => CallHandOver;
}

/** Runs `fn` under no lock. */
export function detached<T>({ scopes, guard }: CallParts, fn: () => T): T {
  return scopes.run(undefined, () => guard.detached(fn));
}

/** A hand-over that has taken the call's keys from it. */
export interface CallHandOver {
  ticket(): Promise<string>;
  /** The call is over. Resolves `false` if no ticket was made, and then frees the keys. */
  finish(): Promise<boolean>;
}

/** One request for one or more keys, from the first wait to the last release. */
export class Call implements WaitRequest {
  readonly startedAt = performance.now();
  readonly deadline: number;
  /** In locking order. Those on folded keys are among them. */
  readonly holds: readonly Hold[];
  /** The scope that the call was made in. */
  readonly enclosing: Scope<Hold> | undefined;
  /** The reach of the scopes whose locks the call may join, if they are waiting for it. */
  readonly joinLimit: number = NO_SCOPE;
  /** An enclosing call holds one of the keys, and only the async stack can tell if it waits. */
  readonly mayJoinLater: boolean;
  /** The scope of the call's own work. A handle from `acquire` has none. */
  scope: Scope<Hold> | undefined;
  /** Losing one key is losing them all. */
  loss: LockLostError | undefined;
  /** The loss is that this nested call, or one around it, ran past its `maxHoldMs`. */
  hasOverrun = false;
  handOver: CallHandOver | undefined;
  readonly mark: FrameMark = { [Symbol.toStringTag]: '' };

  private readonly permittedReach: number;
  /** The caller's async context, for what the engine runs on the caller's behalf. */
  private readonly context = new AsyncResource('DistributedLock');
  /** Made on demand: most work never looks at its signal, and one is not cheap. */
  private controller: AbortController | undefined;
  private holdLimit: Task | undefined;

  /** `keys` are distinct and in locking order. A ticket brings its own `folded` keys. */
  constructor(
    readonly parts: CallParts,
    keys: readonly string[],
    readonly settings: CallSettings,
    readonly kind: 'scoped' | 'handle',
    folded?: readonly string[],
  ) {
    const context = parts.scopes.getStore();
    this.deadline = this.startedAt + settings.waitMs;
    this.enclosing = context?.scope.nearestOpen;
    this.permittedReach = context?.reach ?? NO_SCOPE;
    if (context && this.isReentrant) {
      if (!parts.strict) this.joinLimit = 0;
      else if (context.isInReenter)
        this.joinLimit = Math.min(context.reach, context.scope.ownReach);
    }
    if (this.enclosing) parts.expiries.runDue(this.startedAt);
    this.holds = this.newHolds(keys, folded);

    const holders = this.holds.map(({ key }) => this.joinable(key));
    const own = this.holds[holders.indexOf(undefined)];
    if (own) this.checkCanTake(own);
    for (const [i, holder] of holders.entries()) {
      if (holder && holder.call.scope!.id >= this.permittedReach) this.holds[i]!.join(holder);
    }
    this.mayJoinLater = holders.some((holder, i) => holder && this.holds[i]!.isRoot);
    if (!this.mayJoinLater) for (const hold of this.holds) hold.publishWait();
  }

  /** The hold on the first key that the caller named. */
  get first(): Hold {
    return this.holds.find((hold) => hold.typed === hold)!;
  }

  get isReentrant(): boolean {
    return this.kind === 'scoped' && this.settings.reentrant;
  }

  get isUnderLock(): boolean {
    return this.enclosing !== undefined;
  }

  get signal(): AbortSignal {
    if (!this.controller) {
      this.controller = new AbortController();
      if (this.loss) this.controller.abort(this.loss);
    }
    return this.controller.signal;
  }

  /** The hold on `key` that the call was made under, whether or not the call may join it. */
  holderOf(key: string): Hold | undefined {
    return this.enclosing?.nearestOpen?.find(key);
  }

  /** That hold, if the call may join it once the holder is known to wait. */
  joinable(key: string): Hold | undefined {
    const holder = this.joinLimit === NO_SCOPE ? undefined : this.holderOf(key);
    return holder && holder.call.scope!.id >= this.joinLimit ? holder : undefined;
  }

  /** Throws if a lock is gone already. The work must start in the same tick as this check. */
  begin(lastLease: Lease): void {
    const { holds, parts } = this;
    holds.at(-1)!.take(lastLease);
    const now = this.catchUp();
    for (const hold of holds) hold.lease!.verify(now);
    const { loss } = this;
    if (loss) {
      // Nothing has run, so only the loss of an enclosing call's lock is reported as one.
      const isOwn = holds.some((hold) => hold.isRoot && hold.typed.key === loss.key);
      throw isOwn ? unavailable(loss.key!, loss) : loss;
    }
    const own = this.mayJoinLater && holds.find((hold) => hold.isRoot);
    if (own) this.checkCanTake(own);
    if (this.kind === 'scoped') {
      const enclosing = this.enclosing?.nearestOpen;
      this.scope = new Scope(holds, enclosing, this.permittedReach, this.mark, parts.framePrefix);
    }
    for (const hold of holds) hold.begin(now);
    // A root hold's lease keeps this limit itself, also for nested calls that outlive this one.
    if (this.settings.maxHoldMs < Infinity && !holds.some((hold) => hold.isRoot)) {
      this.holdLimit = new CallbackTask(() => this.overrun());
      parts.expiries.schedule(this.holdLimit, now + this.settings.maxHoldMs);
    }
  }

  /** Gives back the keys that it did get, and returns the error to throw. */
  fail(error: unknown): unknown {
    const typed = this.asTyped(error);
    for (const hold of this.holds) hold.fail(typed);
    return typed;
  }

  /** Lets go of all the keys. Once the result has settled, `loss` is final. */
  exit(): unknown {
    const now = this.catchUp();
    this.scope!.close();
    if (this.holdLimit) this.parts.expiries.cancel(this.holdLimit);
    if (this.handOver) return this.handOver.finish();
    if (this.holds.length === 1) return this.holds[0]!.end(now);
    return Promise.all(this.holds.map(async (hold) => hold.end(now)));
  }

  /** Lets go of one key and its folded keys, except those that the call's other keys still need. */
  async release(hold: Hold): Promise<boolean> {
    const now = this.catchUp();
    hold.isReleased = true;
    const isNeeded = (each: Hold): boolean =>
      each.isNamed || this.holds.some((other) => other.isNamed && other.folded?.includes(each));
    const unneeded = [...(hold.folded ?? []), hold].filter((each) => !isNeeded(each));
    if (unneeded.length === 0) return !this.loss;
    return (await Promise.all(unneeded.map(async (each) => each.end(now)))).every(Boolean);
  }

  /** An error about a folded key, told of the key that the caller named. Others stay as they are. */
  asTyped<E>(error: E): E {
    if (!(error instanceof LockError)) return error;
    const hold = this.holds.find(({ key, typed }) => key === error.key && typed.key !== key);
    if (!hold) return error;
    const { key } = hold.typed;
    const message = error.message.replaceAll(quote(hold.key), () => quote(key));
    const details = { key, cause: error.cause, result: Reflect.get(error, 'result') };
    return Reflect.construct(error.constructor, [message, details]);
  }

  /** Brings `loss` up to date with the clock: after a blocked event loop, timers are too late. */
  catchUp(): number {
    const now = performance.now();
    this.parts.expiries.runDue(now);
    return now;
  }

  /** Marks this call and every call that re-entered it as lost, and only then tells them. */
  lose(cause: LockLostError): void {
    if (this.loss) return;
    const error = this.asTyped(cause);
    this.loss = error;
    const lost: Call[] = [this];
    const running: Hold[] = [];
    // An array's iterator also visits what is added on the way.
    for (const { holds } of lost) {
      for (const hold of holds) {
        if (hold.state === 'held') running.push(hold);
        if (hold.state === 'ended') continue;
        for (const { call } of hold.nested?.toArray() ?? []) {
          if (call.loss) continue;
          call.loss = error;
          call.hasOverrun = this.hasOverrun;
          lost.push(call);
        }
      }
    }
    for (const { holds } of lost) for (const hold of holds) hold.stopWaiting(error);
    const now = performance.now();
    for (const hold of running) hold.inContext(() => hold.publishHeld(channels.loss, now, error));
    for (const call of lost) if (call.controller) call.interrupt();
  }

  /** Aborts the call's signal, which asks its work to stop. */
  interrupt(): void {
    const controller = (this.controller ??= new AbortController());
    this.inContext(() => controller.abort(this.loss));
  }

  /** Runs `fn` in the caller's async context, but under no lock, whoever it is that calls this. */
  inContext(fn: () => void): void {
    this.context.runInAsyncScope(() => detached(this.parts, fn));
  }

  private newHolds(keys: readonly string[], only: readonly string[] | undefined): Hold[] {
    const holds = keys.map((key) => new Hold(this, key));
    let byKey: Map<string, Hold> | undefined;
    for (const typed of holds) {
      const folded = only
        ? foldedKeys(typed.key, 'integer').filter((key) => only.includes(key))
        : foldedKeys(typed.key, this.settings.idType);
      if (folded.length === 0) continue;
      const all = (byKey ??= new Map(holds.map((hold) => [hold.key, hold])));
      typed.folded = folded.map((key) => {
        if (!all.has(key)) all.set(key, Object.assign(new Hold(this, key), { typed }));
        return all.get(key)!;
      });
    }
    return byKey ? [...byKey.keys()].sort().map((key) => byKey.get(key)!) : holds;
  }

  /** Refuses a call for which it can't be safe to take this key from the store. */
  private checkCanTake({ typed: { key } }: Hold): void {
    const { parts, settings } = this;
    if (settings.mode !== EXCLUSIVE && !parts.store.supportsSharing) {
      throw unsupported('read locks and semaphores', 'supportsSharing');
    }
    if (this.kind === 'handle' || settings.allowInTransaction) return;
    const isInTransaction: unknown = parts.inTransaction?.();
    if (!isInTransaction) return;
    if (isInTransaction instanceof Promise) {
      throw new LockConfigError('inTransaction must return a boolean, not a promise.');
    }
    throw new LockConfigError(
      `${quote(settings.label)} would take lock ${quote(key)} inside a transaction, and release it ` +
        `before the commit. Take the lock first: put it above @Transactional(), or on the caller that ` +
        `opens the transaction. If it guards nothing that the transaction writes, set ` +
        `allowInTransaction: true.`,
      { key },
    );
  }

  /** Only this call is over its `maxHoldMs`. The enclosing call keeps its lock. */
  private overrun(): void {
    this.hasOverrun = true;
    if (!this.loss) {
      const error = lostBy(this.first.key, this.settings, heldTooLong(this.settings));
      this.lose(error);
      this.inContext(() => this.parts.logger.warn(error.message));
    }
    for (const { root } of this.holds) root.loseIfOnlyOverrunRemains();
  }
}

let holdCount = 0;

/**
 * One call's hold on one key. A root hold has a lease from the store. A nested hold shares the lease
 * of an enclosing call's hold, its parent. The lease ends with the last hold that uses it.
 */
export class Hold implements LeaseHolder {
  state: ScopedHold['state'] = 'waiting';
  lease: Lease | undefined;
  /** A copy, since the lease takes a new token when it is passed on. */
  token = 0;
  /** When a parent ends first, its own parent takes over. So this is a running hold, or the root. */
  parent: Hold | undefined;
  nested: NestedHolds<Hold> | undefined;
  root: Hold = this;
  /** A nested hold's place among its siblings. */
  waiter: Waiter<NestedRequest<Hold>> | undefined;

  /** The hold that the caller knows this one by. It is another if this one is on a folded key. */
  typed: Hold = this;
  /** The call's holds on this key's folded keys. */
  folded: readonly Hold[] | undefined;
  /** The caller has released it. It stays held while it is the folded key of another hold. */
  isReleased = false;
  /** The guard's own record of this hold. A `WeakMap` would keep both until the next full collection. */
  guarded: object | undefined;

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

  nestedHolds(): NestedHolds<Hold> {
    return (this.nested ??= new NestedHolds<Hold>(this.call.parts, this));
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
    return call.parts.queues.wait(key, call);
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
    const { name } = this.call.parts;
    if (name) event.connection = name;
    channel.publish(Object.assign(event, details));
  }
}

/** How a call's work ended. */
export type Outcome<T> = { readonly result: T } | { readonly error: unknown };

/** Protects what holders write. The engine runs each call's work through it, and knows no database. */
export interface Guard {
  /** The call has its keys, and its work is about to start. */
  watch(call: Call): GuardedCall | undefined;
  /** A call did not run, since the lock that it joined is lost. That is a part of the holder's work. */
  onNestedLoss(loss: LockLostError): void;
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
