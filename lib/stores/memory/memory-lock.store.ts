import type { LockHolder, LockInfo } from '../../core/lock.js';
import { EXCLUSIVE } from '../../core/options/lock-mode.js';
import type {
  AcquireOutcome,
  AcquireRequest,
  Claim,
  LockStore,
  StoreConnection,
  StoreContext,
} from '../../core/store.js';
import { type App, LockTable } from './lock-table.js';

/**
 * Keeps locks in this process, for tests and for services that run as one instance. Apps that are
 * given the same store exclude each other, whatever their `keyPrefix`. It does nothing between
 * processes.
 */
export class MemoryLockStore implements LockStore {
  private readonly table = new LockTable();

  connect(context: StoreContext): StoreConnection {
    return new MemoryConnection(this.table, context);
  }
}

/** One app's side of a `MemoryLockStore`, with the same rules as the Redis scripts. */
class MemoryConnection implements StoreConnection, App {
  readonly supportsSharing = true;

  constructor(
    private readonly table: LockTable,
    private readonly context: StoreContext,
  ) {}

  wake(key: string): void {
    // Not `queueMicrotask`, which a test's fake timers replace.
    void Promise.resolve().then(() => this.context.wake(key));
  }

  async acquire(request: AcquireRequest): Promise<AcquireOutcome> {
    const { key, claims, spareTokens, waiting } = request;
    const entry = this.table.entryFor(key);
    const granted = entry.countAdmitted(this, claims);
    const token = granted > 0 ? this.table.reserveTokens(granted + spareTokens) : 0;
    for (const [i, claim] of claims.slice(0, granted).entries()) {
      entry.grant(claim, token + i);
    }

    const isRefused = granted < claims.length;
    // An app that has been served goes to the back.
    if (granted > 0 || waiting === 0) this.leave(key);
    if (!isRefused) return { granted, token };
    if (waiting > 0) entry.keepPlace(this, request, granted);
    const [first] = entry.grants.values();
    const retryInMs = (first?.expiresAt ?? Infinity) - performance.now() + 1;
    return { granted, token, refusal: { holder: first?.holder, retryInMs } };
  }

  async renew(key: string, owner: string, ms: number, holder?: LockHolder): Promise<boolean> {
    const grant = this.table.entries.get(key)?.liveGrant(owner);
    if (!grant) return false;
    grant.expiresAt = Math.max(grant.expiresAt, performance.now() + ms);
    grant.holder = holder ?? grant.holder;
    return true;
  }

  async release(key: string, owner: string): Promise<boolean> {
    const entry = this.table.entries.get(key);
    if (!entry) return false;
    const found = entry.liveGrant(owner) !== undefined;
    entry.grants.delete(owner);
    this.table.wakeNext(key, entry);
    return found;
  }

  async transfer(key: string, from: string, to: Claim): Promise<number | null> {
    const entry = this.table.entries.get(key);
    const repeated = entry?.liveGrant(to.owner);
    if (repeated) return repeated.holder.token!;
    if (entry?.liveGrant(from)?.mode !== EXCLUSIVE) return null;
    const token = this.table.reserveTokens(1);
    entry.grants.delete(from);
    entry.grant(to, token);
    return token;
  }

  leave(key: string): void {
    const entry = this.table.entries.get(key);
    if (!entry?.places.some((place) => place.app === this)) return;
    entry.places = entry.places.filter((place) => place.app !== this);
    this.table.wakeNext(key, entry);
  }

  async inspect(key: string): Promise<LockInfo | null> {
    const entry = this.table.live(key);
    if (!entry?.grants.size) return null;
    const grants = [...entry.grants.values()];
    const expiresAt = grants.reduce((latest, grant) => Math.max(latest, grant.expiresAt), 0);
    const others = entry.places.filter((place) => place.app !== this);
    return {
      key,
      ttlMs: Math.max(Math.floor(expiresAt - performance.now()), 0),
      holders: grants.map((grant) => ({ ...grant.holder })),
      waiting: others.reduce((sum, place) => sum + place.waiting, 0),
    };
  }

  async *keys(prefix: string): AsyncIterable<string[]> {
    yield [...this.table.entries.keys()].filter((key) => key.startsWith(prefix));
  }

  async forceUnlock(key: string): Promise<boolean> {
    const entry = this.table.live(key);
    if (!entry?.grants.size) return false;
    entry.grants.clear();
    this.table.wakeNext(key, entry);
    return true;
  }

  async close(): Promise<void> {}
}
