import type { LockHolder } from '../../core/lock.js';
import { type LockMode, Occupancy } from '../../core/options/lock-mode.js';
import { type AcquireRequest, type Claim, PLACE_GRACE_MS } from '../../core/store.js';

/** An app that uses the table. */
export interface App {
  wake(key: string): void;
}

export interface StoredGrant {
  holder: LockHolder;
  mode: LockMode;
  expiresAt: number;
}

/** One app's place in a key's queue. */
export interface Place {
  app: App;
  /** That of its first refused claim. */
  mode: LockMode;
  /** How many claims it stands for. Later ones go behind everybody. */
  size: number;
  waiting: number;
  expiresAt: number;
}

/** The grants on one key, and the apps that wait for it. */
export class KeyEntry {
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
