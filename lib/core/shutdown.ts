import { setTimeout as sleep } from 'node:timers/promises';
import { type Call, Hold } from './call/call.js';
import type { Lease } from './lease/lease.js';
import type { KeyQueues } from './queue/key-queues.js';
import { lastArrival } from './queue/wait-list.js';
import type { Activity } from './support/activity.js';
import { onAbort, within } from './support/async.js';

/** Even when the time is up, last requests get this long, so that rivals need not wait them out. */
const LEAST_GRACE_MS = 50;
/** The wait for earlier calls polls, so that calls pay nothing for a wait that happens once. */
const CHECK_EVERY_MS = 10;

/**
 * Winds an app's locking down. While the app still accepts requests, which its hooks may prolong as
 * they like, the time limit applies to each call. From then on it applies to all that is left.
 */
export class Shutdown {
  private readonly controller = new AbortController();
  private timer: NodeJS.Timeout | undefined;
  private deadline = Infinity;
  private finished: Promise<void> | undefined;

  constructor(
    private readonly queues: KeyQueues,
    private readonly activity: Activity,
    private readonly timeoutMs: number,
    private readonly closeEngine: (graceMs: number) => Promise<void>,
  ) {}

  get begun(): AbortSignal {
    return this.controller.signal;
  }

  /** Ends leadership. Other calls go on, and new ones are granted. */
  begin(): void {
    if (this.begun.aborted) return;
    this.limitEachCall();
    this.controller.abort();
  }

  /** For when the app stops accepting requests. */
  startClock(): void {
    if (this.deadline !== Infinity) return;
    this.begin();
    this.deadline = performance.now() + this.timeoutMs;
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.giveUp(), this.timeoutMs);
  }

  /** Waits until no holder is left. During a shutdown it has the time limit, as a hook may await it. */
  drain(): Promise<void> {
    const idle = this.activity.idle();
    if (this.begun.aborted) return within(this.timeoutMs, idle);
    return new Promise((resolve) => {
      const stopListening = onAbort(this.begun, () => resolve(within(this.timeoutMs, idle)));
      void idle.then(stopListening).then(resolve);
    });
  }

  /** Lets the calls made so far finish. New ones are still granted. */
  finishEarlierCalls(): Promise<void> {
    this.startClock();
    return waitForEarlierCalls(this.queues, this.deadline);
  }

  /** For when the server has drained: lets the holders finish, then closes the store. */
  finish(): Promise<void> {
    return (this.finished ??= this.windDown());
  }

  private async windDown(): Promise<void> {
    this.startClock();
    this.queues.closeToNewcomers();
    await this.activity.idle();
    clearTimeout(this.timer);
    this.giveUp();
    await this.closeEngine(Math.max(this.deadline - performance.now(), LEAST_GRACE_MS));
  }

  /**
   * A hook may wait for a call that never ends, and the clock would then never start. So each round
   * gives up the calls that have lasted through the whole of it, and no others.
   */
  private limitEachCall(): void {
    const [since, newestWaiter] = [performance.now(), lastArrival()];
    const endRound = (): void => {
      this.limitEachCall();
      giveUpEarlierCalls(this.queues, since, newestWaiter);
    };
    // If a hook throws, Nest may never close the engine, and the rounds go on.
    this.timer = setTimeout(endRound, this.timeoutMs).unref();
  }

  private giveUp(): void {
    this.queues.closeToAll();
    this.activity.abandon();
  }
}

/**
 * Waits for the calls made so far, and not for later ones, which a busy worker would start for ever.
 * Running work has nine tenths of the time until `deadline`, since it may be a shutdown hook that
 * ends it. Waiters and handles have half: a handle may be forgotten, and hooks need locks too.
 */
async function waitForEarlierCalls(queues: KeyQueues, deadline: number): Promise<void> {
  const since = performance.now();
  const newestWaiter = lastArrival();

  function mustWait(now: number): boolean {
    const isFirstHalf = now < since + 0.5 * (deadline - since);
    const waitsForWork = now < since + 0.9 * (deadline - since);
    for (const { waiters, leases } of queues.all()) {
      if (isFirstHalf && waiters.first && waiters.first.arrival <= newestWaiter) return true;
      for (const lease of leases.all()) {
        const call = callOf(lease);
        if (call && call.startedAt > since) continue;
        if (call?.scope ? waitsForWork : isFirstHalf) return true;
      }
    }
    return false;
  }

  while (mustWait(performance.now())) await sleep(CHECK_EVERY_MS);
}

function giveUpEarlierCalls(queues: KeyQueues, since: number, newestWaiter: number): void {
  const reason = 'the app is closing, and the call has outlasted shutdownTimeoutMs';
  for (const queue of queues.all()) {
    const earlier = queue.waiters.toArray().filter(({ arrival }) => arrival <= newestWaiter);
    const overdue = new Set(earlier.map(({ request }) => request));
    if (overdue.size > 0) queue.refuseAll(`${reason}.`, (request) => !overdue.has(request));
    for (const lease of queue.leases.all()) {
      const call = callOf(lease);
      if (call && call.startedAt <= since) lease.abandon(reason);
    }
  }
}

/** A lease without a holder has just been granted. */
function callOf({ holder }: Lease): Call | undefined {
  return holder instanceof Hold ? holder.call : undefined;
}
