import { isObservable, Observable } from 'rxjs';
import type { Lock } from '../../core/lock.js';
import type { Call } from '../../core/scope/call.js';
import { LockHandle } from '../../core/scope/lock-handle.js';
import { permitFor } from '../../core/scope/reentry.js';
import { lockWhileSubscribed } from './locked-observable.js';
import type { Work } from './with-keys.js';

// The async stack ends at an Observable. But each of RxJS's operators keeps the subscriber that it
// feeds, so a locked Observable can tell that it is part of one that a holder has subscribed to.

const holders = new WeakMap<object, Call>();

/** As `lockWhileSubscribed`. It joins the lock of a locked Observable that it is piped into. */
export function lockedObservable(
  runLocked: (work: Work, cancelled: AbortSignal) => Promise<unknown>,
  produce: (lock: Lock) => unknown,
): Observable<unknown> {
  return new Observable((subscriber) => {
    let held: Lock;
    const run = (work: () => Promise<void>, cancelled: AbortSignal): Promise<unknown> => {
      const take = (): Promise<unknown> =>
        runLocked((lock) => {
          held = lock;
          return work();
        }, cancelled);
      return holdersFedBy(subscriber).reduce((next, call) => () => permitFor(call, next), take)();
    };
    return lockWhileSubscribed(run, () => subscribedBy(held, produce)).subscribe(subscriber);
  });
}

async function subscribedBy(lock: Lock, produce: (lock: Lock) => unknown): Promise<unknown> {
  const call = LockHandle.callOf(lock);
  if (call) call.scope!.isSubscription = true;
  const produced = await produce(lock);
  if (!call || !isObservable(produced)) return produced;
  return new Observable((subscriber) => {
    holders.set(subscriber, call);
    return produced.subscribe(subscriber);
  });
}

/** Under `strict` there are none, since only `reenter` joins. */
function holdersFedBy(subscriber: object): Call[] {
  for (let next = subscriber; next; next = Reflect.get(next, 'destination')) {
    const call = holders.get(next);
    if (call) return call.runtime.options.strict ? [] : [call];
  }
  return [];
}
