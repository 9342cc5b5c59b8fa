import { AsyncResource } from 'node:async_hooks';
import type { LockLostError } from '../errors.js';
import { channels } from '../events.js';
import { heldTooLong, type Lease, lostBy } from '../lease/lease.js';
import type { CallSettings } from '../options/call-settings.js';
import type { Runtime } from '../runtime/runtime.js';
import { CallbackTask, type Task } from '../runtime/scheduler.js';
import { unavailable } from '../waiting/wait-errors.js';
import type { WaitRequest } from '../waiting/wait-list.js';
import { Hold } from './hold.js';
import { checkCall, explainTimeout, findParent } from './reentry.js';
import { Scope } from './scope.js';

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
  readonly holds: readonly Hold[];
  /** The scope that the call was made in. */
  readonly enclosing: Scope | undefined;
  /** The scope of the call's own work. A handle from `acquire` has none. */
  scope: Scope | undefined;
  /** Losing one key is losing them all. */
  loss: LockLostError | undefined;
  /** The loss is that this nested call, or one around it, ran past its `maxHoldMs`. */
  hasOverrun = false;
  handOver: CallHandOver | undefined;

  private readonly reentryGroup: object;
  /** The caller's async context, for what the engine runs on the caller's behalf. */
  private readonly context = new AsyncResource('DistributedLock');
  /** Made on demand: most work never looks at its signal, and one is not cheap. */
  private controller: AbortController | undefined;
  private holdLimit: Task | undefined;

  /** `keys` are distinct and in locking order. Parents are found, and keep their leases, at once. */
  constructor(
    readonly runtime: Runtime,
    keys: readonly string[],
    readonly settings: CallSettings,
    readonly kind: 'scoped' | 'handle',
  ) {
    const context = runtime.scopes.getStore();
    this.deadline = this.startedAt + settings.waitMs;
    this.enclosing = context?.scope.nearestOpen;
    this.reentryGroup = context?.mayReenter ? context.scope.reentryGroup : {};
    if (this.enclosing) runtime.expiries.runDue(this.startedAt);
    const parents = keys.map((key) => findParent(this, key, context));
    checkCall(this, keys, parents);
    this.loss = parents.find((parent) => parent?.call.loss)?.call.loss;
    this.holds = keys.map((key, i) => new Hold(this, key, parents[i]));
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

  /** Throws if a lock is gone already. The work must start in the same tick as this check. */
  begin(lastLease: Lease): void {
    const { holds, runtime } = this;
    holds.at(-1)!.take(lastLease);
    const now = this.catchUp();
    for (const hold of holds) hold.lease!.verify(now);
    const { loss } = this;
    if (loss) {
      // Nothing has run, so only the loss of an enclosing call's lock is reported as one.
      const isOwn = holds.some((hold) => hold.isRoot && hold.key === loss.key);
      throw isOwn ? unavailable(loss.key!, loss) : loss;
    }
    if (this.kind === 'scoped') {
      this.scope = new Scope(holds, this.enclosing?.nearestOpen, this.reentryGroup);
    }
    for (const hold of holds) hold.begin(now);
    // A root hold's lease keeps this limit itself, also for nested calls that outlive this one.
    if (this.settings.maxHoldMs < Infinity && !holds.some((hold) => hold.isRoot)) {
      this.holdLimit = new CallbackTask(() => this.overrun());
      runtime.expiries.schedule(this.holdLimit, now + this.settings.maxHoldMs);
    }
  }

  /** Gives back the keys that it did get, and returns the error to throw. */
  fail(error: unknown): unknown {
    const explained = explainTimeout(this, error);
    for (const hold of this.holds) hold.fail(explained);
    return explained;
  }

  /** Lets go of all the keys. Once the result has settled, `loss` is final. */
  exit(): unknown {
    const now = this.catchUp();
    this.scope!.close();
    if (this.holdLimit) this.runtime.expiries.cancel(this.holdLimit);
    if (this.handOver) return this.handOver.finish();
    if (this.holds.length === 1) return this.holds[0]!.end(now);
    return Promise.all(this.holds.map(async (hold) => hold.end(now)));
  }

  /** Brings `loss` up to date with the clock: after a blocked event loop, timers are too late. */
  catchUp(): number {
    const now = performance.now();
    this.runtime.expiries.runDue(now);
    return now;
  }

  /** Marks this call and every call that re-entered it as lost, and only then tells them. */
  lose(error: LockLostError): void {
    if (this.loss) return;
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
    this.context.runInAsyncScope(() => this.runtime.detached(fn));
  }

  /** Only this call is over its `maxHoldMs`. The enclosing call keeps its lock. */
  private overrun(): void {
    this.hasOverrun = true;
    if (!this.loss) {
      const error = lostBy(this.holds[0]!.key, this.settings, heldTooLong(this.settings));
      this.lose(error);
      this.inContext(() => this.runtime.logger.warn(error.message));
    }
    for (const { root } of this.holds) root.loseIfOnlyOverrunRemains();
  }
}
