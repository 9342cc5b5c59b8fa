import { LockConfigError, LockNotHeldError } from '../errors.js';
import type { FenceTransaction } from '../lock.js';
import { quote } from '../options/keys.js';
import { EXCLUSIVE } from '../options/lock-mode.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Hold } from './hold.js';

/** Fences every lock that the running code is under. */
export async function fenceScope(runtime: Runtime, tx: FenceTransaction): Promise<void> {
  const scope = runtime.scopes.getStore()?.scope;
  // If the innermost call has let go, fencing only the locks around it would pass for protection.
  if (!scope?.holds.some((hold) => hold.state === 'held')) {
    throw new LockNotHeldError(
      'fence(tx) needs a lock, and this code runs under none of this connection, or its call has ended ' +
        'or handed it over. Await the transaction inside withLock or a locked method. A handle from ' +
        'acquire has lock.fence(tx).',
    );
  }
  await fenceHolds(runtime, tx, scope.running());
}

/** A lock that is known to be lost is fenced all the same: the database decides. */
export async function fenceHolds(
  runtime: Runtime,
  tx: FenceTransaction,
  holds: Iterable<Hold>,
): Promise<void> {
  const exclusive = new Map<string, Hold>();
  let sharedKey: string | undefined;
  for (const hold of holds) {
    if (hold.state !== 'held' || exclusive.has(hold.key)) continue;
    if (hold.lease!.settings.mode === EXCLUSIVE) exclusive.set(hold.key, hold);
    else sharedKey ??= hold.key;
  }
  if (exclusive.size === 0) {
    throw new LockConfigError(
      `fence(tx) needs an exclusive lock, and ${quote(sharedKey)} is held shared. Take it without ` +
        `mode: 'read' and without limit.`,
      { key: sharedKey },
    );
  }
  const inKeyOrder = [...exclusive.keys()].sort().map((key) => exclusive.get(key)!);
  await runtime.options.guard?.fence(tx, inKeyOrder);
}
