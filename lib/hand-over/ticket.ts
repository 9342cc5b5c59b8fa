import { createHash, randomBytes } from 'node:crypto';
import { LockConfigError, LockKeyError } from '../core/errors.js';
import { DURATIONS } from '../core/options/call-settings.js';
import { foldedKeys } from '../core/options/folded-keys.js';
import { orderKeys, quote } from '../core/options/keys.js';
import { EXCLUSIVE } from '../core/options/lock-mode.js';
import type { Claim } from '../core/store.js';

/**
 * `lock-ticket-1.<secret>.<leaseMs>.<keyPrefix>.<key>.<key>…`, with all but the lease in base64url.
 * A key that is there twice is a folded key. A reader that does not know this takes it as any other.
 */
const FORMAT = /^lock-ticket-1\.[\w-]{22}\.([1-9]\d*)\.([\w-]*)\.([\w.-]+)$/;

const NO_TICKET = 'That is no ticket. Pass the string that lock.handOver() resolved with.';

/** The right to resume a lock. Its text is a stored format: tickets sit in job queues. */
export interface Ticket {
  readonly text: string;
  /** In locking order. */
  readonly keys: readonly string[];
  /** The same without the folded keys. */
  readonly named: readonly string[];
  /** What holds the keys until the ticket is used. */
  readonly claim: Claim;
}

/** Who makes or reads a ticket. */
export interface TicketUser {
  readonly keyPrefix: string;
  readonly label: string;
}

export function newTicket(keys: readonly string[], leaseMs: number, user: TicketUser): Ticket {
  const secret = randomBytes(16).toString('base64url');
  const names = [user.keyPrefix, ...keys].map(encode);
  return readTicket(['lock-ticket-1', secret, leaseMs, ...names].join('.'), user);
}

/** The error does not quote the text, which may be a damaged secret. */
export function readTicket(text: string, { keyPrefix, label }: TicketUser): Ticket {
  const [, lease, prefix = '', encodedKeys] = (typeof text === 'string' && FORMAT.exec(text)) || [];
  const leaseMs = Number(lease);
  if (encodedKeys === undefined || leaseMs > DURATIONS.leaseMs.max) {
    throw new LockKeyError(NO_TICKET);
  }
  // Otherwise the ticket would look expired, and a worker would go on under another lock.
  if (prefix !== encode(keyPrefix)) {
    throw new LockConfigError(
      `The ticket was made under keyPrefix ${quote(decode(prefix))}, and this app has ` +
        `${quote(keyPrefix)}. Apps exclude each other only with the same keyPrefix.`,
    );
  }
  const listed = encodedKeys.split('.').map(decode);
  const named = orderKeys(
    listed.filter((key, i) => key !== listed[i - 1] && key !== listed[i + 1]),
  );
  const keys = [...new Set(listed)].sort();
  // No idType has more folded keys than this one.
  const allowed = new Set(named.flatMap((key) => [key, ...foldedKeys(key, 'integer')]));
  if (!keys.every((key) => allowed.has(key))) throw new LockKeyError(NO_TICKET);
  const claim = { owner: ownerOf(text), mode: EXCLUSIVE, leaseMs, label: `${label} (ticket)` };
  return { text, keys, named, claim };
}

/**
 * A hash of the whole ticket, in the shape of any other owner. So the store and `inspect` never see
 * the secret, and a ticket that was changed in any way names an owner that holds nothing.
 */
function ownerOf(text: string): string {
  const hex = createHash('sha256').update(text).digest('hex');
  return hex.replace(/^(.{8})(.{4})(.{4})(.{4})(.{12}).*/, '$1-$2-$3-$4-$5:0');
}

function encode(text: string): string {
  return Buffer.from(text).toString('base64url');
}

function decode(text: string): string {
  return Buffer.from(text, 'base64url').toString();
}
