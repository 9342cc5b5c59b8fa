import { CONTENDERS, OURS } from './contenders.mjs';
import { atLeast, atMost, figure, table } from './markdown.mjs';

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
    Timeouts: (result) => result.timeouts,
    [body === 'update' ? 'Lost updates' : 'Over the limit']: (result) => result.overlaps,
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
  const ratio = (check, field, what) =>
    best &&
    target[field] &&
    check(`${title}: ${what} against ${best.name}`, ours[field] / best[field], target[field], '×');
  return [
    ratio(atLeast, 'rate', 'rate'),
    ratio(atMost, 'p99', 'p99 wait'),
    target.roundTrips &&
      atMost(`${title}: round trips`, Number(ours.roundTrips.toFixed(2)), target.roundTrips),
    target.noTimeout && atMost(`${title}: timeouts`, ours.timeouts, 0),
    body !== 'empty' && atMost(`${title}: overlaps`, ours.overlaps, 0),
  ].filter(Boolean);
}

function nameWithVariant({ name, variant }) {
  const notes = [variant.eventAdapter, variant.enableAutoPipelining && 'pipelined'].filter(Boolean);
  return notes.length > 0 ? `${name} (${notes.join(', ')})` : name;
}
