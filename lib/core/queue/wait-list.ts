import type { Lease } from '../lease/lease.js';
import type { CallSettings } from '../options/call-settings.js';
import { onAbort } from '../support/async.js';
import { LinkedList } from '../support/linked-list.js';
import { type Scheduler, Task } from '../support/scheduler.js';

/** What a call asks of each of its keys. */
export interface WaitRequest {
  readonly settings: CallSettings;
  /** On the monotonic clock. */
  readonly deadline: number;
  /** Made under another lock. Such a call may still wait while the app is closing. */
  readonly isUnderLock: boolean;
}

/** Decides what becomes of the waiters in a list. */
export interface WaitListEvents<R extends WaitRequest> {
  onDeadline(waiter: Waiter<R>): void;
  /** The waiter's signal aborted, and it has left the list. */
  onLeave?(waiter: Waiter<R>, wasFirst: boolean): void;
}

export interface WaitListParts {
  readonly timers: Scheduler;
  /** Calls that wait, on all keys. */
  readonly waiting: { count: number };
}

let arrivals = 0;

/** The `arrival` of the newest waiter in the process. */
export function lastArrival(): number {
  return arrivals;
}

/** One call that waits for one key. As a task, it is its own deadline. */
export class Waiter<R extends WaitRequest = WaitRequest> extends Task {
  readonly arrival = ++arrivals;
  readonly promise: Promise<Lease>;
  resolve!: (lease: Lease) => void;
  reject!: (error: unknown) => void;
  /** Unset once the wait has ended. */
  list: WaitList<R> | undefined;
  previous: Waiter<R> | undefined;
  next: Waiter<R> | undefined;
  stopListening: (() => void) | undefined;

  constructor(readonly request: R) {
    super();
    this.promise = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
  }

  run(): void {
    this.list!.events.onDeadline(this);
  }
}

/** Waiters, first in, first out. */
export class WaitList<R extends WaitRequest = WaitRequest> extends LinkedList<Waiter<R>> {
  constructor(
    private readonly parts: WaitListParts,
    readonly events: WaitListEvents<R>,
  ) {
    super();
  }

  /** The request's signal must not have aborted. */
  join(request: R): Waiter<R> {
    const waiter = new Waiter(request);
    waiter.list = this;
    this.push(waiter);
    this.parts.waiting.count++;
    this.parts.timers.schedule(waiter, request.deadline);
    const { signal } = request.settings;
    if (signal) {
      waiter.stopListening = onAbort(signal, () => {
        const list = waiter.list;
        const wasFirst = list?.first === waiter;
        list?.refuse(waiter, signal.reason);
        list?.events.onLeave?.(waiter, wasFirst);
      });
    }
    return waiter;
  }

  admit(waiter: Waiter<R>, lease: Lease): void {
    this.remove(waiter);
    waiter.resolve(lease);
  }

  refuse(waiter: Waiter<R>, error: unknown): void {
    this.remove(waiter);
    waiter.reject(error);
  }

  /** Moves all the waiters of `other` to the front of this list, in their order. */
  prepend(other: WaitList<R>): void {
    for (let waiter = other.last; waiter; waiter = other.last) {
      other.delete(waiter);
      waiter.list = this;
      this.unshift(waiter);
    }
  }

  private remove(waiter: Waiter<R>): void {
    this.delete(waiter);
    waiter.list = undefined;
    waiter.stopListening?.();
    this.parts.waiting.count--;
    this.parts.timers.cancel(waiter);
  }
}
