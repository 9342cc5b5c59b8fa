import { MemoryLockStore } from 'nestjs-distributed-lock';
import { Locker } from '../../lib/core/locker.js';

/** The engine on a memory store, without Nest. */
export function newLocker(store = new MemoryLockStore()) {
  const logs: string[] = [];
  const record = (message) => void logs.push(message);
  const logger = { warn: record, error: record };
  const options = { maxWaiters: 100_000, commandTimeoutMs: 1000, shutdownTimeoutMs: 0, logger };
  return { locker: new Locker(store.connect(), options), logs };
}
