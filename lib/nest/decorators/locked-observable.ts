import {
  fromEvent,
  isObservable,
  type MonoTypeOperatorFunction,
  Observable,
  of,
  takeUntil,
} from 'rxjs';
import type { Call } from '../../core/call/call.js';
import { LockHandle } from '../../core/call/lock-handle.js';
import { permitFor } from '../../core/call/reentry.js';
import type { Lock } from '../../core/lock.js';
import { contexts, currentCall } from '../../fencing/fenced-call.js';
import type { Work } from './stacked-locks.js';

/** True only during one `unsubscribe()`, which reaches every source before it returns. */
let mustFinishLockedWork = false;

/**
 * The Observable of `produce`, under a lock from subscription until it ends. Unsubscribing cancels
 * the wait, or releases the lock. Completion and errors are passed on after the release. It joins
 * the lock of a locked Observable that it is piped into.
 */
export function lockedObservable(
  runLocked: (work: Work, cancelled: AbortSignal) => Promise<unknown>,
  produce: (lock: Lock) => unknown,
): Observable<unknown> {
  return new Observable((subscriber) => {
    const cancel = new AbortController();
    const { signal } = cancel;
    // What the subscriber does with a value is no part of the locked work.
    const outside = contexts.getStore();

    async function work(lock: Lock): Promise<void> {
      if (signal.aborted) return;
      // An async wrapper below the lock turns the Observable into a promise of one.
      const produced = await subscribedBy(lock, produce);
      if (!signal.aborted) {
        await (isObservable(produced) ? produced : of(produced))
          .pipe(takeUntil(fromEvent(signal, 'abort')))
          .forEach((value) => contexts.run(outside, () => subscriber.next(value)));
      }
      // Unsubscribing does not stop a promise that the Observable has started.
      if (signal.aborted) currentCall()?.abandon();
    }

    const holder = holderFedBy(subscriber);
    const take = (): Promise<unknown> => runLocked(work, signal);
    (holder ? permitFor(holder, take) : take()).then(
      () => subscriber.complete(),
      (error: unknown) => subscriber.error(error),
    );
    return () => {
      if (!mustFinishLockedWork) cancel.abort();
    };
  });
}

/**
 * If `condition` holds when the subscriber leaves, locked Observables upstream run on to their end,
 * under their locks. All others are unsubscribed as usual.
 */
export function finishLockedWorkIf<T>(condition: () => boolean): MonoTypeOperatorFunction<T> {
  return (source) =>
    new Observable((subscriber) => {
      // Not the subscriber itself, which would unsubscribe from the source directly.
      const subscription = source.subscribe({
        next: (value) => subscriber.next(value),
        error: (error: unknown) => subscriber.error(error),
        complete: () => subscriber.complete(),
      });
      return () => {
        const before = mustFinishLockedWork;
        mustFinishLockedWork ||= condition();
        try {
          subscription.unsubscribe();
        } finally {
          mustFinishLockedWork = before;
        }
      };
    });
}

// The async stack ends at an Observable. But each of RxJS's operators keeps the subscriber that it
// feeds, so a locked Observable can tell that it is part of one that a holder has subscribed to.

const holders = new WeakMap<object, Call>();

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

/** Under `strict` there is none, since only `reenter` joins. */
function holderFedBy(subscriber: object): Call | undefined {
  for (let next = subscriber; next; next = Reflect.get(next, 'destination')) {
    const call = holders.get(next);
    if (call) return call.parts.strict ? undefined : call;
  }
  return undefined;
}
