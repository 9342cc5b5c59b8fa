import type { Call } from '../core/call/call.js';
import { LockLostError } from '../core/errors.js';
import { dependableMs, type Lease } from '../core/lease/lease.js';
import type { Retry } from '../core/lease/retries.js';
import { quote } from '../core/options/keys.js';
import type { Runtime } from '../core/runtime.js';
import { type Claim, StoreError } from '../core/store.js';
import { askStore, asStoreError, mayPass, unavailable } from '../core/support/failures.js';
import { releaseGrant, REPEAT_AFTER_MS, transfer } from './hand-over.js';
import type { Ticket } from './ticket.js';

/**
 * Moves a ticket's keys to a call, and resolves with the last one's lease. The first key decides
 * between two calls with one ticket: only its winner touches the others.
 */
export async function redeem(call: Call, ticket: Ticket): Promise<Lease> {
  const { runtime } = call;
  runtime.activity.begin();
  try {
    for (;;) {
      runtime.queues.checkOpen(ticket.keys[0]!, call);
      try {
        return await takeOver(call, ticket);
      } catch (error) {
        if (!mayPass(error) || performance.now() >= call.deadline) throw error;
        await runtime.timers.sleep(Math.min(REPEAT_AFTER_MS, call.deadline - performance.now()));
      }
    }
  } finally {
    runtime.activity.end();
  }
}

/** One claim's attempt. Its lease counts from its first request, so a long wait needs several. */
async function takeOver(call: Call, ticket: Ticket): Promise<Lease> {
  const { runtime, settings } = call;
  await runtime.restorations.finish(ticket);
  const claim = runtime.owners.newClaim(settings);
  const sentAt = performance.now();
  // No lease stands for the new owner yet, so a local waiter would take it for a leftover.
  runtime.owners.protect(claim.owner, Infinity);
  const tokens = await transferKeys(call, ticket, claim, sentAt);
  const leases = ticket.keys.map((key, i) => {
    // A queue whose last lease is lost removes itself, so it is looked up again afterwards.
    runtime.queues.queueFor(key).leases.loseConflicting(true);
    const grant = { owner: claim.owner, token: tokens[i]!, sentAt, passes: undefined };
    return runtime.queues.queueFor(key).leases.add(settings, grant);
  });
  runtime.owners.unprotect(claim.owner);
  for (const [i, hold] of call.holds.entries()) hold.take(leases[i]!);
  return leases.at(-1)!;
}

/** Resolves with a token for each key, or throws and leaves the ticket as good as it was. */
async function transferKeys(
  call: Call,
  ticket: Ticket,
  claim: Claim,
  sentAt: number,
): Promise<number[]> {
  const { runtime, settings } = call;
  const [firstKey, ...otherKeys] = ticket.keys as [string, ...string[]];
  const validMs = dependableMs(claim.leaseMs, runtime.trustMs);
  // Any later, and the work would start with too little of the lease left to renew it.
  const retryUntil = Math.min(call.deadline, sentAt + validMs / 3);
  const mayRetry = (): boolean => performance.now() < retryUntil && !settings.signal?.aborted;
  const move = (key: string): ReturnType<typeof transfer> =>
    transfer(runtime, key, ticket.claim.owner, claim, mayRetry);

  const answers = [await move(firstKey)];
  if (typeof answers[0] === 'number') answers.push(...(await Promise.all(otherKeys.map(move))));
  const touched = ticket.keys.slice(0, answers.length);

  const lostKey = touched[answers.indexOf(null)];
  if (lostKey !== undefined) {
    runtime.owners.unprotect(claim.owner);
    if (lostKey !== firstKey) await releaseAll(call, ticket, claim);
    const message = `The ticket for lock ${quote(lostKey)} was used, has expired, or is not from this store.`;
    throw new LockLostError(message, { key: lostKey });
  }
  try {
    runtime.queues.checkOpen(firstKey, call);
    const failed = answers.findIndex((answer) => answer instanceof StoreError);
    if (failed >= 0) throw unavailable(touched[failed]!, answers[failed]);
    if (performance.now() >= sentAt + validMs) {
      throw unavailable(firstKey, `The transfer took longer than its ${claim.leaseMs} ms lease.`);
    }
    return answers as number[];
  } catch (error) {
    runtime.restorations.begin(ticket, claim, touched);
    throw error;
  }
}

/** One key is gone, so the ticket is of no use to anybody. */
async function releaseAll({ runtime }: Call, ticket: Ticket, claim: Claim): Promise<void> {
  const releases = ticket.keys.flatMap((key) =>
    [ticket.claim, claim].map(({ owner, leaseMs }) => releaseGrant(runtime, key, owner, leaseMs)),
  );
  await Promise.all(releases);
}

/** Gives keys back to their ticket after a resume that failed, and may have taken them. */
export class Restorations {
  /** By the ticket's owner. */
  private readonly unfinished = new Map<string, Retry>();

  constructor(private readonly runtime: Runtime) {}

  begin(ticket: Ticket, failed: Claim, keys: readonly string[]): void {
    const { store, owners, retries } = this.runtime;
    const now = performance.now();
    for (const [owner, { until }] of this.unfinished) {
      if (until > now) break;
      this.unfinished.delete(owner);
    }
    const giveBack = async (key: string): Promise<unknown> =>
      store.transfer!(key, failed.owner, ticket.claim);
    const retry: Retry = {
      until: now + failed.leaseMs,
      send: async () => {
        // The first key goes last, since it lets the next resume in.
        await Promise.all(keys.slice(1).map(giveBack));
        await giveBack(keys[0]!);
        owners.unprotect(failed.owner);
        const { owner } = ticket.claim;
        if (this.unfinished.get(owner) === retry) this.unfinished.delete(owner);
      },
    };
    owners.protect(failed.owner, retry.until + failed.leaseMs);
    this.unfinished.set(ticket.claim.owner, retry);
    retry.send().catch((cause: unknown) => retries.add(retry, asStoreError(cause)));
  }

  /** Until its keys are back, a ticket would look used. Rejects if they can't be given back now. */
  async finish(ticket: Ticket): Promise<void> {
    const retry = this.unfinished.get(ticket.claim.owner);
    if (retry) await askStore(ticket.keys[0]!, () => retry.send());
  }
}
