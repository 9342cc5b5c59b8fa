import calculateSlot from 'cluster-key-slot';
import { LockConfigError } from '../../core/errors.js';
import type { LockHolder } from '../../core/lock.js';
import { hasValidBraces, quote, RESERVED } from '../../core/options/keys.js';

/** For each Cluster slot, the smallest number that hashes to it. Filled as far as needed. */
const slotTags: number[] = [];
let nextTag = 0;

/** The names of keys and channels, as docs/internals.md specifies them. */
export class KeyNames {
  readonly wakePrefix: string;
  /** `shards` is one endpoint over several shards, where a script gets one lock, and so one slot. */
  topology: '' | 'cluster' | 'shards';

  constructor(
    readonly prefix: string,
    readonly clustered: boolean,
  ) {
    if (!hasValidBraces(prefix) || !prefix.isWellFormed()) {
      throw new LockConfigError(`keyPrefix ${quote(prefix)} may have braces only as a {hash tag}.`);
    }
    this.topology = clustered ? 'cluster' : '';
    this.wakePrefix = `${prefix}${RESERVED}wake:`;
  }

  lock(key: string): string {
    return this.prefix + key;
  }

  /** Always in the lock key's slot. */
  queue(lock: string): string {
    return `${this.prefix}${RESERVED}queue:${lock.includes('{') ? `:${lock}` : `{${lock}}`}`;
  }

  counter(slot: number): string {
    return this.inSlot('token', this.topology ? slot : undefined);
  }

  backups(slot: number): string {
    return this.inSlot('backup', this.topology ? slot : undefined);
  }

  marker(slot: number): string {
    return this.inSlot('hold-off', this.clustered ? slot : undefined);
  }

  slot(lock: string): number {
    return this.topology ? calculateSlot(lock) : 0;
  }

  redissonChannel(lock: string): string {
    return `redisson_lock__channel:${lock.includes('{') ? lock : `{${lock}}`}`;
  }

  /** A SCAN pattern for the locks whose key starts with `start`. */
  pattern(start: string): string {
    return `${this.lock(start).replace(/[\\*?[\]]/g, '\\$&')}*`;
  }

  private inSlot(kind: string, slot: number | undefined): string {
    const name = `${this.prefix}${RESERVED}${kind}`;
    if (slot === undefined) return name;
    for (; slotTags[slot] === undefined; nextTag++) {
      slotTags[calculateSlot(String(nextTag))] ??= nextTag;
    }
    return `${name}:{${slotTags[slot]}}`;
  }
}

const HOLDER = 'nest:holder:';
const OWNER = /^[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}:-?\d+(?::write)?$/i;
const SETNX_VALUE = /^\d{13}$/;

/** What the script found at a lock key. */
export interface LockValue {
  type: string;
  /** A hash's names and values in turn, or the start of a string. */
  content: string[];
}

/** Ours and Redisson's. None for any other value. */
export function holdersOf({ type, content }: LockValue): LockHolder[] {
  if (type !== 'hash') return [];
  const holders = new Map<string, LockHolder>();
  for (let i = 0; i < content.length; i += 2) {
    const field = content[i]!;
    if (field.startsWith(HOLDER)) {
      const owner = field.slice(HOLDER.length);
      holders.set(owner, decodeHolder(owner, content[i + 1]!));
    } else if (OWNER.test(field)) {
      if (!holders.has(field)) holders.set(field, { owner: field });
    } else if (field !== 'mode' && !field.startsWith('nest:')) {
      return [];
    }
  }
  return [...holders.values()];
}

/** The value of a hand-written SETNX lock, which is its expiry in epoch milliseconds. */
export function setnxValueOf({ type, content: [text = ''] }: LockValue): string | undefined {
  return type === 'string' && SETNX_VALUE.test(text) ? text : undefined;
}

/** Somebody to name in a timeout's message, unless the key is free. */
export function anyHolderOf(value: LockValue): LockHolder | undefined {
  if (value.type === 'none') return undefined;
  return holdersOf(value)[0] ?? { owner: `another client's ${value.type} value` };
}

export function encodeHolder({ token, since, label }: LockHolder): string {
  return `${token} ${since} ${label}`;
}

function decodeHolder(owner: string, text: string): LockHolder {
  const [token, since, ...label] = text.split(' ');
  return { owner, token: Number(token), label: label.join(' '), since: Number(since) };
}
