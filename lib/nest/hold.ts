import { isObservable, Observable, of } from 'rxjs';
import type { LockOptions } from '../core/terms.js';
import type { Keys } from './keys/key-sources.js';
import type { LockService } from './lock.service.js';

export function holdKeys(
  locks: LockService,
  keys: Keys,
  work: () => unknown,
  options: LockOptions,
): Promise<unknown> {
  return typeof keys === 'string'
    ? locks.withLock(keys, work, options)
    : locks.withLocks(keys, work, options);
}

export function cancelledBy(signal: AbortSignal | undefined, options: LockOptions): LockOptions {
  if (signal === undefined) return options;
  return {
    ...options,
    signal: options.signal ? AbortSignal.any([options.signal, signal]) : signal,
  };
}

/**
 * The Observable of `produce`, under a lock from subscription until it ends. Unsubscribing cancels
 * the wait, or ends the hold. Completion and errors are passed on after the release.
 */
export function holdWhileSubscribed(
  hold: (work: () => Promise<void>, unsubscribed: AbortSignal) => Promise<unknown>,
  produce: () => unknown,
): Observable<unknown> {
  return new Observable((subscriber) => {
    const unsubscribed = new AbortController();

    async function work(): Promise<void> {
      if (subscriber.closed) return;
      // An async wrapper below the lock turns the Observable into a promise of one.
      const produced = await produce();
      if (subscriber.closed) return;
      const source = isObservable(produced) ? produced : of(produced);
      await new Promise<void>((complete, error) => {
        subscriber.add(
          source.subscribe({ next: (value) => subscriber.next(value), error, complete }),
        );
        subscriber.add(() => complete());
      });
    }

    hold(work, unsubscribed.signal).then(
      () => subscriber.complete(),
      (error: unknown) => subscriber.error(error),
    );
    return () => unsubscribed.abort();
  });
}
