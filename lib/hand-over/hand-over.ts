import type { Call, CallHandOver, Hold } from '../core/call/call.js';
import { LockConfigError, LockNotHeldError } from '../core/errors.js';
import { KEY_REMOVED, lostBy } from '../core/lease/lease.js';
import type { Owners } from '../core/lease/owners.js';
import type { Retries } from '../core/lease/retries.js';
import type { HandOverOptions } from '../core/lock.js';
import { DURATIONS } from '../core/options/call-settings.js';
import { quote } from '../core/options/keys.js';
import { EXCLUSIVE } from '../core/options/lock-mode.js';
import { readInteger, refuseUnknown } from '../core/options/values.js';
import type { KeyQueues } from '../core/queue/key-queues.js';
import { type Claim, type StoreConnection, StoreError } from '../core/store.js';
import type { Activity } from '../core/support/activity.js';
import { asStoreError, callStore, unavailable, unsupported } from '../core/support/failures.js';
import type { Scheduler } from '../core/support/scheduler.js';
import { newTicket, type Ticket } from './ticket.js';

/** What both ends of a hand-over use of their app's engine. */
export interface HandOverParts {
  readonly keyPrefix: string;
  readonly commandTimeoutMs: number;
  readonly store: Pick<StoreConnection, 'transfer' | 'trustMs'>;
  readonly queues: Pick<KeyQueues, 'queueFor' | 'checkOpen'>;
  readonly timers: Scheduler;
  readonly activity: Activity;
  readonly owners: Owners;
  readonly retries: Retries;
}

type State =
  /** Each key is held by the call's owner or by the ticket's. Nobody has seen the ticket. */
  | { name: 'unconfirmed' }
  | { name: 'transferring'; result: Promise<string> }
  | { name: 'done' }
  /** The call ended without a ticket, and both owners were released. */
  | { name: 'cancelled'; released: Promise<unknown> };

/** Moves a call's keys to a ticket. From the start, the call neither holds nor renews them. */
export class HandOver implements CallHandOver {
  private state: State = { name: 'unconfirmed' };

  private constructor(
    private readonly parts: HandOverParts,
    private readonly call: Call,
    private readonly holds: readonly Hold[],
    private readonly issued: Ticket,
  ) {}

  /** Throws, and leaves the call as it was, if its keys can't be handed over. */
  static begin(parts: HandOverParts, call: Call, options: HandOverOptions = {}): HandOver {
    refuseUnknown('handOver', options, ['leaseMs']);
    const leaseMs = readInteger('leaseMs', options.leaseMs, DURATIONS.leaseMs);
    checkCanTransfer(parts);
    const holds = call.holds.filter((hold) => hold.state === 'held');
    for (const hold of holds) checkHold(hold);
    checkNoTransaction(call);

    // A folded key goes into the ticket twice, which marks it.
    const keys = holds.flatMap(({ key, isNamed }) => (isNamed ? [key] : [key, key]));
    const user = { keyPrefix: parts.keyPrefix, label: call.settings.label };
    const ticket = newTicket(keys, leaseMs ?? call.settings.leaseMs, user);
    const handOver = new HandOver(parts, call, holds, ticket);
    call.handOver = handOver;
    const now = performance.now();
    for (const hold of holds) hold.endForHandOver(now);
    return handOver;
  }

  async ticket(): Promise<string> {
    if (this.state.name === 'done') return this.issued.text;
    if (this.state.name === 'transferring') return this.state.result;
    if (this.call.loss) throw this.call.loss;
    if (this.state.name === 'cancelled') throw new LockNotHeldError('The lock was released.');
    const result = this.transferAll();
    this.state = { name: 'transferring', result };
    return result;
  }

  async finish(): Promise<boolean> {
    while (this.state.name === 'transferring') await Promise.allSettled([this.state.result]);
    if (this.state.name === 'done') return true;
    if (this.state.name === 'unconfirmed') this.cancel(this.holds[0]!.key, 'its hand-over failed');
    if (this.state.name === 'cancelled') await this.state.released;
    return false;
  }

  private async transferAll(): Promise<string> {
    const { parts } = this;
    const { claim, text } = this.issued;
    const deadline = performance.now() + 2 * parts.commandTimeoutMs;
    const mayRetry = (): boolean => performance.now() < deadline;
    parts.activity.begin();
    const answers = await Promise.all(
      this.holds.map(({ key, lease }) => transfer(parts, key, lease!.owner, claim, mayRetry)),
    );
    parts.activity.end();

    this.state = { name: 'unconfirmed' };
    const lost = this.holds[answers.indexOf(null)];
    if (lost) throw this.cancel(lost.key, KEY_REMOVED);
    const failed = answers.findIndex((answer) => answer instanceof StoreError);
    if (failed >= 0) throw unavailable(this.holds[failed]!.typed.key, answers[failed]);
    this.state = { name: 'done' };
    for (const { lease } of this.holds) parts.owners.unprotect(lease!.owner);
    return text;
  }

  private cancel(lostKey: string, reason: string): Error {
    const { parts } = this;
    const { settings } = this.call;
    const { owner, leaseMs } = this.issued.claim;
    // The call's owner first: after that, a transfer that is still on its way changes nothing.
    const releases = this.holds.map(async ({ key, lease }) => {
      parts.owners.unprotect(lease!.owner);
      await releaseGrant(parts, key, lease!.owner, settings.leaseMs);
      await releaseGrant(parts, key, owner, leaseMs);
    });
    this.state = { name: 'cancelled', released: Promise.all(releases) };
    const loss = this.call.asTyped(lostBy(lostKey, settings, reason));
    this.call.parts.logger.warn(loss.message);
    this.call.lose(loss);
    return loss;
  }
}

function checkHold({ typed: { key }, isRoot, nested, lease }: Hold): void {
  const reason =
    (lease!.settings.mode !== EXCLUSIVE && 'it is held shared. Only an exclusive lock can be') ||
    (!isRoot && 'this call re-entered it. Hand it over in the call that took it') ||
    (nested?.size && 'a nested call still uses it. Await that call first');
  if (reason)
    throw new LockConfigError(`Lock ${quote(key)} can't be handed over: ${reason}.`, { key });
}

/** The next holder could start before the commit. */
function checkNoTransaction({ parts, settings }: Call): void {
  if (settings.allowInTransaction || !parts.inTransaction?.()) return;
  throw new LockConfigError('handOver() was called inside a transaction. Commit first.');
}

export const REPEAT_AFTER_MS = 100;

export function checkCanTransfer({ store }: HandOverParts): void {
  if (!store.transfer) throw unsupported('hand-over', 'transfer');
}

/**
 * The new token, `null` if `from` does not hold the key, or the last failure. The store recognises
 * a repeat, so a failed request is sent again for as long as `mayRetry` says.
 */
export async function transfer(
  { store, timers }: HandOverParts,
  key: string,
  from: string,
  to: Claim,
  mayRetry: () => boolean,
): Promise<number | null | StoreError> {
  for (;;) {
    const answer = await callStore(() => store.transfer!(key, from, to)).catch(asStoreError);
    if (answer === null || typeof answer === 'number' || answer.permanent) return answer;
    if (mayRetry()) await timers.sleep(REPEAT_AFTER_MS);
    if (!mayRetry()) return answer;
  }
}

/** Releases a grant that has no lease in this app, and repeats that if it fails. */
export function releaseGrant(
  { queues }: HandOverParts,
  key: string,
  owner: string,
  leaseMs: number,
): Promise<boolean> {
  return queues.queueFor(key).leases.release(owner, performance.now() + leaseMs, Boolean);
}
