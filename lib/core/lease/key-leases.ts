import type { CallSettings } from '../options/call-settings.js';
import { EXCLUSIVE } from '../options/lock-mode.js';
import type { StoreConnection, StoreError } from '../store.js';
import { asStoreError, callStore } from '../support/failures.js';
import { type Grant, KEY_REMOVED, Lease, type LeaseGroup, type LeaseParts } from './lease.js';
import type { Retries } from './retries.js';

export interface KeyLeasesParts extends LeaseParts {
  readonly store: LeaseParts['store'] & Pick<StoreConnection, 'release'>;
  readonly retries: Retries;
}

/** What the key's queue does about its leases. */
export interface LeaseEvents {
  /** Offers the lease to the next waiter, and says whether that one took it. */
  passOn(lease: Lease): boolean;
  /** A lease was lost, or its release is on the way to the store. */
  onLeaseEnd(): void;
  /** `answer` says whether the store still had the grant, unless the request failed. */
  onReleased(owner: string, answer: boolean | StoreError): void;
}

/** One app's grants on one key: its live leases, and the releases that are not yet answered. */
export class KeyLeases implements LeaseGroup {
  /** The app has one exclusive lease, or any number of shared ones, by owner. */
  exclusive: Lease | undefined;
  private shared: Map<string, Lease> | undefined;
  private readonly releasing: string[] = [];

  constructor(
    private readonly parts: KeyLeasesParts,
    readonly key: string,
    private readonly events: LeaseEvents,
  ) {}

  get isEmpty(): boolean {
    return !this.exclusive && !this.shared?.size && this.releasing.length === 0;
  }

  all(): Lease[] {
    return this.exclusive ? [this.exclusive] : [...(this.shared?.values() ?? [])];
  }

  find(owner: string): Lease | undefined {
    return this.exclusive?.owner === owner ? this.exclusive : this.shared?.get(owner);
  }

  /** The store granted the key in this way, so it no longer has the leases that would exclude that. */
  loseConflicting(isExclusive: boolean): void {
    this.exclusive?.lose(KEY_REMOVED);
    if (!isExclusive || !this.shared) return;
    for (const lease of this.shared.values()) lease.lose(KEY_REMOVED);
  }

  add(settings: CallSettings, grant: Grant): Lease {
    const lease = new Lease(this.parts, this, settings, grant);
    if (settings.mode === EXCLUSIVE) this.exclusive = lease;
    else (this.shared ??= new Map()).set(lease.owner, lease);
    return lease;
  }

  passOn(lease: Lease): boolean {
    return this.events.passOn(lease);
  }

  remove(lease: Lease): void {
    if (this.exclusive === lease) this.exclusive = undefined;
    else this.shared?.delete(lease.owner);
    this.events.onLeaseEnd();
  }

  /**
   * Only the first attempt can tell that the grant was gone, since a repeat may find its own work.
   * So if that one fails, `conclude` gets `undefined`, and the repeats go on without it.
   */
  release<T>(
    owner: string,
    retryUntil: number,
    conclude: (found?: boolean) => T | Promise<T>,
  ): Promise<T> {
    const send = (): Promise<boolean> => this.parts.store.release(this.key, owner);
    this.releasing.push(owner);
    return callStore(send).then(
      (found) => {
        this.onAnswer(owner, found);
        return conclude(found);
      },
      (cause: unknown) => {
        const error = asStoreError(cause);
        this.parts.retries.add({ send, until: retryUntil }, error);
        this.onAnswer(owner, error);
        return conclude();
      },
    );
  }

  /**
   * Releases a grant of this app that no work runs under, and says whether it is such a grant. If
   * its release is under way, no second one is sent: the first would then report a loss.
   */
  releaseIfUnused(owner: string, retryForMs: number): boolean {
    if (!this.parts.owners.isOwnAndUnprotected(owner) || this.find(owner)) return false;
    if (!this.releasing.includes(owner)) {
      void this.release(owner, performance.now() + retryForMs, () => true);
    }
    return true;
  }

  private onAnswer(owner: string, answer: boolean | StoreError): void {
    this.releasing.splice(this.releasing.indexOf(owner), 1);
    this.events.onReleased(owner, answer);
  }
}
