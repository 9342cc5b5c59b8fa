import { atMost, pausedMs } from './facts.mjs';

/** The engine repeats a failed release after this long. */
const RETRY_MS = 200;
/** `close()` gives its last requests this long, even when its time is up. */
const LEAST_GRACE_MS = 50;

/** Everything ends, on time, and gives back what it took. */
export function checkProgress(world) {
  const { history, settings, isOver } = world;
  const { complain } = history;
  if (!isOver) {
    const stuck = history.calls.filter(({ settledAt }) => settledAt === Infinity);
    return complain('ending', `the run never ended; still open: ${stuck.slice(0, 3).join(', ')}`);
  }
  for (const call of history.calls) checkDeadline(world, call);
  if (settings.isOnlySlow || settings.isOnlyRestart) checkUnharmed(history);
  for (const app of history.apps) {
    const { closingAt, closedAt } = app;
    const limitMs = atMost(settings.shutdownTimeoutMs + LEAST_GRACE_MS);
    if (!(closedAt - closingAt - pausedMs(app, closingAt, closedAt) <= limitMs)) {
      complain('ending', `${app.name} took from ${closingAt} to ${closedAt} to close`);
    }
  }
  for (const [key, grants] of history.grants) {
    if (!key.endsWith('once:job')) for (const grant of grants) checkReturned(world, grant);
    if (settings.faults === 0) checkPromptness(world, key, grants);
  }
}

/** The calls that these faults start have time for several turns of every app, or for a restart. */
function checkUnharmed({ calls, complain }) {
  for (const call of calls.filter(({ keys }) => keys[0].startsWith('fault'))) {
    if (call.outcome !== 'ok')
      complain(
        'progress',
        `${call} got ${call.outcome} from a store that was only slow or restarted`,
      );
  }
}

function checkDeadline({ history, settings }, call) {
  const { app, kind, startedAt, answeredAt } = call;
  if (kind !== 'scoped' && kind !== 'handle') return;
  const waitedMs = answeredAt - startedAt - pausedMs(app, startedAt, answeredAt);
  if (waitedMs > atMost(call.settings.waitMs + settings.commandTimeoutMs)) {
    history.complain('deadline', `${call} waited ${waitedMs} ms`);
  }
  const isEarly = answeredAt - startedAt < 0.99 * call.settings.waitMs;
  if (call.outcome === 'busy' && isEarly && !call.error?.message.includes('deadlock')) {
    history.complain('deadline', `${call} gave up early`);
  }
}

/** An app tries to release every grant that it may have, and soon repeats a release that failed. */
function checkReturned({ history, settings }, grant) {
  const { app, key, claim, kind } = grant;
  if (claim.label.endsWith('(ticket)') || app.closingAt <= grant.until) return;
  const { returns, troubles } = app.connection;
  const first = returns.get(`${claim.owner} ${key}`);
  if (!first) {
    // A failed resume gives back its first key only after the others.
    const mayExpire = kind !== 'asked' && settings.faults > 0;
    if (!mayExpire && grant.removedAt === Infinity && app.closingAt > grant.until + 5000) {
      history.complain('leftover', `${app.name} never released its ${key} of ${grant.from}`);
    }
    return;
  }
  if (!first.failed || first.kind !== 'release' || first.until < grant.from) return;
  const dueAt = first.until + atMost(RETRY_MS) + 2 * settings.latencyMs;
  if (grant.until <= dueAt || pausedMs(app, first.until, dueAt) > 0) return;
  const isRepeat = (request) =>
    request.key === key &&
    request.kind === 'release' &&
    request.from >= first.until &&
    request.from <= dueAt;
  if (!troubles.some(isRepeat)) {
    history.complain(
      'leftover',
      `${app.name} was slow to repeat its release of ${key} at ${first.until}`,
    );
  }
}

/** Without faults, a key that somebody waits for is free for no more than a few round trips. */
function checkPromptness({ history, settings }, key, grants) {
  const limitMs = 10 * settings.latencyMs + 25;
  const waiters = history.callsByKey
    .of(key)
    .filter((call) => ['scoped', 'handle'].includes(call.kind) && call.keys.length === 1)
    .filter((call) => call.answeredAt - call.startedAt > limitMs);
  let freeFrom = 0;
  for (const grant of [...grants, { from: Infinity }]) {
    const isKeptWaiting = ({ startedAt, answeredAt }) =>
      Math.min(answeredAt, grant.from) - Math.max(startedAt, freeFrom) > limitMs;
    const waiter = grant.from - freeFrom > limitMs && waiters.find(isKeptWaiting);
    if (waiter)
      history.complain('promptness', `${key} was free from ${freeFrom} while ${waiter} waited`);
    // Behind a removed grant, its app's other callers still wait until its holder is told.
    freeFrom = Math.max(freeFrom, grant.removedAt < Infinity ? grant.expiresAt : grant.until);
  }
}
