import type { KeyLeases } from '../lease/key-leases.js';
import { dependableMs } from '../lease/lease.js';
import { canPass, PassAllowance, spareTokensFor } from '../lease/local-pass.js';
import type { Owners } from '../lease/owners.js';
import type { CallSettings } from '../options/call-settings.js';
import { EXCLUSIVE, Occupancy } from '../options/lock-mode.js';
import { type AcquireOutcome, type AcquireRequest, StoreError } from '../store.js';
import { lastArrival, type Waiter, type WaitList } from './wait-list.js';

const MAX_CLAIMS = 64;

/** One request to the store, for the waiters at the front of a key's queue. */
export interface Attempt {
  readonly request: AcquireRequest;
  /** The waiter behind each claim. */
  readonly waiters: readonly Waiter[];
  readonly sentAt: number;
  /** A refusal says nothing about calls that arrived after this one. */
  readonly lastArrival: number;
}

export function newAttempt(key: string, list: WaitList, owners: Owners, pollMs: number): Attempt {
  const head = list.first!;
  const { settings } = head.request;
  const waiters = settings.mode === EXCLUSIVE ? [head] : leadingGroup(head);
  const sentAt = performance.now();
  const waitsOn = list.size > waiters.length || waiters.some((w) => w.request.deadline > sentAt);
  const request: AcquireRequest = {
    key,
    claims: waiters.map((waiter) => owners.newClaim(waiter.request.settings)),
    spareTokens: canPassTo(settings, head.next) ? spareTokensFor(list.size - 1) : 0,
    waiting: waitsOn ? list.size : 0,
    pollMs,
  };
  return { request, waiters, sentAt, lastArrival: lastArrival() };
}

/**
 * Turns an answer's grants into leases for the first waiters, and gives back the rest. It says
 * whether all became leases, or one was no longer wanted, or came too late to be counted on.
 */
export function admit(
  { request, waiters: askers, sentAt }: Attempt,
  { granted, token }: AcquireOutcome,
  waiters: WaitList,
  leases: KeyLeases,
  trustMs: number,
): 'all' | 'unwanted' | StoreError {
  const { claims, spareTokens } = request;
  const passes =
    granted > 0 && spareTokens > 0
      ? new PassAllowance(token + granted, spareTokens, claims[0]!.leaseMs)
      : undefined;
  let admitted: ReturnType<typeof admit> = 'all';
  for (let i = 0; i < granted; i++) {
    const { owner, leaseMs, mode } = claims[i]!;
    const asker = askers[i]!;
    const isLate = performance.now() >= sentAt + dependableMs(leaseMs, trustMs);
    if (!isLate) leases.loseConflicting(mode === EXCLUSIVE);
    const head = waiters.first;
    if (isLate) {
      admitted = new StoreError(`The grant took longer than its ${leaseMs} ms lease.`);
    } else if (head && (head === asker || canPassTo(asker.request.settings, head))) {
      const lease = leases.add(head.request.settings, { owner, token: token + i, sentAt, passes });
      if (head !== asker) lease.rename();
      waiters.admit(head, lease);
      continue;
    } else if (admitted === 'all') {
      admitted = 'unwanted';
    }
    leases.releaseIfUnused(owner, leaseMs);
  }
  return admitted;
}

function canPassTo(settings: CallSettings, waiter: Waiter | undefined): boolean {
  return waiter !== undefined && canPass(settings, waiter.request.settings);
}

/** The first waiter, and those right behind it that could hold the key together with it. */
function leadingGroup(head: Waiter): Waiter[] {
  const group = [];
  const occupancy = new Occupancy();
  for (let waiter: Waiter | undefined = head; waiter; waiter = waiter.next) {
    const { mode } = waiter.request.settings;
    if (group.length === MAX_CLAIMS || !occupancy.admits(mode)) break;
    occupancy.add(mode);
    group.push(waiter);
  }
  return group;
}
