import type { Retries } from '../lease/retries.js';
import { asStoreError } from '../runtime/store-calls.js';
import type { Claim, StoreConnection } from '../store.js';

/** The grant that marks a run's window as used. It is never renewed or released. */
interface RunWindow {
  readonly marker: Claim;
  readonly token: number;
  readonly markedAt: number;
}

/** The windows that this app has marked, kept in case the store forgets them. */
export class RunWindows {
  private readonly windows = new Map<string, RunWindow>();
  private sweepAtSize = 64;

  constructor(private readonly retries: Retries) {}

  add(key: string, window: RunWindow): void {
    this.windows.set(key, window);
    if (this.windows.size >= this.sweepAtSize) this.dropEnded();
  }

  reinstateAll(store: StoreConnection): void {
    this.dropEnded();
    for (const [key, { marker, token, markedAt }] of this.windows) {
      const send = async (): Promise<unknown> => {
        const unconfirmedMs = performance.now() - markedAt;
        const leaseMs = Math.ceil(marker.leaseMs - unconfirmedMs);
        return leaseMs > 0 && store.reinstate?.(key, { ...marker, leaseMs, token, unconfirmedMs });
      };
      const retry = { send, until: markedAt + marker.leaseMs };
      send().catch((cause: unknown) => this.retries.add(retry, asStoreError(cause)));
    }
  }

  private dropEnded(): void {
    const now = performance.now();
    for (const [key, { marker, markedAt }] of this.windows) {
      if (markedAt + marker.leaseMs <= now) this.windows.delete(key);
    }
    this.sweepAtSize = 2 * this.windows.size + 64;
  }
}
