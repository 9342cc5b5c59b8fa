import type { LockHolder } from '../../core/lock.js';
import { type LockMode, Occupancy } from '../../core/options/lock-mode.js';
import { type AcquireRequest, type Claim, PLACE_GRACE_MS } from '../../core/store.js';

/** An app that uses the table. */
export interface App {
  wake(key: string): void;
}

interface StoredGrant {
  holder: LockHolder;
  mode: LockMode;
  expiresAt: number;
}

/** One app's place in a key's queue. */
interface Place {
  app: App;
  /** That of its first refused claim. */
  mode: LockMode;
  /** How many claims it stands for. Later ones go behind everybody. */
  size: number;
  waiting: number;
  expiresAt: number;
}

/** The grants on one key, and the apps that wait for it. */
class KeyEntry {
  readonly grants = new Map<string, StoredGrant>();
  places: Place[] = [];

  get isEmpty(): boolean {
    return this.grants.size === 0 && this.places.length === 0;
  }

  grant({ owner, mode, label, leaseMs }: Claim, token: number): void {
    const holder = { owner, token, label, since: Date.now() };
    this.grants.set(owner, { holder, mode, expiresAt: performance.now() + leaseMs });
  }

  liveGrant(owner: string): StoredGrant | undefined {
    const grant = this.grants.get(owner);
    return grant && grant.expiresAt > performance.now() ? grant : undefined;
  }

  dropExpired(): void {
    const now = performance.now();
    for (const [owner, { expiresAt }] of this.grants) {
      if (expiresAt <= now) this.grants.delete(owner);
    }
    this.places = this.places.filter(({ expiresAt }) => expiresAt > now);
  }

  /** Earlier waiters count as if they held the key already, so nobody overtakes them. */
  countAdmitted(app: App, claims: readonly Claim[]): number {
    const { places } = this;
    const position = places.findIndex((place) => place.app === app);
    const placed = places[position]?.size ?? 0;
    const ahead = this.occupancy(places.slice(0, Math.max(position, 0)));
    const all = this.occupancy(places.filter((place) => place.app !== app));
    for (const [i, { mode }] of claims.entries()) {
      if (!(i < placed ? ahead : all).admits(mode)) return i;
      ahead.add(mode);
      all.add(mode);
    }
    return claims.length;
  }

  keepPlace(app: App, request: AcquireRequest, granted: number): void {
    const { claims, waiting, pollMs } = request;
    const mine = this.places.find((place) => place.app === app);
    const place = {
      app,
      mode: claims[granted]!.mode,
      size: mine && mine !== this.places.at(-1) ? mine.size : claims.length - granted,
      waiting: waiting - granted,
      expiresAt: performance.now() + pollMs + PLACE_GRACE_MS,
    };
    if (mine) Object.assign(mine, place);
    else this.places.push(place);
  }

  occupancy(places: readonly Place[] = []): Occupancy {
    const occupancy = new Occupancy();
    for (const { mode } of this.grants.values()) occupancy.add(mode);
    for (const { mode } of places) occupancy.add(mode);
    return occupancy;
  }
}

/** What the apps on one store share. */
export class LockTable {
  readonly entries = new Map<string, KeyEntry>();
  private lastToken = 0;
  private sweepAtSize = 1024;

  /** The key's live entry, or a new one. */
  entryFor(key: string): KeyEntry {
    this.sweepIfGrown();
    const entry = this.live(key) ?? new KeyEntry();
    this.entries.set(key, entry);
    return entry;
  }

  /** Microseconds since the epoch, so that tokens go on rising after a restart. */
  reserveTokens(count: number): number {
    const now = Math.floor((performance.timeOrigin + performance.now()) * 1000);
    const first = Math.max(this.lastToken + 1, now);
    this.lastToken = first + count - 1;
    return first;
  }

  wakeNext(key: string, entry: KeyEntry): void {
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
  live(key: string): KeyEntry | undefined {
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
