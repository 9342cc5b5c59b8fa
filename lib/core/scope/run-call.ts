import { LockLostError } from '../errors.js';
import type { Outcome } from '../guard.js';
import type { Lease } from '../lease/lease.js';
import type { Lock } from '../lock.js';
import type { Call } from './call.js';
import { LockHandle } from './lock-handle.js';
import { takeKeys } from './take-keys.js';

/** Gets a call its keys, and resolves with the last one's lease. */
export type Acquire = (call: Call) => Promise<Lease>;

/** Takes the call's keys, runs `work` in their scope, and releases them. */
export async function runCall<T>(
  call: Call,
  work: (first: Lock) => T | PromiseLike<T>,
  acquire: Acquire = takeKeys,
): Promise<T> {
  const { activity, scopes, options } = call.runtime;
  try {
    call.begin(await acquire(call));
  } catch (error) {
    throw call.fail(error);
  }
  const guarded = options.guard?.watch(call);
  // A query builder starts only when its `then` is called, so that happens in the scope too.
  const start = (): Promise<T> => Promise.resolve(work(new LockHandle(call.holds[0]!)));
  let outcome: Outcome<T>;
  activity.begin();
  try {
    outcome = { result: await scopes.run(call.scope, guarded ? () => guarded.run(start) : start) };
  } catch (error) {
    outcome = { error };
  }
  const released = call.exit();
  if (call.settings.awaitRelease || call.handOver) await released;
  outcome = (guarded && (await guarded.judge(outcome))) ?? byOnLost(call, outcome);
  activity.end();
  if ('error' in outcome) throw outcome.error;
  return outcome.result;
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
    throw call.fail(error);
  }
  return new LockHandle(call.holds[0]!);
}
