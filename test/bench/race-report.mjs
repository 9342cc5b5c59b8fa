import { CONTENDERS, OURS } from './contenders.mjs';
import { atLeast, atMost, figure, reported, table } from './markdown.mjs';

const OVERLAPS = { update: 'Lost updates', visit: 'Over the limit' };

export function raceTable(results, { body }) {
  const calls = {
    Contender: nameWithVariant,
    'Calls/s': (result) => figure(result.rate),
    Range: (result) => `${figure(result.slowest)}–${figure(result.fastest)}`,
    'p50 wait, ms': (result) => figure(result.p50),
    'p99 wait, ms': (result) => figure(result.p99),
  };
  const uncontended = {
    'Round trips a call': (result) => result.roundTrips.toFixed(2),
    'Redis CPU a call, µs': (result) => figure(result.redisMicros),
  };
  const contended = {
    'Longest, ms': (result) => figure(result.max),
    'Mean body, ms': (result) => figure(result.bodyMs),
    Timeouts: (result) => result.timeouts,
    [OVERLAPS[body]]: (result) => result.overlaps,
  };
  return table(results, { ...calls, ...(body === 'empty' ? uncontended : contended) });
}

/** The library's result against a workload's targets, as far as the contenders that ran allow. */
export function raceChecks(title, results, { body, target = {} }) {
  const ours = results.find(({ name }) => name === OURS);
  if (!ours) return [];
  const [best] = results
    .filter(({ name }) => CONTENDERS[name].peer)
    .sort((a, b) => b.rate - a.rate);
  const ratio = (check, field, name) => {
    if (!best) return undefined;
    const what = `${title}: ${name} against ${best.name}`;
    const value = ours[field] / best[field];
    return target[field] ? check(what, value, target[field], '×') : reported(what, value, '×');
  };
  return [
    ratio(atLeast, 'rate', 'rate'),
    body !== 'empty' && ratio(atMost, 'p99', 'p99 wait'),
    target.roundTrips &&
      atMost(`${title}: round trips`, Number(ours.roundTrips.toFixed(1)), target.roundTrips),
    target.noTimeout && atMost(`${title}: timeouts`, ours.timeouts, 0),
    body !== 'empty' && atMost(`${title}: ${OVERLAPS[body].toLowerCase()}`, ours.overlaps, 0),
  ].filter(Boolean);
}

function nameWithVariant({ name, variant }) {
  const notes = [variant.eventAdapter, variant.enableAutoPipelining && 'pipelined'].filter(Boolean);
  return notes.length > 0 ? `${name} (${notes.join(', ')})` : name;
}
