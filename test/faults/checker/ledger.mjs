import { startPostgres } from '../../support/postgres.mjs';
import { until } from '../../support/wait.mjs';
import { injectFaults, planFaults } from './faults.mjs';
import { History } from './history.mjs';
import { TOPOLOGIES } from './topologies.mjs';
import { WorkerProcess } from './worker-process.mjs';

const WORKERS = 3;
const SCHEMA = `CREATE TABLE accounts (id integer PRIMARY KEY, balance integer NOT NULL);
  CREATE TABLE entries (call text NOT NULL, account integer NOT NULL, amount integer NOT NULL)`;
const UNBALANCED = `SELECT id, balance, sum(amount) FROM accounts JOIN entries ON account = id
  GROUP BY id HAVING balance <> sum(amount)`;

/** PostgreSQL's own error, when a lock inside a transaction meets an overtaken holder's commit. */
const DEADLOCK = '40P01';

/** For each way that a call may end: whether it may have `stored` that many of `all` its entries. */
const PROMISES = {
  ok: (stored, all) => stored === all,
  LOCK_LOST: (stored, all) => stored > 0 && stored < all,
  LOCK_STALE: (stored) => stored === 0,
  LOCK_TIMEOUT: (stored) => stored === 0,
  LOCK_UNAVAILABLE: (stored) => stored === 0,
  [DEADLOCK]: (stored) => stored === 0,
};

/**
 * Runs apps that book money on a real PostgreSQL, with their locks on a fresh `topology`, and then
 * compares the books with what each call answered. Faults of workers and of servers come side by
 * side, each kind `rounds` times. No fault excuses anything. `options` go to the module.
 */
export async function runLedger({ topology: name, seed, workerKinds, serverKinds, ...run }) {
  const { rounds = 1, options = {} } = run;
  const schedules = Object.entries({ workers: workerKinds, servers: serverKinds }).map(
    ([side, kinds]) => planFaults(`${seed}:${side}`, kinds, kinds.length * rounds, WORKERS),
  );
  const history = new History();
  const [topology, postgres] = await Promise.all([TOPOLOGIES[name].start(), startPostgres()]);
  const workers = [];
  try {
    const { url: databaseUrl, query } = await postgres.createDatabase();
    await query(SCHEMA);
    const settings = { program: 'ledger-worker.mjs', seed, options, databaseUrl };
    const start = async (_, i) =>
      workers.push(await WorkerProcess.start(`w${i}`, topology, settings, history));
    await Promise.all(Array.from({ length: WORKERS }, start));

    await allBook(workers, history);
    const faults = await injectFaults(schedules, { workers, topology, noteDataLoss() {} });
    await allBook(workers, history);
    for (const worker of workers) worker.order({ type: 'stop' });
    await until(() => workers.every(({ state }) => state === 'gone'), { timeoutMs: 30_000 });

    const stored = await query('SELECT call, count(*)::integer FROM entries GROUP BY call');
    const violations = audit(history, stored, await query(UNBALANCED));
    return { violations, faults, history };
  } finally {
    await Promise.all(workers.map((worker) => worker.stop()));
    await Promise.all([topology.stop(), postgres.stop()]);
  }
}

/** Books that nobody can write to are right too, so every worker must get a booking through. */
function allBook(workers, { bookings }) {
  const known = bookings.length;
  const hasBooked = ({ name }) =>
    bookings.slice(known).some(({ id, outcome }) => outcome === 'ok' && id.startsWith(name));
  return until(() => workers.every(hasBooked), { timeoutMs: 30_000, everyMs: 50 });
}

/** `stored` has each `call` that has entries, with their `count`. */
export function audit({ bookings, killed, complaints }, stored, unbalanced) {
  const violations = [
    ...complaints.map((detail) => ({ rule: 'behaviour', detail })),
    ...unbalanced.map((detail) => ({ rule: 'lost update', detail })),
  ];
  const counts = new Map(stored.map(({ call, count }) => [call, count]));
  for (const booking of bookings) {
    const { id, outcome, entries } = booking;
    const detail = { ...booking, stored: counts.get(id) ?? 0 };
    counts.delete(id);
    if (!PROMISES[outcome]) violations.push({ rule: 'unknown error', detail });
    else if (!PROMISES[outcome](detail.stored, entries))
      violations.push({ rule: 'false answer', detail });
  }
  for (const id of counts.keys()) {
    if (!killed.has(id.split(':')[0])) violations.push({ rule: 'no answer', detail: { id } });
  }
  return violations;
}

export function ledgerFigures({ history, faults, violations }) {
  const ended = (wanted) => history.bookings.filter(({ outcome }) => outcome === wanted).length;
  return {
    calls: history.bookings.length,
    faults: faults.length,
    booked: ended('ok'),
    busy: ended('LOCK_TIMEOUT'),
    unavailable: ended('LOCK_UNAVAILABLE'),
    stale: ended('LOCK_STALE'),
    'partly stored': ended('LOCK_LOST'),
    deadlocks: ended(DEADLOCK),
    'wrong balances': violations.filter(({ rule }) => rule === 'lost update').length,
    violations: violations.length,
  };
}
