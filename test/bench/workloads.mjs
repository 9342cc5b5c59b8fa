/** What every contender is allowed: the library's own defaults, and a brisk poll for those that poll. */
export const WAIT_MS = 2000;
export const LEASE_MS = 20_000;
export const POLL_MS = 10;

/**
 * Each of `processes` × `callers` calls the lock again as soon as its last call has ended.
 * `body` is what runs under the lock: nothing on a fresh key, or on one shared key an update
 * (GET, then SET) or a visit (INCR, then DECR), either of which shows an overlap.
 * Where the CPU is the limit, a machine's noise is too, so a round has several short runs.
 * A `target` is a ratio to the fastest peer: at least `rate`, at most `p99` and `redisMicros`.
 */
export const WORKLOADS = {
  solo: {
    about: 'one call at a time, fresh keys, empty body',
    processes: 1,
    callers: 1,
    body: 'empty',
    seconds: 0.4,
    runsInRound: 3,
    target: { rate: 0.8, redisMicros: 1.5, roundTrips: 2 },
  },
  wide: {
    about: '256 calls in flight, fresh keys, empty body',
    processes: 1,
    callers: 256,
    body: 'empty',
    seconds: 0.4,
    runsInRound: 3,
    target: { rate: 1.5 },
  },
  hot: {
    about: '4 processes × 16 callers, one key, GET + SET inside',
    processes: 4,
    callers: 16,
    body: 'update',
    seconds: 1,
    runsInRound: 2,
    target: { rate: 1.5, p99: 1 / 8, noTimeout: true },
  },
  crowd: {
    about: '4 processes × 16 callers, one key, GET + 5 ms + SET inside',
    processes: 4,
    callers: 16,
    body: 'update',
    insideMs: 5,
    seconds: 2.5,
    target: { rate: 0.95, noTimeout: true },
  },
  relay: {
    about: '4 processes × 1 caller, one key, GET + 5 ms + SET inside, 2 ms between calls',
    processes: 4,
    callers: 1,
    body: 'update',
    insideMs: 5,
    pauseMs: 2,
    seconds: 1.5,
    target: { rate: 1.05, p99: 1 / 4 },
  },
};

export const SEMAPHORE = {
  about: '4 processes × 16 callers, 8 permits, INCR + 5 ms + DECR inside',
  processes: 4,
  callers: 16,
  body: 'visit',
  limit: 8,
  insideMs: 5,
  seconds: 2,
  target: { rate: 0.95, p99: 1 / 4 },
};

/** `options` are this library's. No peer has such a setting, so each waits for its release. */
export const BACKGROUND_RELEASE = {
  ...WORKLOADS.solo,
  about: 'solo with `awaitRelease: false`, 1 ms added each way',
  options: { awaitRelease: false },
  runsInRound: 2,
  target: { rate: 1.6 },
};

export const CLUSTER = {
  ...WORKLOADS.wide,
  about: 'wide on a Cluster of three primaries',
  runsInRound: 2,
  target: { rate: 0.8 },
};

/** With the locks in PostgreSQL, where the peer is verrou. */
const onPostgres = (name, seconds, target) => ({
  ...WORKLOADS[name],
  postgres: true,
  seconds,
  runsInRound: 2,
  target,
});

export const POSTGRES_WORKLOADS = {
  solo: onPostgres('solo', 0.5, { rate: 0.9 }),
  wide: onPostgres('wide', 1, { rate: 5 }),
  hot: onPostgres('hot', 1.5, { rate: 2, p99: 1 / 5 }),
};

export const USERS = 10_000;
export const POOL_SIZE = 10;

/**
 * `callers` withdraw from random users, and theirs is the rate that counts. `crowd` more withdraw
 * from one account. A `target` is the least ratio of one way's rate to another's.
 */
export const WITHDRAWALS = {
  'one-caller': {
    about: 'one caller, 1 ms added each way to both servers',
    callers: 1,
    delayMs: 1,
    seconds: 1,
    target: { decorator: { verrou: 0.9 }, background: { verrou: 1.05 } },
  },
  'many-users': {
    about: '64 callers on 10,000 users',
    callers: 64,
    seconds: 1,
    target: { decorator: { verrou: 0.8 } },
  },
  'busy-account': {
    about: '2 callers on other users, while 32 crowd one account with 5 ms of work',
    callers: 2,
    crowd: 32,
    crowdWorkMs: 5,
    seconds: 2,
    target: { decorator: { verrou: 0.7, forUpdate: 50 } },
  },
  // The more of them wait for the pool, the more of its turns they get under `FOR UPDATE`.
  'busy-app': {
    about: 'the same with 32 callers on other users',
    callers: 32,
    crowd: 32,
    crowdWorkMs: 5,
    seconds: 1,
    target: { decorator: { verrou: 0.7 } },
  },
};
