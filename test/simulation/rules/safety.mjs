import { atLeast, atMost, fitTogether, grantsBehind, isExclusive, reliedUntil } from './facts.mjs';

/** What must hold whatever fails. The only excuse is a grant that was removed under its holder. */
export function checkSafety({ history, settings }) {
  let excused = 0;
  for (const [key, calls] of history.callsByKey) {
    const holds = calls.filter((call) => call.hasRun).map((call) => holdOf(history, call, key));
    holds.sort((a, b) => a.from - b.from || a.call.order - b.call.order);
    for (const hold of holds) checkHold(history, hold);
    checkTokens(history, holds);
    excused += checkExclusion(history, holds);
  }
  for (const call of history.calls) if (call.parent) checkReentry(history, call, settings.strict);
  for (const ticket of history.tickets) checkTicket(history, ticket);
  checkWindows(history);
  return excused;
}

function holdOf(history, call, key) {
  const grants = grantsBehind(history, call, key);
  const removed = grants.filter((grant) => grant.excusesClash);
  return {
    call,
    key,
    grants,
    token: call.tokens.get(key),
    from: call.acquiredAt,
    until: reliedUntil(call),
    isNested: call.reentered.has(key),
    excusedFrom: Math.min(...removed.map((grant) => grant.removedAt)),
  };
}

/** A holder relies on its lock only while the store keeps it, or would have but for a removal. */
function checkHold({ complain }, { call, key, grants, from, until }) {
  const covers = (grant) =>
    grant.from <= from && until <= Math.min(grant.expiresAt, grant.returnedAt, grant.heldOffUntil);
  if (!grants.some(covers)) {
    complain('lease', `${call} relied on ${key} until ${until}, beyond its grant`);
  }
  if (until - from > atMost(call.settings.maxHoldMs)) {
    complain('lease', `${call} was not told when it passed maxHoldMs`);
  }
  if (call.signal && call.lostAt < call.endedAt && !call.signal.aborted) {
    complain('loss', `the signal of ${call} did not abort`);
  }
}

/** A call that has a nested call running gives way to it. Those that are left must fit together. */
function checkExclusion({ complain }, holds) {
  let active = [];
  let excused = 0;
  for (const hold of holds) {
    active = [...active.filter(({ until }) => until > hold.from), hold];
    if (active.length === 1) continue;
    const givesWay = (outer) =>
      active.some(
        (inner) => inner.isNested && inner.token === outer.token && inner.call.isWithin(outer.call),
      );
    const working = active.filter((candidate) => !givesWay(candidate));
    if (fit(working)) continue;
    const unexcused = working.filter(({ excusedFrom }) => excusedFrom > hold.from);
    if (unexcused.length === 0 || fit(unexcused)) excused++;
    else complain('exclusion', `${working.map(({ call }) => call).join(' and ')} held ${hold.key}`);
  }
  return excused;
}

function fit(holds) {
  const modes = holds.map(({ call }) => call.mode);
  const sharePermit = new Set(holds.map(({ token }) => token)).size < holds.length;
  return fitTogether(modes) && (!sharePermit || modes[0].limit === Infinity);
}

function checkTokens({ complain }, holds) {
  let last;
  for (const hold of holds) {
    if (hold.isNested || !isExclusive(hold.call.mode) || hold.excusedFrom <= hold.from) continue;
    if (last && hold.token <= last.token) {
      complain('token', `${hold.call} has no higher token than ${last.call}`);
    }
    last = hold;
  }
}

/** A call re-enters exactly when an enclosing call holds the key, awaits it and, under `strict`, permits it. */
function checkReentry({ complain }, call, isStrict) {
  for (const key of call.keys) {
    // An enclosing call that ends in this very tick may count as running, or not.
    const outcomes = [true, false].map((countsEnding) => {
      const isRunning = ({ endedAt }) =>
        endedAt > call.startedAt || (countsEnding && endedAt === call.startedAt);
      let outer = call.parent;
      while (outer && !(outer.keys.includes(key) && isRunning(outer))) outer = outer.parent;
      if (!outer || call.settings.reentrant === false) return false;
      if (outer.awaitedFrom !== call.awaitedFrom) return false;
      return !isStrict || outer.permissionsFrom === call.permissionsFrom;
    });
    if (!outcomes.includes(call.reentered.has(key))) {
      complain('re-entry', `${call} ${outcomes[0] ? 'did not re-enter' : 'borrowed'} ${key}`);
    }
  }
}

/** A ticket is used once, and nobody else gets its keys between the hand-over and that use. */
function checkTicket(history, { origin, keys, from, uses }) {
  const winners = uses.filter((use) => use.hasRun || use.outcome === 'ok');
  if (winners.length > 1) history.complain('hand-over', `${winners.join(' and ')} used one ticket`);
  if (!winners[0]?.hasRun) return;
  for (const key of keys) {
    const isBetween = (grant) =>
      grant.kind !== 'transferred' &&
      grant.token > origin.tokens.get(key) &&
      grant.token < winners[0].tokens.get(key);
    if (history.grants.of(key).some(isBetween)) {
      history.complain(
        'hand-over',
        `${key} was granted between ${origin} at ${from} and ${winners[0]}`,
      );
    }
  }
}

/** A run's window begins some time between its call and its work. */
function checkWindows({ callsByKey, grants, complain }) {
  const runs = callsByKey.of('job').filter((call) => call.hasRun);
  const markers = [...grants].find(([key]) => key.endsWith('once:job'))?.[1] ?? [];
  for (const [i, first] of runs.entries()) {
    for (const second of runs.slice(i + 1)) {
      const from = Math.min(first.startedAt, second.startedAt);
      const until = Math.max(first.beganAt, second.beganAt);
      if (until - from >= atLeast(first.settings.windowMs)) continue;
      const wasRemoved = (m) => m.excusesClash && m.removedAt >= from && m.removedAt <= until;
      if (!markers.some(wasRemoved)) complain('run-once', `${first} and ${second} shared a window`);
    }
  }
}
