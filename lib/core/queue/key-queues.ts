import type { Lease } from '../lease/lease.js';
import type { LockInfo } from '../lock.js';
import { unavailable } from '../support/failures.js';
import { KeyQueue, type KeyQueueParts } from './key-queue.js';
import { budgetMs, PollBudget } from './poll-budget.js';
import type { WaitRequest } from './wait-list.js';

const CLOSING = 'the app is closing.';

/** The queue of every key that this app waits for or holds, and of no other. */
export class KeyQueues {
  private queues = new Map<string, KeyQueue>();
  private removals = 0;
  /** While the app closes, holders still get further locks, as they may need them to finish. */
  private openTo: 'all' | 'holders' | 'nobody' = 'all';
  private readonly parts: KeyQueueParts;

  constructor(
    parts: Omit<KeyQueueParts, 'polls' | 'onEmpty'>,
    private readonly maxWaiters: number,
  ) {
    this.parts = { ...parts, polls: new PollBudget(), onEmpty: (queue) => this.remove(queue) };
  }

  /** Throws if the request may not wait. */
  wait(key: string, request: WaitRequest): Promise<Lease> {
    this.checkOpen(key, request);
    const { maxWaiters } = this;
    if (this.parts.waiting.count >= maxWaiters) {
      throw unavailable(key, `${maxWaiters} calls are waiting already (maxWaiters).`);
    }
    return this.queueFor(key).wait(request);
  }

  /** Throws if the app is closing, or the request was cancelled. */
  checkOpen(key: string, request: WaitRequest): void {
    if (!this.isOpenTo(request)) throw unavailable(key, CLOSING);
    const { signal } = request.settings;
    if (signal?.aborted) throw signal.reason;
  }

  /** The queue removes itself when it is next idle. */
  queueFor(key: string): KeyQueue {
    let queue = this.queues.get(key);
    if (!queue) this.queues.set(key, (queue = new KeyQueue(this.parts, key)));
    return queue;
  }

  all(): Iterable<KeyQueue> {
    return this.queues.values();
  }

  wake(key: string): void {
    this.queues.get(key)?.advance();
  }

  /** Finds out what became of this app's leases on the key, and lets its waiters try again. */
  async recheck(key: string): Promise<void> {
    const leases = this.queues.get(key)?.leases.all() ?? [];
    for (const lease of leases) lease.doubt();
    const checks = leases.map((lease) => lease.renew());
    this.wake(key);
    await Promise.all(checks);
  }

  /** The same for every key. The scheduler spreads the work over turns of the event loop. */
  recheckAll(): void {
    const now = performance.now();
    let polls = 0;
    for (const queue of this.queues.values()) {
      for (const lease of queue.leases.all()) lease.doubt();
      if (queue.waiters.size > 0) queue.pollBy(now + budgetMs(polls++));
    }
  }

  /** Adds what only this app knows: its waiters, and who it has passed its leases on to. */
  addLocalFacts(info: LockInfo): LockInfo {
    const queue = this.queues.get(info.key);
    if (!queue) return info;
    return {
      ...info,
      holders: info.holders.map((holder) => queue.leases.find(holder.owner)?.renamedTo ?? holder),
      waiting: info.waiting + queue.waiters.size,
    };
  }

  closeToNewcomers(): void {
    if (this.openTo === 'all') this.openTo = 'holders';
    this.refuseWaiters();
  }

  /** Refuses everybody, and tells every holder that its lock is lost. */
  closeToAll(): void {
    this.openTo = 'nobody';
    this.refuseWaiters();
    for (const { leases } of this.queues.values()) {
      for (const lease of leases.all()) lease.abandon('the app closed before its work ended');
    }
  }

  private remove(queue: KeyQueue): void {
    if (this.queues.get(queue.key) !== queue) return;
    this.queues.delete(queue.key);
    // In V8, a long-lived Map keeps what passed through it until the next full collection.
    if (++this.removals < 2 * this.queues.size + 64) return;
    this.queues = new Map(this.queues);
    this.removals = 0;
  }

  private isOpenTo(request: WaitRequest): boolean {
    return this.openTo === 'all' || (this.openTo === 'holders' && request.isUnderLock);
  }

  private refuseWaiters(): void {
    for (const queue of this.queues.values()) {
      queue.refuseAll(CLOSING, (request) => this.isOpenTo(request));
    }
  }
}
