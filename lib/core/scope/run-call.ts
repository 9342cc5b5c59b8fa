import { types } from 'node:util';
import { LockConfigError, LockLostError, StaleTokenError } from '../errors.js';
import type { Outcome } from '../guard.js';
import type { Lease } from '../lease/lease.js';
import type { Lock } from '../lock.js';
import { quote } from '../options/keys.js';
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
  const start = (): Promise<T> => call.scope!.awaitWork(() => work(new LockHandle(call.first)));
  let outcome: Outcome<T>;
  activity.begin();
  try {
    outcome = { result: await scopes.run(call.scope, guarded ? () => guarded.run(start) : start) };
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
    throw call.fail(error);
  }
  return new LockHandle(call.first);
}
