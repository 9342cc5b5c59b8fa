import type { Guard, GuardedCall } from '../core/guard.js';
import type { FenceTransaction } from '../core/lock.js';
import type { Hold } from '../core/scope/hold.js';
import { fenceByHand } from './explicit/fence.js';

/** One engine's fencing. */
export class Fencing implements Guard {
  constructor(private readonly keyPrefix: string) {}

  watch(): GuardedCall | undefined {
    return undefined;
  }

  fence(tx: FenceTransaction, holds: readonly Hold[]): Promise<void> {
    return fenceByHand(tx, { keyPrefix: this.keyPrefix, holds, adopt: async () => false });
  }

  detached<T>(fn: () => T): T {
    return fn();
  }

  async close(): Promise<void> {}
}
