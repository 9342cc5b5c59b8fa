import { allow, Work } from './work.mjs';

const THIRTY_DAYS_MS = 30 * 24 * 3600 * 1000;
const MAX_DEPTH = 3;

/** What a client can do, and how often. Each run leaves some out, so that the others meet more. */
export const ACTIONS = {
  mutex: 12,
  ownKey: 4,
  severalKeys: 3,
  readOrWrite: 5,
  semaphore: 5,
  handle: 3,
  sameTick: 2,
  nested: 4,
  nestedReads: 1,
  crossedNesting: 1,
  chain: 1,
  strangers: 1,
  handOver: 3,
  runOnce: 1,
  lead: 0.1,
  manyKeys: 0.1,
  thirtyDays: 0.1,
  forceUnlock: 0.1,
};

/** One user of an app. It makes one request after another. */
export class Client {
  constructor(world, app) {
    this.world = world;
    this.app = app;
    this.work = new Work(world, app);
    this.caller = this.work.caller;
    this.random = world.random;
    this.clock = world.clock;
    this.privateKey = `own:${++world.privateKeys}`;
  }

  async run() {
    const { app, clock, random } = this;
    const { actions, durationMs, thinkMs } = this.world.settings;
    // It goes on for one request after the app has begun to close.
    while (clock.now < durationMs && app.isOpen) {
      await app.request(random.between(0, thinkMs), () => this[random.pick(actions)]());
    }
  }

  mutex() {
    const options = this.work.options();
    if (this.random.chance(0.03)) options.waitMs = Infinity;
    return this.caller.withLocks([this.#key()], options, this.work.plain);
  }

  /** Nobody else uses this key, so it must never be busy. */
  async ownKey() {
    await this.caller.withLocks([this.privateKey], this.work.options(), this.work.plain);
    await this.caller.withLocks([this.privateKey], this.work.options(), this.work.plain);
  }

  severalKeys() {
    return this.caller.withLocks(this.#keys(), this.work.options(), this.work.plain);
  }

  readOrWrite() {
    const mode = this.random.chance(0.8) ? 'read' : 'write';
    return this.caller.withLocks(['book'], { ...this.work.options(), mode }, this.work.plain);
  }

  semaphore() {
    const { random } = this;
    const permit = () => ({ ...this.work.options(), limit: 3, weight: random.pick([1, 1, 1, 2]) });
    return this.#together(random.pick([1, 1, 4]), () =>
      this.caller.withLocks(['pool'], permit(), this.work.plain),
    );
  }

  handle() {
    const method = this.random.pick(['acquire', 'tryAcquire']);
    return this.caller.handle(method, this.#key(), this.work.options(), this.work.plain);
  }

  /** Calls of different modes that start in one tick. */
  sameTick() {
    return this.#together(this.random.integer(2, 3), () => {
      const options = {
        ...this.work.options(),
        waitMs: 0,
        mode: this.random.pick(['read', 'write']),
      };
      return this.caller.handle('tryAcquire', 'book', options, this.work.plain);
    });
  }

  nested() {
    const { random } = this;
    const shared = [
      [['book'], { mode: 'read' }],
      [['pool'], { limit: 3 }],
    ];
    const [keys, mode] = random.chance(0.2) ? random.pick(shared) : [this.#keys(), {}];
    const nest = (depth) => async (parent, lock) => {
      if (depth === MAX_DEPTH || (depth > 0 && random.chance(0.5)))
        return this.work.plain(parent, lock);
      const isAwaited = random.chance(0.7);
      const child = async () => {
        if (random.chance(0.3)) await this.clock.sleep(random.between(0, 10));
        const other = random.pick([this.#key(), `${this.privateKey}:${depth}`]);
        const childKeys = random.pick([parent.keys, [random.pick(keys)], [other]]);
        const options = { ...this.work.options(), ...(childKeys[0] === keys[0] && mode) };
        if (random.chance(0.05)) options.reentrant = false;
        const nesting = { parent, isAwaited, isPermitted: random.chance(0.5) };
        await this.caller.withLocks(childKeys, options, nest(depth + 1), nesting);
      };
      const children = this.#together(random.integer(1, 2), child);
      if (isAwaited) await children;
      else if (random.chance(0.5)) await this.work.plain(parent, lock);
    };
    return this.caller.withLocks(keys, { ...this.work.options(), ...mode }, nest(0));
  }

  /** They must share, since their waits are too short for taking turns. */
  nestedReads() {
    const read = { leaseMs: 3000, mode: 'read', waitMs: 20 };
    return this.caller.withLocks(['book'], read, (parent) => {
      const nesting = { parent, isPermitted: true };
      return this.#together(4, () =>
        this.caller.withLocks(['book'], read, () => this.clock.sleep(15), nesting),
      );
    });
  }

  /** Two nested calls take two keys in opposite orders. They wait for ever, unless one is refused. */
  crossedNesting() {
    const keys = [`${this.privateKey}:a`, `${this.privateKey}:b`];
    const options = { leaseMs: 3000, waitMs: Infinity };
    const nest = (parent, [key, ...rest]) => {
      const work = async (call) => {
        await this.clock.sleep(1);
        if (rest.length > 0) await nest(call, rest);
      };
      return this.caller.withLocks([key], options, work, { parent, isPermitted: true });
    };
    return this.caller.withLocks(keys, { leaseMs: 3000 }, (parent) =>
      Promise.all([nest(parent, keys), nest(parent, keys.toReversed())]),
    );
  }

  /** A locked method that ends by starting itself again, without awaiting that. */
  chain() {
    const keys = [this.random.pick([this.privateKey, this.#key()])];
    const options = this.work.options();
    const step = (rounds) => async (parent, lock) => {
      await this.work.plain(parent, lock);
      const nesting = { parent, isPermitted: true };
      const start = () => void this.caller.withLocks(keys, options, step(rounds - 1), nesting);
      if (rounds > 0) await this.caller.locks.reenter(start);
    };
    return this.caller.withLocks(keys, options, step(this.random.integer(1, 12)));
  }

  /** Calls on other keys, permitted or not and awaited or not. The last asks for the first's key. */
  strangers() {
    const { caller, clock, random } = this;
    const options = { leaseMs: 3000, waitMs: 10 };
    const nest = (depth) => async (parent) => {
      const key = depth === MAX_DEPTH ? this.privateKey : `${this.privateKey}:${depth}`;
      const work = depth === MAX_DEPTH ? this.work.plain : nest(depth + 1);
      const isAwaited = random.chance(0.6);
      const call = caller.withLocks([key], options, work, {
        parent,
        isAwaited,
        isPermitted: random.chance(0.7),
      });
      if (isAwaited) await call;
      if (depth === 1) await clock.sleep(30);
    };
    return caller.withLocks([this.privateKey], options, nest(1));
  }

  handOver() {
    const { random } = this;
    const keys = random.chance(0.5) ? [`${this.privateKey}:${random.integer(0, 9)}`] : this.#keys();
    if (keys.length > 1 || random.chance(0.7)) {
      return this.caller.withLocks(keys, this.work.options(), this.work.handOver);
    }
    return this.caller.handle('acquire', keys[0], this.work.options(), this.work.handOver);
  }

  runOnce() {
    const { leaseMs, onLost } = this.work.options();
    return this.caller.runOnce(
      'job',
      { leaseMs, onLost, windowMs: 900, label: `job${++this.world.privateKeys}` },
      this.work.plain,
    );
  }

  lead() {
    const { random } = this;
    const term = async (call, lock) => {
      for (let i = 0; i < 5 && this.caller.isHeld(call, lock); i++) await this.clock.sleep(200);
    };
    void this.caller.lead(
      'leader',
      { leaseMs: this.work.options().leaseMs },
      random.between(0, 4000),
      term,
    );
  }

  /** The first key is often busy, and taking the rest one by one would outlast the wait. */
  manyKeys() {
    const rest = Array.from({ length: 40 }, (_, i) => `wide:${i}`);
    const options = { ...this.work.options(), waitMs: this.random.pick([0, 50]) };
    return this.caller.withLocks([this.#key(), ...rest], options, this.work.plain);
  }

  thirtyDays() {
    const options = { leaseMs: THIRTY_DAYS_MS, waitMs: THIRTY_DAYS_MS };
    return this.caller.withLocks([`month:${++this.world.privateKeys}`], options, this.work.plain);
  }

  async forceUnlock() {
    const key = this.random.pick([this.#key(), 'book', 'pool', this.privateKey]);
    await this.app.locks.forceUnlock(key).catch(allow('LOCK_UNAVAILABLE'));
  }

  #key() {
    return `account:${this.random.integer(1, this.world.settings.accounts)}`;
  }

  #keys() {
    return [...new Set([this.#key(), this.#key()])];
  }

  #together(count, start) {
    return Promise.all(Array.from({ length: count }, start));
  }
}
