import type { LockHolder, LockInfo } from '../../core/lock.js';
import type {
  AcquireOutcome,
  AcquireRequest,
  Claim,
  LockStore,
  StoreConnection,
  StoreContext,
} from '../../core/store.js';
import type { App } from './key-entry.js';
import { LockTable } from './lock-table.js';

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

/** One app's side of a `MemoryLockStore`. */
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
    return this.table.acquire(this, request);
  }

  async renew(key: string, owner: string, ms: number, holder?: LockHolder): Promise<boolean> {
    return this.table.renew(key, owner, ms, holder);
  }

  async release(key: string, owner: string): Promise<boolean> {
    return this.table.release(key, owner);
  }

  async transfer(key: string, from: string, to: Claim): Promise<number | null> {
    return this.table.transfer(key, from, to);
  }

  leave(key: string): void {
    this.table.leave(this, key);
  }

  async inspect(key: string): Promise<LockInfo | null> {
    return this.table.inspect(this, key);
  }

  async *keys(prefix: string): AsyncIterable<string[]> {
    yield this.table.keys().filter((key) => key.startsWith(prefix));
  }

  async forceUnlock(key: string): Promise<boolean> {
    const holders = this.table.inspect(this, key)?.holders ?? [];
    for (const { owner } of holders) this.table.release(key, owner);
    return holders.length > 0;
  }

  async close(): Promise<void> {}
}
