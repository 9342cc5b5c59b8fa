import { LockTimeoutError } from '../errors.js';
import type { Lease } from '../lease/lease.js';
import { quote } from '../options/keys.js';
import { CallbackTask } from '../support/scheduler.js';
import type { Call, CallParts, Hold } from './call.js';
import { NO_SCOPE, type Scope } from './scope.js';

// A call joins an enclosing call's lock only if that call is waiting for it. Either the async stack
// shows that, or the call is made inside `reenter`, and the stack showed it of `reenter` itself.
// Every other call queues for the key like a stranger.

/** A caller's `await` is attached within the first count. Layers of thenables need the second. */
const MICROTASKS_BEFORE_LOOKS = [2, 32];
const LONGEST_PAUSE_MS = 1000;
/** A wait behind the call's own holder is logged after this long, since it may never end. */
const SUSPICIOUS_WAIT_MS = 3000;

/** Runs `fn` with permission to join the locks of the calls that wait for it, until it settles. */
export async function reenter<T>(parts: CallParts, fn: () => T | PromiseLike<T>): Promise<T> {
  const context = parts.scopes.getStore();
  const scope = context?.scope.nearestOpen;
  if (!context || !scope) return fn();
  // Under `strict`, a permission passes only through calls that had one themselves.
  const wanted = parts.strict ? scope.id : scope.outermostId;
  let { reach } = context;
  // No stack shows what a subscriber waits for, so under an Observable the context has to do.
  if (scope.isSubscription && !scope.isBorrowed()) reach = Math.min(reach, scope.ownReach);
  for (const count of MICROTASKS_BEFORE_LOOKS) {
    await microtasks(count);
    reach = Math.min(reach, scope.reachOfWaiting(wanted));
    if (reach <= wanted) break;
  }
  return permit(parts, scope, reach, fn);
}

/** As `reenter`, for the library's own steps, of which it is known that `holder` waits for them. */
export function permitFor<T>(holder: Call, fn: () => Promise<T>): Promise<T> {
  const { parts } = holder;
  const [own, current] = [holder.scope!, parts.scopes.getStore()?.scope];
  if (!own.isOpen) return fn();
  return permit(parts, current?.isWithin(own) ? current : own, own.ownReach, fn);
}

/** Lets the calls that `fn` makes join `scope` and those around it, out to the one with id `reach`. */
async function permit<T>(
  { scopes }: CallParts,
  scope: Scope<Hold>,
  reach: number,
  fn: () => T | PromiseLike<T>,
): Promise<T> {
  const permission = { scope, reach, isInReenter: true };
  try {
    return await scopes.run(permission, () => Promise.resolve(fn()));
  } finally {
    permission.reach = NO_SCOPE;
    permission.isInReenter = false;
  }
}

/** Joins the locks of the holders that await the call from its start. */
export async function joinWaitingHolders(call: Call): Promise<void> {
  for (const count of MICROTASKS_BEFORE_LOOKS) {
    await microtasks(count);
    const holds = call.holds.filter((hold) => hold.isRoot && call.joinable(hold.key));
    const awaited = awaitedHolds(call, holds);
    for (const [hold, holder] of awaited) hold.join(holder);
    if (awaited.length === holds.length) return;
  }
}

/** Queues for a key that an enclosing call holds, and joins if that call begins to wait meanwhile. */
export async function waitBehindHolder(hold: Hold): Promise<Lease> {
  const { call, key } = hold;
  const { parts, settings, deadline } = call;
  const leave = new AbortController();
  const signal = settings.signal ? AbortSignal.any([settings.signal, leave.signal]) : leave.signal;
  const request = { settings: { ...settings, signal }, deadline, isUnderLock: true };
  const queued = parts.queues.wait(key, request);

  let wake: () => void;
  let isOver = false;
  const pause = new CallbackTask(() => wake());
  const end = (): void => {
    isOver = true;
    parts.timers.cancel(pause);
    wake();
  };
  queued.then(end, end);
  for (;;) {
    parts.timers.schedule(pause, nextLookAt(call));
    await new Promise<void>((resolve) => (wake = resolve));
    const holder = call.holderOf(key);
    if (isOver || !holder) return queued;
    if (call.joinable(key) && awaitedHolds(call, [hold]).length > 0) {
      leave.abort();
      // The queue may have let it in during this very tick.
      queued.then((lease) => lease.release(() => true), end);
      hold.join(holder);
      return hold.wait();
    }
    if (performance.now() - call.startedAt >= SUSPICIOUS_WAIT_MS) {
      const waits = `${quote(settings.label)} still waits for lock ${quote(hold.typed.key)}.`;
      warn(call, `${waits} ${cure(call, holder)}`);
    }
  }
}

/** Adds the cure to a timeout behind the call's own enclosing call. */
export function explainTimeout(call: Call, error: unknown): unknown {
  if (!(error instanceof LockTimeoutError)) return error;
  const { key } = error;
  const hasQueued = call.holds.some((hold) => hold.key === key && hold.isRoot);
  const holder = hasQueued ? call.holderOf(key!) : undefined;
  if (!holder) return error;
  const explained = new LockTimeoutError(`${error.message} ${cure(call, holder)}`, { key });
  // A 409 is not logged, and this one would come on every request. A call that can never join and
  // does not wait, such as `tryAcquire`, only asked whether the key is free.
  if (call.isReentrant || call.settings.waitMs > 0) warn(call, call.asTyped(explained).message);
  return explained;
}

/** Those of the holds whose holder is waiting for the running function, each with that holder. */
function awaitedHolds(call: Call, holds: readonly Hold[]): [Hold, Hold][] {
  if (holds.length === 0) return [];
  const pairs = holds.map((hold): [Hold, Hold] => [hold, call.holderOf(hold.key)!]);
  const ids = pairs.map(([, holder]) => holder.call.scope!.id);
  const reach = call.enclosing!.reachOfWaiting(Math.min(...ids));
  return pairs.filter((_, i) => ids[i]! >= reach);
}

/** Looks get rarer as the wait gets longer, and one comes just before the deadline. */
function nextLookAt({ startedAt, deadline }: Call): number {
  const now = performance.now();
  const next = now + Math.min(Math.max((now - startedAt) / 2, 1), LONGEST_PAUSE_MS);
  return now < deadline - 2 ? Math.min(next, deadline - 2) : next;
}

function warn({ parts, settings }: Call, message: string): void {
  parts.logger.warnOnce(`reenter ${settings.label}`, message);
}

function cure(call: Call, holder: Hold): string {
  const behind = `The call is behind its own enclosing call, ${quote(holder.call.settings.label)}`;
  if (!call.isReentrant) {
    return (
      `${behind}. A handle, a job and a call with reentrant: false never join a lock, not even ` +
      `inside locks.reenter(). Use withLock, or make the call after the release.`
    );
  }
  const where =
    'The holder must itself await reenter, so put it around a transaction, a callback or an ' +
    'Observable, not inside one.';
  return call.parts.strict
    ? `${behind}. To join that lock under strict, make this call, and each locked call on the way ` +
        `to it, inside locks.reenter(() => …). ${where}`
    : `${behind}, which was not seen to await it. If it does, make the call inside ` +
        `locks.reenter(() => …). ${where}`;
}

/** Lets the caller's callers attach to its promise. Timers would not do, as tests replace them. */
async function microtasks(count: number): Promise<void> {
  for (let i = 0; i < count; i++) await Promise.resolve();
}
