import { types } from 'node:util';
import { LockConfigError, LockLostError, StaleTokenError } from '../errors.js';
import type { Lease } from '../lease/lease.js';
import type { Lock } from '../lock.js';
import { quote } from '../options/keys.js';
import type { Call, GuardedCall, Hold, Outcome } from './call.js';
import { LockHandle } from './lock-handle.js';
import { explainTimeout, joinWaitingHolders, waitBehindHolder } from './reentry.js';
import type { FrameMark } from './scope.js';

/** Gets a call its keys, and resolves with the last one's lease. */
export type Acquire = (call: Call) => Promise<Lease>;

type Work<T> = (first: Lock) => T | PromiseLike<T>;

/** Takes the call's keys, runs `work` in their scope, and releases them. */
export function runCall<T>(call: Call, work: Work<T>, acquire: Acquire = takeKeys): Promise<T> {
  return runMarked.call(call.mark, call, work, acquire) as Promise<T>;
}

/** By this function's `this`, the async stack shows nested calls that their holder waits for them. */
async function runMarked<T>(
  this: FrameMark,
  call: Call,
  work: Work<T>,
  acquire: Acquire,
): Promise<T> {
  const { activity, scopes, guard } = call.parts;
  try {
    call.begin(await acquire(call));
  } catch (error) {
    if (error instanceof LockLostError && error === call.loss) guard.onNestedLoss(error);
    throw call.fail(explainTimeout(call, error));
  }
  const guarded = guard.watch(call);
  let outcome: Outcome<T>;
  activity.begin();
  try {
    outcome = { result: await scopes.run(call.scope, startWork<T>, call, work, guarded) };
    refuseLazyWork(outcome.result, call.settings.label);
  } catch (error) {
    outcome = { error };
  }
  const released = call.exit();
  if (call.settings.awaitRelease || call.handOver) await released;
  outcome = (guarded && (await guarded.judge(outcome))) ?? byOnLost(call, outcome);
  activity.end();
  if (!('error' in outcome)) return outcome.result;
  const { error } = outcome;
  // The guard knows the folded keys as it does any other.
  const isRefusal = error instanceof StaleTokenError || error instanceof LockLostError;
  throw isRefusal ? call.asTyped(error) : error;
}

/** Not the global, which an app may replace by one that the async stack can't follow. */
const NativePromise = (async () => {})().constructor as PromiseConstructor;

function startWork<T>(call: Call, work: Work<T>, guarded?: GuardedCall): Promise<T> {
  // A query builder starts only when its `then` is called, so that happens in the scope too.
  const start = (): Promise<T> => NativePromise.resolve(work(new LockHandle(call.first)));
  return guarded ? guarded.run(start) : start();
}

/** An Observable or a generator does its work when it is read, which is after its call has ended. */
export function refuseLazyWork(result: unknown, label: string): void {
  if (typeof result !== 'object' || result === null) return;
  if (types.isGeneratorObject(result)) {
    throw new LockConfigError(
      `${quote(label)} returned a generator, which would run after the lock's release. Read it to ` +
        `its end under the lock.`,
    );
  }
  // RxJS's own test. The core does not load RxJS. `in` first, as some proxies throw or invent members.
  if ('lift' in result && typeof Reflect.get(result, 'subscribe') === 'function') {
    throw new LockConfigError(
      `${quote(label)} returned an Observable, which would run after the lock's release. Return ` +
        `lastValueFrom(observable). Under @WithLock or @WithUserAssetLock, you can also declare the ` +
        `method without async, as returning Observable<T>, and import Observable as a value.`,
    );
  }
}

function byOnLost<T>({ loss, settings }: Call, outcome: Outcome<T>): Outcome<T> {
  if (!loss || 'error' in outcome || settings.onLost === 'return') return outcome;
  const { message, key, cause } = loss;
  return { error: new LockLostError(message, { key, cause, result: outcome.result }) };
}

/** Takes the call's one key, for the caller to release. */
export async function openHandle(call: Call, acquire: Acquire = takeKeys): Promise<Lock> {
  try {
    call.begin(await acquire(call));
  } catch (error) {
    throw call.fail(explainTimeout(call, error));
  }
  return new LockHandle(call.first);
}

/** With more keys than this, asking for one after another would take too many round trips. */
const FEW_KEYS = 8;
const MAX_KEYS_AT_ONCE = 128;

/** Waits for a call's keys in their order, and gives the last one's lease. */
function takeKeys(call: Call): Promise<Lease> {
  return call.mayJoinLater ? joinAndTake(call) : takeInOrder(call);
}

async function joinAndTake(call: Call): Promise<Lease> {
  await joinWaitingHolders(call);
  for (const hold of call.holds) hold.publishWait();
  return takeInOrder(call);
}

function takeInOrder(call: Call): Promise<Lease> {
  return call.holds.length === 1 ? waitFor(call.holds[0]!) : takeSeveral(call);
}

function waitFor(hold: Hold): Promise<Lease> {
  return !hold.parent && hold.call.holderOf(hold.key) ? waitBehindHolder(hold) : hold.wait();
}

async function takeSeveral(call: Call): Promise<Lease> {
  const { holds } = call;
  let batchSize = MAX_KEYS_AT_ONCE;
  for (const [i, hold] of holds.entries()) {
    if (hold.lease) continue;
    hold.take(await waitFor(hold));
    if (holds.length - i <= FEW_KEYS) continue;
    // What follows a busy key is given back, so where many are busy, fewer are tried.
    const kept = await takeFreeKeys(call, i + 1, batchSize);
    batchSize = Math.min(2 * kept + 2, MAX_KEYS_AT_ONCE);
  }
  return holds.at(-1)!.lease!;
}

/** Tries the next keys together. It keeps only those before the first miss, which keeps the order. */
async function takeFreeKeys(call: Call, from: number, count: number): Promise<number> {
  const holds = call.holds.slice(from, from + count);
  const firstNested = holds.findIndex((hold) => !hold.isRoot);
  if (firstNested >= 0) holds.length = firstNested;
  const once = {
    settings: { ...call.settings, waitMs: 0 },
    deadline: Math.min(performance.now(), call.deadline),
    isUnderLock: call.isUnderLock,
  };
  const { queues } = call.parts;
  const tries = await Promise.allSettled(holds.map(async ({ key }) => queues.wait(key, once)));
  let kept = 0;
  for (const [i, attempt] of tries.entries()) {
    if (attempt.status === 'rejected') continue;
    if (kept < i) void attempt.value.release(() => true);
    else holds[kept++]!.take(attempt.value);
  }
  return kept;
}
