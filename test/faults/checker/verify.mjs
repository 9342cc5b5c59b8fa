import { LEASE_MS } from './settings.mjs';

const OUTCOMES = new Set(['ok', 'aborted', 'LOCK_TIMEOUT', 'LOCK_UNAVAILABLE', 'LOCK_LOST']);
/** What a wait may overrun by, on top of the time in which its process could not run. */
const TIMER_SLACK_MS = 50;

/**
 * Checks a history. `violations` are `{ rule, detail }`; `excused` are those that a stated limit
 * covers. A pause, a delay or a broken link excuses nothing: a lock must know that its lease ended.
 */
export function verify({ holds, calls, dataLosses, complaints }) {
  const findings = complaints.map((detail) => ({ rule: 'behaviour', detail }));
  const byKey = new Map();
  for (const hold of [...holds.values()].toSorted((a, b) => a.from - b.from)) {
    if (hold.until === undefined) continue;
    if (!byKey.has(hold.key)) byKey.set(hold.key, []);
    byKey.get(hold.key).push(hold);
  }
  for (const [key, ofKey] of byKey) {
    const relevant = dataLosses.filter(({ keys }) => keys.includes(key));
    for (const check of [admission, tokens, windows, handOvers])
      findings.push(...check(ofKey, relevant));
  }
  findings.push(...outcomes(calls));
  return {
    violations: findings.filter(({ excuse }) => !excuse),
    excused: findings.filter(({ excuse }) => excuse),
  };
}

/** Mutex, leader, run-once, readers and semaphore: those who hold at one moment must fit. */
function* admission(holds, dataLosses) {
  let together = [];
  for (const hold of holds) {
    together = [...together.filter(({ until }) => until > hold.from), hold];
    if (fit(together)) continue;
    const excuse = dataLosses.find((loss) => splits(loss, together, hold.from));
    yield { rule: 'overlap', detail: together, excuse };
  }
}

function* tokens(holds, dataLosses) {
  let [highest, highestExclusive] = [];
  for (const hold of holds) {
    // Shared holders may start in any order among themselves.
    const rival = isExclusive(hold) ? highest : highestExclusive;
    if (rival && hold.token <= rival.token) {
      const excuse = dataLosses.find((loss) => splits(loss, [hold, rival], hold.from));
      yield { rule: 'token', detail: [rival, hold], excuse };
    }
    if (!(highest?.token > hold.token)) highest = hold;
    if (isExclusive(hold) && !(highestExclusive?.token > hold.token)) highestExclusive = hold;
  }
}

/** A window opens after its run was asked for, and the next run starts after it has closed. */
function* windows(holds, dataLosses) {
  for (const [i, next] of holds.entries()) {
    const run = holds[i - 1];
    if (!run?.windowMs || next.from - run.askedAt >= run.windowMs - 1) continue;
    // The window is marked after the key is granted, so the tokens don't say which side it was on.
    const excuse = dataLosses.find(({ from, to }) => to >= run.askedAt && from <= next.from);
    yield { rule: 'run-once', detail: [run, next], excuse };
  }
}

/** The hold that resumes a ticket comes straight after the one that made it, so there is one at most. */
function* handOvers(holds, dataLosses) {
  for (const [i, hold] of holds.entries()) {
    const previous = holds[i - 1];
    if (!hold.resumes || !previous || previous.issues === hold.resumes) continue;
    const excuse = dataLosses.find((loss) => splits(loss, [previous, hold], hold.from));
    yield { rule: 'hand-over', detail: [previous, hold], excuse };
  }
}

/** Nothing excuses these. */
function* outcomes(calls) {
  for (const call of calls) {
    const { kind, outcome, overrunMs, sawLoss } = call;
    if (!OUTCOMES.has(outcome)) yield { rule: 'unknown error', detail: call };
    if (overrunMs > TIMER_SLACK_MS) yield { rule: 'late', detail: call };
    if (kind === 'own' && outcome === 'LOCK_TIMEOUT') yield { rule: 'false busy', detail: call };
    if (sawLoss && outcome === 'ok' && kind !== 'job')
      yield { rule: 'false success', detail: call };
  }
}

/**
 * Whether this loss of data explains why `holds` clash at the moment `at`: some were granted before it
 * and some after, neither side clashes in itself, and a lease from before it could still be live.
 * A token is the server's clock in microseconds, which dates the grant.
 */
function splits({ from, to, wallFrom, wallTo }, holds, at) {
  const before = holds.filter(({ token }) => token / 1000 < wallFrom);
  const after = holds.filter(({ token }) => token / 1000 > wallTo + 1);
  const bothSides = before.length < holds.length && after.length < holds.length;
  const clashes = (side) => !fit(side);
  return at >= from && at <= to + LEASE_MS && bothSides && !clashes(before) && !clashes(after);
}

const isExclusive = ({ mode }) => mode.limit === 1;

function fit(holds) {
  const weight = holds.reduce((sum, { mode }) => sum + mode.weight, 0);
  return holds.every(
    ({ mode }) => mode.access === holds[0].mode.access && weight <= (mode.limit ?? Infinity),
  );
}
