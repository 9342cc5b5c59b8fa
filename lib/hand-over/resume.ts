import type { Call } from '../core/call/call.js';
import { LockLostError } from '../core/errors.js';
import { dependableMs, type Lease, trustMsOf } from '../core/lease/lease.js';
import type { Retry } from '../core/lease/retries.js';
import type { JobOptions, LockOptions } from '../core/options/call-options.js';
import {
  CALLER_OPTIONS,
  type CallSettings,
  LEASE_OPTIONS,
  resolveCallSettings,
} from '../core/options/call-settings.js';
import { quote } from '../core/options/keys.js';
import { refuseUnknown } from '../core/options/values.js';
import { type Claim, StoreError } from '../core/store.js';
import { askStore, asStoreError, mayPass, unavailable } from '../core/support/failures.js';
import {
  checkCanTransfer,
  type HandOverParts,
  releaseGrant,
  REPEAT_AFTER_MS,
  transfer,
} from './hand-over.js';
import { readTicket, type Ticket } from './ticket.js';

/** `waitMs` is how long to keep trying while the store is unavailable. */
export interface ResumeOptions
  extends JobOptions, Pick<LockOptions, 'waitMs' | 'onLost' | 'awaitRelease'> {}

const RESUME_OPTIONS = ['waitMs', ...LEASE_OPTIONS, 'onLost', 'awaitRelease', ...CALLER_OPTIONS];

/** A resumed lock is the ticket's, so it never joins an enclosing one. */
function resumeSettings(options: ResumeOptions = {}, defaults: CallSettings): CallSettings {
  refuseUnknown('options', options, RESUME_OPTIONS);
  return { ...resolveCallSettings(options, defaults), reentrant: false };
}

/** The receiving end of hand-overs. */
export class Resumer {
  private readonly restorations: Restorations;

  constructor(private readonly parts: HandOverParts) {
    this.restorations = new Restorations(parts);
  }

  /** Checks a caller's ticket and options. */
  read(
    text: string,
    options: ResumeOptions | undefined,
    defaults: CallSettings,
  ): { ticket: Ticket; settings: CallSettings } {
    checkCanTransfer(this.parts);
    const settings = resumeSettings(options, defaults);
    const { keyPrefix } = this.parts;
    return { ticket: readTicket(text, { keyPrefix, label: settings.label }), settings };
  }

  /**
   * Moves a ticket's keys to a call, and resolves with the last one's lease. The first key decides
   * between two calls with one ticket: only its winner touches the others.
   */
  async redeem(call: Call, ticket: Ticket): Promise<Lease> {
    const { parts } = this;
    parts.activity.begin();
    try {
      for (;;) {
        parts.queues.checkOpen(ticket.keys[0]!, call);
        try {
          return await this.takeOver(call, ticket);
        } catch (error) {
          if (!mayPass(error) || performance.now() >= call.deadline) throw error;
          await parts.timers.sleep(Math.min(REPEAT_AFTER_MS, call.deadline - performance.now()));
        }
      }
    } finally {
      parts.activity.end();
    }
  }

  /** One claim's attempt. Its lease counts from its first request, so a long wait needs several. */
  private async takeOver(call: Call, ticket: Ticket): Promise<Lease> {
    const { parts } = this;
    const { settings } = call;
    await this.restorations.finish(ticket);
    const claim = parts.owners.newClaim(settings);
    const sentAt = performance.now();
    // No lease stands for the new owner yet, so a local waiter would take it for a leftover.
    parts.owners.protect(claim.owner, Infinity);
    const tokens = await this.transferKeys(call, ticket, claim, sentAt);
    const leases = ticket.keys.map((key, i) => {
      // A queue whose last lease is lost removes itself, so it is looked up again afterwards.
      parts.queues.queueFor(key).leases.loseConflicting(true);
      const grant = { owner: claim.owner, token: tokens[i]!, sentAt, passes: undefined };
      return parts.queues.queueFor(key).leases.add(settings, grant);
    });
    parts.owners.unprotect(claim.owner);
    for (const [i, hold] of call.holds.entries()) hold.take(leases[i]!);
    return leases.at(-1)!;
  }

  /** Resolves with a token for each key, or throws and leaves the ticket as good as it was. */
  private async transferKeys(
    call: Call,
    ticket: Ticket,
    claim: Claim,
    sentAt: number,
  ): Promise<number[]> {
    const { parts } = this;
    const { settings } = call;
    const [firstKey, ...otherKeys] = ticket.keys as [string, ...string[]];
    const validMs = dependableMs(claim.leaseMs, trustMsOf(parts.store));
    // Any later, and the work would start with too little of the lease left to renew it.
    const retryUntil = Math.min(call.deadline, sentAt + validMs / 3);
    const mayRetry = (): boolean => performance.now() < retryUntil && !settings.signal?.aborted;
    const move = (key: string): ReturnType<typeof transfer> =>
      transfer(parts, key, ticket.claim.owner, claim, mayRetry);

    const answers = [await move(firstKey)];
    if (typeof answers[0] === 'number') answers.push(...(await Promise.all(otherKeys.map(move))));
    const touched = ticket.keys.slice(0, answers.length);

    const lostKey = touched[answers.indexOf(null)];
    if (lostKey !== undefined) {
      parts.owners.unprotect(claim.owner);
      if (lostKey !== firstKey) await this.releaseAll(ticket, claim);
      const message = `The ticket for lock ${quote(lostKey)} was used, has expired, or is not from this store.`;
      throw new LockLostError(message, { key: lostKey });
    }
    try {
      parts.queues.checkOpen(firstKey, call);
      const failed = answers.findIndex((answer) => answer instanceof StoreError);
      if (failed >= 0) throw unavailable(touched[failed]!, answers[failed]);
      if (performance.now() >= sentAt + validMs) {
        throw unavailable(firstKey, `The transfer took longer than its ${claim.leaseMs} ms lease.`);
      }
      return answers as number[];
    } catch (error) {
      this.restorations.begin(ticket, claim, touched);
      throw error;
    }
  }

  /** One key is gone, so the ticket is of no use to anybody. */
  private async releaseAll(ticket: Ticket, claim: Claim): Promise<void> {
    const releases = ticket.keys.flatMap((key) =>
      [ticket.claim, claim].map(({ owner, leaseMs }) =>
        releaseGrant(this.parts, key, owner, leaseMs),
      ),
    );
    await Promise.all(releases);
  }
}

/** Gives keys back to their ticket after a resume that failed, and may have taken them. */
class Restorations {
  /** By the ticket's owner. */
  private readonly unfinished = new Map<string, Retry>();

  constructor(private readonly parts: HandOverParts) {}

  begin(ticket: Ticket, failed: Claim, keys: readonly string[]): void {
    const { store, owners, retries } = this.parts;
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
