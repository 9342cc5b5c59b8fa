const EXCLUSIVE = { access: 'write', limit: 1, weight: 1 };
const DEFAULTS = { waitMs: 2000, renew: true, maxHoldMs: Infinity, onLost: 'throw' };

/** What a caller asked of the engine, and all that it saw. A time is `Infinity` until it comes. */
export class Call {
  /** When the engine checked its locks and let it in. A handle reaches its caller a moment later. */
  acquiredAt = undefined;
  /** When its work began and ended. For the hold, a release or a hand-over is an end too. */
  beganAt = Infinity;
  endedAt = Infinity;
  settledAt = Infinity;
  /** When it was told of a loss, with what error, and when `isHeld` last said yes. */
  lostAt = Infinity;
  loss = undefined;
  lastHeldAt = -Infinity;
  /** The engine reported that the lock was held to the end. */
  wasConfirmed = false;
  /** `ok`, `busy`, `skipped`, `aborted`, `failed` (its own work threw), or the code of its error. */
  outcome = undefined;
  error = undefined;
  /** By key. */
  tokens = new Map();
  /** The keys on which the engine says that it re-entered an enclosing call's lock. */
  reentered = new Set();
  /** The ticket that it resumes, and the one that it made. */
  ticket = undefined;
  issued = undefined;

  /** `parent` is the call whose work makes this one. It may await it, and may use `reenter`. */
  constructor(
    world,
    app,
    kind,
    keys,
    options,
    { parent, isPermitted = false, isAwaited = true } = {},
  ) {
    const { clock, history, callsByName, requests } = world;
    this.name = `call${history.calls.push(this)}`;
    this.app = app;
    this.kind = kind;
    this.keys = keys;
    // Calls share labels, as a method's calls do, since the engine learns by label which are quick.
    this.label = options.label ?? `method${world.random.integer(1, 12)}`;
    this.options = Object.assign({}, options, { label: this.label, template: this.name });
    this.settings = Object.assign({}, DEFAULTS, options);
    this.mode = modeOf(options);
    this.parent = parent;
    this.context = requests.getStore();
    this.context.calls.push(this);
    this.startedAt = clock.now;
    // Under `strict`, only an unbroken chain of permissions reaches an enclosing lock.
    this.permissionsFrom = parent && isPermitted ? parent.permissionsFrom : this;
    // And only an unbroken chain of calls that wait for each other, in any case.
    this.awaitedFrom = parent && isAwaited ? parent.awaitedFrom : this;
    callsByName.set(this.name, this);
    for (const key of keys) history.callsByKey.add(key, this);
    world.trace?.(`${this.name} ${kind}`, app, keys, options, parent?.name ?? '', isPermitted);
  }

  get hasRun() {
    return this.beganAt < Infinity;
  }

  /** When its wait ended, one way or the other. */
  get answeredAt() {
    return Math.min(this.beganAt, this.settledAt);
  }

  /** Whether an error or a log line says that this call lost a lock. */
  isNamedIn(message) {
    return (
      message.includes(` ${this.label}': `) &&
      this.keys.some((key) => message.startsWith(`Lock '${key}'`))
    );
  }

  isWithin(other) {
    let call = this.parent;
    while (call && call !== other) call = call.parent;
    return call !== undefined;
  }

  toString() {
    const times = `${this.startedAt.toFixed(1)} to ${this.settledAt.toFixed(1)}`;
    return `${this.name} (${this.kind} ${this.keys.slice(0, 3).join()} on ${this.app.name}, ${times})`;
  }
}

function modeOf({ mode = 'write', limit, weight = 1 }) {
  if (mode === 'read') return { access: mode, limit: limit ?? Infinity, weight };
  return limit ? { access: mode, limit, weight } : EXCLUSIVE;
}
