import { fromEvent, isObservable, Observable, of, takeUntil } from 'rxjs';
import type { MonoTypeOperatorFunction } from 'rxjs';
import { contexts, currentCall } from '../../fencing/fenced-call.js';

/** True only during one `unsubscribe()`, which reaches every source before it returns. */
let mustFinishLockedWork = false;

/**
 * The Observable of `produce`, under a lock from subscription until it ends. Unsubscribing cancels
 * the wait, or releases the lock. Completion and errors are passed on after the release.
 */
export function lockWhileSubscribed(
  runLocked: (work: () => Promise<void>, cancelled: AbortSignal) => Promise<unknown>,
  produce: () => unknown,
): Observable<unknown> {
  return new Observable((subscriber) => {
    const cancel = new AbortController();
    const { signal } = cancel;
    // What the subscriber does with a value is no part of the locked work.
    const outside = contexts.getStore();

    async function work(): Promise<void> {
      if (signal.aborted) return;
      // An async wrapper below the lock turns the Observable into a promise of one.
      const produced = await produce();
      if (!signal.aborted) {
        await (isObservable(produced) ? produced : of(produced))
          .pipe(takeUntil(fromEvent(signal, 'abort')))
          .forEach((value) => contexts.run(outside, () => subscriber.next(value)));
      }
      // Unsubscribing does not stop a promise that the Observable has started.
      if (signal.aborted) currentCall()?.abandon();
    }

    runLocked(work, signal).then(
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
