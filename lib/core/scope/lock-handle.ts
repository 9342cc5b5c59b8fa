import { LockNotHeldError } from '../errors.js';
import type { FenceTransaction, HandOverOptions, Lock } from '../lock.js';
import { DURATIONS } from '../options/call-settings.js';
import { quote } from '../options/keys.js';
import { badSetting, readInteger } from '../options/values.js';
import { HandOver } from '../recipes/hand-over.js';
import { unavailable } from '../waiting/wait-errors.js';
import { fenceHolds } from './fence-holds.js';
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

  get signal(): AbortSignal {
    return this.#hold.call.signal;
  }

  get isHeld(): boolean {
    const hold = this.#hold;
    const now = hold.call.catchUp();
    if (hold.state !== 'held') return false;
    hold.lease!.verify(now);
    return !hold.call.loss;
  }

  assertHeld(): void {
    if (!this.isHeld) throw this.#hold.call.loss ?? this.#notHeld();
  }

  async extend(ms: number): Promise<void> {
    const duration = readInteger('extend(ms)', ms, DURATIONS.leaseMs);
    if (duration === undefined) throw badSetting('extend(ms)', 'given', ms);
    this.assertHeld();
    const failure = await this.#hold.lease!.extend(duration);
    this.assertHeld();
    if (failure) throw unavailable(this.key, failure);
  }

  async release(): Promise<boolean> {
    const { call } = this.#hold;
    return call.handOver?.finish() ?? this.#hold.end(call.catchUp());
  }

  async fence(tx: FenceTransaction): Promise<void> {
    const { call, state } = this.#hold;
    if (state !== 'held') throw this.#notHeld();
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

  #notHeld(): LockNotHeldError {
    const { key } = this;
    const fate = this.#hold.call.handOver ? 'handed over' : 'released';
    return new LockNotHeldError(`Lock ${quote(key)} was ${fate}.`, { key });
  }
}
