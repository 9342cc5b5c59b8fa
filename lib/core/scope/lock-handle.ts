import { LockNotHeldError } from '../errors.js';
import type { FenceTransaction, HandOverOptions, Lock } from '../lock.js';
import { DURATIONS } from '../options/call-settings.js';
import { quote } from '../options/keys.js';
import { badSetting, readInteger } from '../options/values.js';
import { HandOver } from '../recipes/hand-over.js';
import { unavailable } from '../waiting/wait-errors.js';
import type { Call } from './call.js';
import { fenceHolds } from './current.js';
import type { Hold } from './hold.js';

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
    await fenceHolds(call.runtime, tx, call.holds);
  }

  async handOver(options?: HandOverOptions): Promise<string> {
    const { call } = this.#hold;
    if (!call.handOver) this.assertHeld();
    return (call.handOver ?? HandOver.begin(call, options)).ticket();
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
