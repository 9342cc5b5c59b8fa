import { LockMethods } from '../core/lock-methods.js';
import type { LockEngine } from '../setup/lock-engine.js';

/** Takes and inspects locks. `DistributedLockModule` provides one for each connection. */
export class LockService extends LockMethods {
  /** @internal */
  readonly isStrict: boolean;

  /** @internal */
  constructor({ locker, fencing, settings }: LockEngine) {
    super(locker, fencing);
    this.isStrict = settings.strict;
  }
}
