import { LockConfigError, LockError, LockNotHeldError } from '../errors.js';
import type { FenceTransaction, HandOverOptions, Lock } from '../lock.js';
import { DURATIONS } from '../options/call-settings.js';
import { foldedKeys } from '../options/folded-keys.js';
import { quote } from '../options/keys.js';
import { EXCLUSIVE } from '../options/lock-mode.js';
import { badSetting, readInteger } from '../options/values.js';
import { unavailable } from '../support/failures.js';
import type { Call, CallParts, Hold } from './call.js';
import type { Scope } from './scope.js';

/** The caller's view of a hold. The engine stays out of reach, and out of logs and JSON. */
export class LockHandle implements Lock {
  readonly key: string;
  readonly token: number;
  readonly #hold: Hold;

  constructor(hold: Hold) {
    this.key = hold.key;
    this.token = hold.token;
    this.#hold = hold;
  }

  /** For the decorators. A test's stub of the service may give them anything for a lock. */
  static callOf(lock: unknown): Call | undefined {
    return lock instanceof LockHandle ? lock.#hold.call : undefined;
  }

  get signal(): AbortSignal {
    return this.#hold.call.signal;
  }

  get isHeld(): boolean {
    const hold = this.#hold;
    const now = hold.call.catchUp();
    if (hold.state !== 'held' || hold.isReleased) return false;
    for (const { lease } of this.#holds) lease!.verify(now);
    return !hold.call.loss;
  }

  assertHeld(): void {
    if (!this.isHeld) throw this.#hold.call.loss ?? this.#notHeld();
  }

  async extend(ms: number): Promise<void> {
    const duration = readInteger('extend(ms)', ms, DURATIONS.leaseMs);
    if (duration === undefined) throw badSetting('extend(ms)', 'given', ms);
    this.assertHeld();
    const failures = await Promise.all(
      this.#holds.map(async ({ lease }) => lease!.extend(duration)),
    );
    this.assertHeld();
    const failure = failures.find(Boolean);
    if (failure) throw unavailable(this.key, failure);
  }

  async release(): Promise<boolean> {
    const { call } = this.#hold;
    return call.handOver?.finish() ?? call.release(this.#hold);
  }

  async fence(tx: FenceTransaction): Promise<void> {
    const { call, state, isReleased } = this.#hold;
    if (state !== 'held' || isReleased) throw this.#notHeld();
    await fenceHolds(call.parts, tx, call.holds);
  }

  async handOver(options?: HandOverOptions): Promise<string> {
    const { call } = this.#hold;
    if (!call.handOver) this.assertHeld();
    return (call.handOver ?? call.parts.beginHandOver(call, options)).ticket();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.release();
  }

  get #holds(): Hold[] {
    return [this.#hold, ...(this.#hold.folded ?? [])];
  }

  #notHeld(): LockNotHeldError {
    const { key } = this;
    const fate = this.#hold.call.handOver ? 'handed over' : 'released';
    return new LockNotHeldError(`Lock ${quote(key)} was ${fate}.`, { key });
  }
}

/** The innermost hold that the running code is under, on `key` if that is given. */
export function currentHold(parts: CallParts, key?: string): Hold {
  const scope = ownScope(parts, 'current()')?.nearestOpen;
  const hold = scope && (key === undefined ? innermost(scope) : findAnySpelling(scope, key));
  if (!scope || !hold) {
    const lock = key === undefined ? 'a lock' : `lock ${quote(key)}`;
    throw new LockNotHeldError(`This code does not run under ${lock}.`, { key });
  }
  if (key !== undefined) return hold;

  const { label } = hold.call.settings;
  const topic = `current ${label}`;
  const other =
    parts.logger.hasWarned(topic) && !parts.strict ? undefined : scope.otherKey(hold.key);
  if (other === undefined) return hold;
  const message =
    `${quote(label)} called current() under several keys, such as ${quote(hold.key)} and ` +
    `${quote(other)}, and each has its own token. Use current(key), or fence(tx) for all of them.`;
  if (parts.strict) throw new LockConfigError(message);
  parts.logger.warnOnce(topic, message);
  return hold;
}

/** Fences every lock that the running code is under. */
export async function fenceScope(parts: CallParts, tx: FenceTransaction): Promise<void> {
  const scope = ownScope(parts, 'fence(tx)');
  // If the innermost call has let go, fencing only the locks around it would pass for protection.
  if (!scope?.holds.some((hold) => hold.state === 'held')) {
    throw new LockNotHeldError(
      'fence(tx) needs a lock, and this code runs under none of this connection, or its call has ended ' +
        'or handed it over. Await the transaction inside withLock or a locked method. A handle from ' +
        'acquire has lock.fence(tx).',
    );
  }
  await fenceHolds(parts, tx, scope.running());
}

/** A lock that is known to be lost is fenced all the same: the database decides. */
async function fenceHolds(
  parts: CallParts,
  tx: FenceTransaction,
  holds: Iterable<Hold>,
): Promise<void> {
  const exclusive = new Map<string, Hold>();
  let sharedKey: string | undefined;
  for (const hold of holds) {
    if (hold.state !== 'held' || exclusive.has(hold.key)) continue;
    if (hold.lease!.settings.mode === EXCLUSIVE) exclusive.set(hold.key, hold);
    else sharedKey ??= hold.typed.key;
  }
  if (exclusive.size === 0) {
    throw new LockConfigError(
      `fence(tx) needs an exclusive lock, and ${quote(sharedKey)} is held shared. Take it without ` +
        `mode: 'read' and without limit.`,
      { key: sharedKey },
    );
  }
  const inKeyOrder = [...exclusive.keys()].sort().map((key) => exclusive.get(key)!);
  try {
    await parts.guard.fence(tx, inKeyOrder);
  } catch (error) {
    const hold = error instanceof LockError && exclusive.get(error.key!);
    throw hold ? hold.call.asTyped(error) : error;
  }
}

/** The scope in the async context, unless the running code is seen to be another holder's. */
function ownScope(parts: CallParts, method: string): Scope<Hold> | undefined {
  const scope = parts.scopes.getStore()?.scope;
  if (!scope?.isBorrowed()) return scope;
  throw new LockNotHeldError(
    `${method} was called by one holder in the async context of another, as happens in a shared ` +
      `queue. Use the lock that withLock gave you, or queue AsyncResource.bind(job).`,
  );
}

function innermost(scope: Scope<Hold>): Hold | undefined {
  for (const hold of scope.running()) if (hold.isNamed) return hold;
  return undefined;
}

function findAnySpelling(scope: Scope<Hold>, key: string): Hold | undefined {
  const hold = scope.find(key);
  if (hold?.isNamed) return hold;
  const [folded] = foldedKeys(key);
  const other = hold ?? (folded === undefined ? undefined : scope.find(folded));
  return other?.typed.isNamed && other.call.settings.idType !== 'exact' ? other.typed : undefined;
}
