import calculateSlot from 'cluster-key-slot';
import { LockConfigError } from '../../../core/errors.js';
import { hasValidBraces, quote, RESERVED } from '../../../core/options/keys.js';

/** For each Cluster slot, the smallest number that hashes to it. Filled as far as needed. */
const slotTags: number[] = [];
let nextTag = 0;

/** The names of keys and channels, as docs/redis-format.md specifies them. */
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
