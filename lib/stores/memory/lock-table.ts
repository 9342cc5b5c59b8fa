import type { LockHolder, LockInfo } from '../../core/lock.js';
import { EXCLUSIVE } from '../../core/options/lock-mode.js';
import type { AcquireOutcome, AcquireRequest, Claim } from '../../core/store.js';
import { type App, KeyEntry } from './key-entry.js';

/** The same rules as the Redis scripts, on a map. */
export class LockTable {
  private readonly entries = new Map<string, KeyEntry>();
  private lastToken = 0;
  private sweepAtSize = 1024;

  acquire(app: App, request: AcquireRequest): AcquireOutcome {
    const { key, claims, spareTokens, waiting } = request;
    this.sweepIfGrown();
    const entry = this.live(key) ?? new KeyEntry();
    this.entries.set(key, entry);
    const granted = entry.countAdmitted(app, claims);
    const token = granted > 0 ? this.reserveTokens(granted + spareTokens) : 0;
    for (const [i, claim] of claims.slice(0, granted).entries()) {
      entry.grant(claim, token + i);
    }

    const isRefused = granted < claims.length;
    // An app that has been served goes to the back.
    if (granted > 0 || waiting === 0) this.leave(app, key);
    if (!isRefused) return { granted, token };
    if (waiting > 0) entry.keepPlace(app, request, granted);
    const [first] = entry.grants.values();
    const retryInMs = (first?.expiresAt ?? Infinity) - performance.now() + 1;
    return { granted, token, refusal: { holder: first?.holder, retryInMs } };
  }

  renew(key: string, owner: string, ms: number, holder?: LockHolder): boolean {
    const grant = this.entries.get(key)?.liveGrant(owner);
    if (!grant) return false;
    grant.expiresAt = Math.max(grant.expiresAt, performance.now() + ms);
    grant.holder = holder ?? grant.holder;
    return true;
  }

  release(key: string, owner: string): boolean {
    const entry = this.entries.get(key);
    if (!entry) return false;
    const found = entry.liveGrant(owner) !== undefined;
    entry.grants.delete(owner);
    this.wakeNext(key, entry);
    return found;
  }

  transfer(key: string, from: string, to: Claim): number | null {
    const entry = this.entries.get(key);
    const repeated = entry?.liveGrant(to.owner);
    if (repeated) return repeated.holder.token!;
    if (entry?.liveGrant(from)?.mode !== EXCLUSIVE) return null;
    const token = this.reserveTokens(1);
    entry.grants.delete(from);
    entry.grant(to, token);
    return token;
  }

  leave(app: App, key: string): void {
    const entry = this.entries.get(key);
    if (!entry?.places.some((place) => place.app === app)) return;
    entry.places = entry.places.filter((place) => place.app !== app);
    this.wakeNext(key, entry);
  }

  inspect(app: App, key: string): LockInfo | null {
    const entry = this.live(key);
    if (!entry?.grants.size) return null;
    const grants = [...entry.grants.values()];
    const expiresAt = grants.reduce((latest, grant) => Math.max(latest, grant.expiresAt), 0);
    const others = entry.places.filter((place) => place.app !== app);
    return {
      key,
      ttlMs: Math.max(Math.floor(expiresAt - performance.now()), 0),
      holders: grants.map((grant) => ({ ...grant.holder })),
      waiting: others.reduce((sum, place) => sum + place.waiting, 0),
    };
  }

  keys(): string[] {
    return [...this.entries.keys()];
  }

  /** Microseconds since the epoch, so that tokens go on rising after a restart. */
  private reserveTokens(count: number): number {
    const now = Math.floor((performance.timeOrigin + performance.now()) * 1000);
    const first = Math.max(this.lastToken + 1, now);
    this.lastToken = first + count - 1;
    return first;
  }

  private wakeNext(key: string, entry: KeyEntry): void {
    if (entry.isEmpty) this.entries.delete(key);
    if (entry.places.length === 0) return;
    const occupancy = entry.occupancy();
    for (const { app, mode } of entry.places) {
      if (!occupancy.admits(mode)) return;
      occupancy.add(mode);
      app.wake(key);
    }
  }

  /** The entry without what has expired, unless that leaves nothing. */
  private live(key: string): KeyEntry | undefined {
    const entry = this.entries.get(key);
    entry?.dropExpired();
    if (!entry?.isEmpty) return entry;
    this.entries.delete(key);
    return undefined;
  }

  /** Drops expired keys that nobody asks for again, without needing a timer. */
  private sweepIfGrown(): void {
    if (this.entries.size < this.sweepAtSize) return;
    for (const key of this.entries.keys()) this.live(key);
    this.sweepAtSize = Math.max(1024, this.entries.size * 2);
  }
}
