import type { Idempotency } from '../fencing/idempotency.js';
import type { Inspector } from '../inspection/inspector.js';
import type { LockEngine } from '../setup/lock-engine.js';
import { LockMethods } from '../setup/lock-methods.js';

/** Takes and inspects locks. `DistributedLockModule` provides one for each connection. */
export class LockService extends LockMethods {
  /** @internal For `UserAssetLock`, which has an `idType` to pass on. */
  readonly inspector: Inspector;
  /** @internal For the check at boot. */
  readonly idempotency: Idempotency;

  /** @internal */
  constructor(engine: LockEngine) {
    super(engine);
    this.inspector = engine.inspector;
    this.idempotency = engine.fencing.idempotency;
  }
}
