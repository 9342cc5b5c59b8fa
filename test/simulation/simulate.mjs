import { createHash } from 'node:crypto';
import { checkAnswers } from './rules/answers.mjs';
import { checkProgress } from './rules/progress.mjs';
import { checkSafety } from './rules/safety.mjs';
import { watchEvents } from './workload/events.mjs';
import { World } from './world/world.mjs';

/** A run that has not ended by then never will. */
const LIMIT_MS = 600_000;

/**
 * Runs one seed on `engine`, which is the module `nestjs-distributed-lock/core`, and checks it. Runs
 * replace the global timers, so they can't overlap.
 */
export async function simulate(engine, seed, trace) {
  const world = new World(engine, seed, trace);
  const { clock, history } = world;
  const onRejection = (error) => history.complain('unhandled', String(error?.stack ?? error));
  process.on('unhandledRejection', onRejection);
  const stopWatching = watchEvents(world);
  clock.at(0, clock.process, () => void world.live());
  await clock.run(LIMIT_MS);
  process.off('unhandledRejection', onRejection);
  // An app that closed under running work keeps its storage, and each one slows every promise.
  for (const { locks } of history.apps) locks.engine.locker.callParts.scopes.disable();

  checkProgress(world);
  stopWatching();
  const excused = checkSafety(world);
  checkAnswers(world);
  return { world, violations: history.violations, figures: figuresOf(history, excused) };
}

/** Differs if anything that a caller saw, or the time at which it saw it, differs. */
export function digestOf({ calls }) {
  const hash = createHash('sha256');
  for (const { name, beganAt, lostAt, settledAt, outcome, tokens } of calls) {
    hash.update(JSON.stringify([name, beganAt, lostAt, settledAt, outcome, [...tokens]]));
  }
  return hash.digest('hex').slice(0, 16);
}

/** An operation is a call that got its locks and worked under them. */
function figuresOf({ calls, faults, grants }, excused) {
  const count = (test) => calls.filter(test).length;
  const allGrants = [...grants.values()].flat();
  return {
    calls: calls.length,
    operations: count((call) => call.hasRun),
    faults: faults.length,
    busy: count((call) => call.outcome === 'busy'),
    unavailable: count((call) => call.outcome === 'LOCK_UNAVAILABLE'),
    lost: count((call) => call.loss),
    're-entered': count((call) => call.hasRun && call.reentered.size > 0),
    resumed: count((call) => call.hasRun && call.ticket),
    'put back': allGrants.filter((grant) => grant.wasPutBack).length,
    'removed grants': allGrants.filter((grant) => grant.removedAt < Infinity).length,
    'excused clashes': excused,
  };
}
