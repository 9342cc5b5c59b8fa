import { setTimeout as sleep } from 'node:timers/promises';
import { COMMAND_TIMEOUT_MS, LEASE_MS, now, POOL_LIMIT, WINDOW_MS } from './settings.mjs';

const TICK_MS = 10;
const briefly = (tick) => tick(1);
const EXCLUSIVE = { access: 'write', limit: 1, weight: 1 };

/** How many loops of each kind of call a worker runs. */
export const LOOPS = {
  everything: {
    hot: 3,
    twoKeys: 1,
    payout: 1,
    nested: 1,
    slow: 1,
    book: 2,
    pool: 2,
    job: 1,
    own: 2,
  },
  mutex: { hot: 2, slow: 2 },
};

/** The calls that a worker makes. They report to the history what they were led to believe. */
export class Workload {
  #ids = 0;
  #stalls = new StallMeter();

  constructor({ name, locks, random, report }) {
    Object.assign(this, { name, locks, random, report });
  }

  hot() {
    return this.#locked(this.random.pick(['hot:a', 'hot:b']), this.random.pick([1, 1, 1, 3]));
  }

  /** Holds for up to two leases, so that faults meet renewals. */
  slow() {
    const { pick, between, chance } = this.random;
    const workMs = chance(0.3) ? between(LEASE_MS, 2 * LEASE_MS) : between(20, 200);
    return this.#locked(pick(['slow:a', 'slow:b']), workMs, { renew: chance(0.8) });
  }

  book() {
    const mode = this.random.chance(0.8) ? 'read' : 'write';
    return this.#locked('book', this.#sharedWorkMs(), { mode });
  }

  pool() {
    const weight = this.random.pick([1, 1, 2, 3]);
    return this.#locked('pool', this.#sharedWorkMs(), { limit: POOL_LIMIT, weight });
  }

  /** Nobody else knows this key, so it can be unavailable but never busy. */
  own() {
    return this.#call('own', (options, hold) =>
      this.locks.withLock(`own:${this.#id()}`, (lock) => hold(lock, async () => {}), options),
    );
  }

  twoKeys() {
    const keys = this.random.shuffle(['hot:a', 'hot:b']);
    return this.#call('twoKeys', (options, hold) => {
      const both = (locks) => Promise.all(locks.map((lock) => hold(lock, briefly)));
      return this.locks.withLocks(keys, both, options);
    });
  }

  /** Starts a payout, and hands its keys over to whichever worker resumes the ticket first. */
  payout() {
    const keys = this.random.pick([['payout:a'], ['payout:b'], ['payout:a', 'payout:b']]);
    return this.#call('payout', (options, hold) => {
      const start = async (locks) => {
        const id = this.#id();
        await Promise.all(locks.map((lock) => hold(lock, briefly, { issues: id })));
        this.report({ type: 'ticket', id, text: await locks[0].handOver() });
      };
      return this.locks.withLocks(keys, start, options);
    });
  }

  resume({ id, text }) {
    const start = (options, hold) => {
      const finish = (lock) => hold(lock, briefly, { resumes: id });
      return this.locks.resume(text, (_, locks) => Promise.all(locks.map(finish)), options);
    };
    // Five steps at most, one after another: two to restore the ticket, two to take its keys, and a
    // release. With replicas, each of the first four is three round trips.
    return this.#call('resume', start, { requests: 13 });
  }

  /** Parallel nested calls share one grant, and must take turns. */
  nested() {
    let inside = 0;
    const inner = () =>
      this.locks.withLock('hot:a', async ({ isHeld }) => {
        const overlaps = ++inside > 1 && isHeld;
        if (overlaps) this.report({ type: 'complaint', text: 'nested calls overlapped' });
        await sleep(1);
        inside--;
      });
    const outer = () => Promise.allSettled([inner(), inner()]);
    return this.#call('nested', (options, hold) =>
      this.locks.withLock('hot:a', (lock) => hold(lock, outer), options),
    );
  }

  job() {
    const workMs = this.random.pick([0, 30, 30, 2 * WINDOW_MS]);
    return this.#call(
      'job',
      async (_options, hold) => {
        const run = (lock) => hold(lock, (tick) => tick(workMs));
        await this.locks.runOnce('job', run, { windowMs: WINDOW_MS });
      },
      // A run has no waitMs. Its time goes to the window, a script reload and, if skipped, a release.
      { waitMs: 3 * COMMAND_TIMEOUT_MS, windowMs: WINDOW_MS },
    );
  }

  lead() {
    return this.locks.lead('leader', async (lock) => {
      const termMs = this.random.between(50, 3 * LEASE_MS);
      const rule = (tick) => tick(termMs, lock.signal);
      await this.#hold({ kind: 'leader', mode: EXCLUSIVE }, lock, rule);
    });
  }

  #sharedWorkMs() {
    return this.random.chance(0.01) ? LEASE_MS : this.random.between(0, 15);
  }

  #locked(key, workMs, more = {}) {
    const { mode: access = 'write', limit = access === 'read' ? null : 1, weight = 1 } = more;
    return this.#call(
      key.split(':')[0],
      (options, hold) =>
        this.locks.withLock(key, (lock) => hold(lock, (tick) => tick(workMs)), {
          ...options,
          ...more,
        }),
      { mode: { access, limit, weight } },
    );
  }

  async #call(kind, start, details = {}) {
    const { pick, chance, between } = this.random;
    const { waitMs = pick([0, 50, 400, 1500, 1500]), mode = EXCLUSIVE, windowMs } = details;
    const allowedMs = waitMs + (details.requests ?? 1) * COMMAND_TIMEOUT_MS;
    const signal = chance(0.05) ? AbortSignal.timeout(between(0, 20)) : undefined;
    const [askedAt, stalledBefore] = [now(), this.#stalls.total()];
    const overrun = () => now() - askedAt - (this.#stalls.total() - stalledBefore) - allowedMs;
    const call = { kind, askedAt, outcome: undefined, overrunMs: undefined, sawLoss: false };
    try {
      await start({ waitMs, signal }, async (lock, work, ticket) => {
        if (call.outcome) this.report({ type: 'complaint', text: `${kind} ran after it ended` });
        call.overrunMs ??= overrun();
        if (!(await this.#hold({ kind, askedAt, mode, windowMs, ...ticket }, lock, work)))
          call.sawLoss = true;
      });
      call.outcome = 'ok';
    } catch (error) {
      call.outcome = error === signal?.reason ? 'aborted' : (error.code ?? error.stack);
      call.message = error.message;
    }
    call.overrunMs ??= overrun();
    this.report({ type: 'call', worker: this.name, ...call });
  }

  /** Records from when until when `lock` claimed to be held, and returns whether it still does. */
  async #hold(details, lock, work) {
    const id = this.#id();
    this.report({ type: 'enter', id, key: lock.key, token: lock.token, from: now(), ...details });
    const sample = () => {
      // The time is read first, so that a pause between the two lines can't stretch the claim.
      const at = now();
      const { isHeld } = lock;
      if (isHeld) this.report({ type: 'held', id, at });
      else if (!lock.signal.aborted) this.report({ type: 'complaint', text: 'no signal at loss' });
      return isHeld;
    };
    sample();
    await work(async (ms, signal) => {
      for (const end = now() + ms; now() < end && !signal?.aborted; sample()) {
        await sleep(Math.min(TICK_MS, end - now()));
      }
    });
    return sample();
  }

  #id() {
    return `${this.name}.${++this.#ids}`;
  }
}

/** Adds up the time in which this process could not run: stopped, blocked or short of CPU. */
class StallMeter {
  #total = 0;
  #dueAt = now() + TICK_MS;

  constructor() {
    setInterval(() => {
      this.#total = this.total();
      this.#dueAt = now() + TICK_MS + 2;
    }, TICK_MS).unref();
  }

  total() {
    return this.#total + Math.max(now() - this.#dueAt, 0);
  }
}
