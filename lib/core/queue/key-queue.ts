import { KeyLeases, type KeyLeasesParts, type LeaseEvents } from '../lease/key-leases.js';
import { type Lease, trustMsOf } from '../lease/lease.js';
import { EXCLUSIVE, type LockMode, sameMode } from '../options/lock-mode.js';
import { type AcquireOutcome, type Refusal, type StoreConnection, StoreError } from '../store.js';
import { asStoreError, callStore, timedOut, unavailable } from '../support/failures.js';
import { Task } from '../support/scheduler.js';
import { admit, type Attempt, newAttempt } from './attempt.js';
import type { PollBudget } from './poll-budget.js';
import {
  lastArrival,
  type Waiter,
  WaitList,
  type WaitListEvents,
  type WaitListParts,
  type WaitRequest,
} from './wait-list.js';

/** Where one app's queue for a key stands with the store. */
type QueueState = Idle | Requesting | Releasing | Refused | Failing;

/** Nobody waits, or the waiters are behind a lease of this app. */
interface Idle {
  readonly name: 'idle';
}

/** A request is with the store. */
interface Requesting {
  readonly name: 'requesting';
  /** Nothing was known to be in the way, so those who drain wait for the answer. */
  readonly expectsGrant: boolean;
  /** Something changed after the request left, so a refusal is a reason to ask again at once. */
  isOutdated: boolean;
}

/** The key is held by a grant that this app no longer uses. It asks again when that is released. */
interface Releasing {
  readonly name: 'releasing';
  readonly owner: string;
}

/** The store refused `mode`. The queue waits for a wake-up or for its next poll. */
interface Refused {
  readonly name: 'refused';
  readonly refusal: Refusal;
  readonly mode: LockMode;
  readonly lastArrival: number;
}

/** The last request failed. The queue waits for a reconnection or for its next poll. */
interface Failing {
  readonly name: 'failing';
  readonly error: StoreError;
  readonly lastArrival: number;
}

const IDLE: QueueState = { name: 'idle' };

/** A store that names a grant and then can't find it must not be asked in a tight loop. */
const PAUSE_MS = 20;

export interface KeyQueueParts extends KeyLeasesParts, WaitListParts {
  readonly store: KeyLeasesParts['store'] & Pick<StoreConnection, 'acquire' | 'leave'>;
  readonly commandTimeoutMs: number;
  readonly polls: PollBudget;
  /** The queue has no waiter, lease or unanswered release left. */
  onEmpty(queue: KeyQueue): void;
}

/**
 * One app's waiters on one key. However many wait, at most one request is with the store. Whenever
 * somebody waits, a request is out or a poll is planned. As a task, the queue is its own poll.
 */
export class KeyQueue extends Task implements WaitListEvents<WaitRequest>, LeaseEvents {
  readonly leases: KeyLeases;
  readonly waiters: WaitList;
  private state: QueueState = IDLE;
  /** Waiters past their deadline. Only the store's answer can tell them a busy key from an outage. */
  private overdue: Set<Waiter> | undefined;
  /** The store may be keeping a place for this app in its own queue of apps. */
  private hasPlace = false;

  constructor(
    private readonly parts: KeyQueueParts,
    readonly key: string,
  ) {
    super();
    this.leases = new KeyLeases(parts, key, this);
    this.waiters = new WaitList(parts, this);
  }

  wait(request: WaitRequest): Promise<Lease> {
    const waiter = this.waiters.join(request);
    if (this.waiters.size === 1) this.advance();
    if (request.settings.waitMs === 0) this.onDeadline(waiter);
    return waiter.promise;
  }

  /** The first waiter may be able to get in now. */
  advance(): void {
    const { state } = this;
    if (state.name === 'requesting') state.isOutdated = true;
    else if (state.name === 'releasing') return;
    else if (this.waiters.size === 0) this.rest();
    else if (!this.leases.exclusive) this.request();
    // While one caller holds the lock, its app still polls. That gets the app a place in the store's
    // queue, and shows whether the key was removed.
    else if (!this.isScheduled) this.pollIn(this.parts.polls.nextDelayMs(this));
  }

  /** The poll is due. */
  run(): void {
    if (this.waiters.size > 0 && !this.awaitsStore) this.request();
    else this.advance();
  }

  pollBy(at: number): void {
    if (this.awaitsStore) this.advance();
    else if (!this.isScheduled || at < this.dueAt) this.parts.timers.schedule(this, at);
  }

  refuseAll(reason: unknown, except?: (request: WaitRequest) => boolean): void {
    for (const waiter of this.waiters.toArray()) {
      if (!except?.(waiter.request)) this.waiters.refuse(waiter, unavailable(this.key, reason));
    }
    this.advance();
  }

  onDeadline(waiter: Waiter): void {
    this.leases.exclusive?.verify(performance.now());
    if (!waiter.list) return;
    let error = this.errorFor(waiter);
    if (!error && this.keepForAnswer(waiter)) return;
    const silence = `The store did not answer within ${this.parts.commandTimeoutMs} ms.`;
    error ??= unavailable(this.key, new StoreError(silence));
    const wasFirst = waiter === this.waiters.first;
    this.waiters.refuse(waiter, error);
    this.onLeave(waiter, wasFirst);
  }

  onLeave(gone: Waiter, wasFirst: boolean): void {
    this.overdue?.delete(gone);
    const next = this.waiters.first?.request.settings.mode;
    // A new first waiter that wants the same as the old one would only get the same answer.
    if (!next || (wasFirst && !sameMode(next, gone.request.settings.mode))) this.advance();
  }

  passOn(lease: Lease): boolean {
    const next = this.waiters.first;
    if (!next || !lease.passTo(next.request.settings)) return false;
    this.waiters.admit(next, lease);
    // Behind a semaphore's caller there may be one that fits beside it.
    if (!this.leases.exclusive) this.onLeave(next, true);
    return true;
  }

  onLeaseEnd(): void {
    if (!this.awaitsStore) this.state = IDLE;
    this.advance();
  }

  onReleased(owner: string, answer: boolean | StoreError): void {
    const { state } = this;
    if (state.name === 'releasing' && state.owner === owner) {
      this.state = IDLE;
      if (answer instanceof StoreError) this.fail(answer, false);
      else if (answer || this.waiters.size === 0) this.advance();
      else this.pollIn(PAUSE_MS);
    } else if (state.name === 'refused' || this.waiters.size === 0) {
      // A refusal that came before this answer may have overtaken the release.
      this.advance();
    }
  }

  /** The queue waits for the store's answer to a request or a release. */
  private get awaitsStore(): boolean {
    return this.state.name === 'requesting' || this.state.name === 'releasing';
  }

  /**
   * Extends an overdue wait twice at most: to just before `commandTimeoutMs` is up, and then by one
   * turn of the event loop, in case that was blocked and the answer is there to be read.
   */
  private keepForAnswer(waiter: Waiter): boolean {
    const { commandTimeoutMs, timers } = this.parts;
    const limit = waiter.request.deadline + commandTimeoutMs - 2;
    if (waiter.dueAt > limit) return false;
    const overdue = (this.overdue ??= new Set());
    timers.schedule(waiter, overdue.has(waiter) ? Math.max(performance.now(), limit) + 1 : limit);
    overdue.add(waiter);
    if (!this.awaitsStore) this.request();
    return true;
  }

  private request(): void {
    const { parts } = this;
    const attempt = newAttempt(this.key, this.waiters, parts.owners, parts.polls.longestDelayMs);
    const expectsGrant = this.state === IDLE;
    const state: Requesting = { name: 'requesting', expectsGrant, isOutdated: false };
    this.state = state;
    this.hasPlace ||= attempt.request.waiting > 0;
    parts.timers.cancel(this);
    parts.polls.requests++;
    if (expectsGrant) parts.activity.begin();
    callStore(() => parts.store.acquire(attempt.request)).then(
      (outcome) => this.onOutcome(attempt, state, outcome),
      (cause: unknown) => this.onFailure(attempt, state, asStoreError(cause)),
    );
  }

  private onOutcome(attempt: Attempt, state: Requesting, outcome: AcquireOutcome): void {
    const { claims, waiting, pollMs } = attempt.request;
    const refusal = outcome.granted < claims.length ? (outcome.refusal ?? {}) : undefined;
    const holder = refusal?.holder;
    this.hasPlace = waiting > 0 && refusal !== undefined;
    const admitted = admit(
      attempt,
      outcome,
      this.waiters,
      this.leases,
      trustMsOf(this.parts.store),
    );
    this.endRequest(state);
    if (admitted instanceof StoreError) return this.fail(admitted, state.isOutdated);
    if (!refusal || admitted === 'unwanted') {
      this.answerOverdue();
      return this.advance();
    }
    // A release can be lost in a failover, or overtaken by the next acquire. That is no contention.
    if (holder && this.leases.releaseIfUnused(holder.owner, 0)) {
      this.state = { name: 'releasing', owner: holder.owner };
      return;
    }

    const { mode } = claims[outcome.granted]!;
    this.state = { name: 'refused', refusal, mode, lastArrival: attempt.lastArrival };
    this.answerOverdue();
    const head = this.waiters.first?.request;
    if (!head || state.isOutdated || this.overdue) return this.advance();
    // A wake-up comes only to an app that has a place, and only for the mode that it asked for.
    const willBeWoken = this.hasPlace && sameMode(head.settings.mode, mode);
    if (!willBeWoken && head.deadline > performance.now()) return this.advance();
    this.pollIn(Math.min(pollMs, this.parts.polls.nextDelayMs(this, refusal.retryInMs)));
  }

  private onFailure(attempt: Attempt, state: Requesting, error: StoreError): void {
    // The store may have granted the request, or may do so yet.
    for (const { owner, leaseMs } of error.noEffect ? [] : attempt.request.claims) {
      this.leases.releaseIfUnused(owner, leaseMs);
    }
    this.endRequest(state);
    this.fail(error, state.isOutdated);
  }

  private endRequest({ expectsGrant }: Requesting): void {
    this.state = IDLE;
    this.parts.polls.requests--;
    if (expectsGrant) this.parts.activity.end();
  }

  private fail(error: StoreError, retryAtOnce: boolean): void {
    this.state = { name: 'failing', error, lastArrival: lastArrival() };
    if (error.permanent) return this.refuseAll(error);
    this.answerOverdue();
    if (retryAtOnce || this.waiters.size === 0) this.advance();
    else this.pollIn(this.parts.polls.nextDelayMs(this));
  }

  /** Ends the waits that the queue now has an answer for. `overdue` stays set if any is left. */
  private answerOverdue(): void {
    const { overdue } = this;
    if (!overdue) return;
    for (const waiter of overdue) {
      const error = waiter.list && this.errorFor(waiter);
      if (error) this.waiters.refuse(waiter, error);
      if (!waiter.list) overdue.delete(waiter);
    }
    if (overdue.size === 0) this.overdue = undefined;
  }

  /**
   * Why a waiter whose time is up did not get in, if that is known. Busy needs evidence: a lease of
   * this app, or a refusal of this waiter or of the one at the front.
   */
  private errorFor(waiter: Waiter): Error | undefined {
    const { key, state } = this;
    const { waitMs } = waiter.request.settings;
    const { exclusive } = this.leases;
    if (exclusive) return timedOut(key, waitMs, exclusive.describe());
    if (state.name === 'failing' && waiter.arrival <= state.lastArrival) {
      return unavailable(key, state.error);
    }
    if (state.name !== 'refused') return undefined;
    const isRefused = keepsOut(state, waiter, this.waiters.first!);
    return isRefused ? timedOut(key, waitMs, state.refusal.holder) : undefined;
  }

  private pollIn(ms: number): void {
    this.parts.timers.schedule(this, performance.now() + ms);
  }

  private rest(): void {
    const { parts } = this;
    parts.timers.cancel(this);
    parts.polls.stop(this);
    this.state = IDLE;
    this.overdue = undefined;
    if (this.hasPlace) parts.store.leave?.(this.key);
    this.hasPlace = false;
    if (this.leases.isEmpty) parts.onEmpty(this);
  }
}

/** Whether the refusal shows that `waiter` could not have got in: itself, or behind `first`. */
function keepsOut(refused: Refused, waiter: Waiter, first: Waiter): boolean {
  if (refuses(refused, waiter)) return true;
  // A newcomer that could share the key with the first waiter is behind nobody if the key is free by now.
  const conflicts = [waiter, first].some(({ request }) => request.settings.mode === EXCLUSIVE);
  return refuses(refused, first) && (conflicts || waiter.arrival <= refused.lastArrival);
}

/** Whether the store would have refused this waiter too, at a time when it was waiting. */
function refuses({ mode, lastArrival }: Refused, waiter: Waiter): boolean {
  const wanted = waiter.request.settings.mode;
  return waiter.arrival <= lastArrival && (wanted === EXCLUSIVE || sameMode(wanted, mode));
}
