import type { Inspector } from '../core/inspector.js';
import { LockMethods } from '../core/lock-methods.js';
import type { LockEngine } from '../setup/lock-engine.js';

/** Takes and inspects locks. `DistributedLockModule` provides one for each connection. */
export class LockService extends LockMethods {
  /** @internal For `UserAssetLock`, which has an `idType` to pass on. */
  readonly inspector: Inspector;

  /** @internal */
  constructor({ locker, fencing }: LockEngine) {
    super(locker, fencing);
    this.inspector = locker.inspector;
  }
}
