import { CONTENDERS, OURS } from './contenders.mjs';
import { atLeast, atMost, figure, reported, table } from './markdown.mjs';

const OVERLAPS = { update: 'Lost updates', visit: 'Over the limit' };

export function raceTable(results, { body, postgres }) {
  const calls = {
    Contender: nameWithVariant,
    'Calls/s': (result) => figure(result.rate),
    Range: (result) => `${figure(result.slowest)}–${figure(result.fastest)}`,
    'p50 wait, ms': (result) => figure(result.p50),
    'p99 wait, ms': (result) => figure(result.p99),
  };
  const uncontended = !postgres && {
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
  const best = fastestPeer(results);
  const ratio = (check, field, name) => {
    if (!best) return undefined;
    const what = `${title}: ${name} against ${best.name}`;
    const value = ours[field] / best[field];
    return target[field] ? check(what, value, target[field], '×') : reported(what, value, '×');
  };
  return [
    ratio(atLeast, 'rate', 'rate'),
    body !== 'empty' && ratio(atMost, 'p99', 'p99 wait'),
    target.redisMicros && ratio(atMost, 'redisMicros', 'Redis CPU'),
    target.roundTrips &&
      atMost(`${title}: round trips`, Number(ours.roundTrips.toFixed(1)), target.roundTrips),
    target.noTimeout && atMost(`${title}: timeouts`, ours.timeouts, 0),
    body !== 'empty' && atMost(`${title}: ${OVERLAPS[body].toLowerCase()}`, ours.overlaps, 0),
  ].filter(Boolean);
}

/** The table of docs/performance.md: the library against the fastest peer, in each race. */
export function summaryTable(races) {
  const rows = races
    .map(({ title, workload, results }) => ({
      title,
      isContended: workload.body !== 'empty',
      ours: results.find(({ name }) => name === OURS),
      best: fastestPeer(results),
    }))
    .filter(({ ours, best }) => ours && best);
  const ratio = ({ ours, best }, field) => `${(ours[field] / best[field]).toFixed(2)}×`;
  return table(rows, {
    Workload: (row) => row.title,
    'Calls/s': (row) => figure(row.ours.rate),
    'Fastest peer': (row) => row.best.name,
    'Rate against it': (row) => ratio(row, 'rate'),
    'Redis CPU against it': (row) => (row.isContended ? '' : ratio(row, 'redisMicros')),
    'p99 wait against it': (row) => (row.isContended ? ratio(row, 'p99') : ''),
    'Timeouts, ours : its': ({ isContended, ours, best }) =>
      isContended ? `${ours.timeouts} : ${best.timeouts}` : '',
  });
}

function fastestPeer(results) {
  return results.filter(({ name }) => CONTENDERS[name].peer).sort((a, b) => b.rate - a.rate)[0];
}

function nameWithVariant({ name, variant }) {
  const notes = [
    variant.eventAdapter,
    variant.enableAutoPipelining && 'pipelined',
    variant.pool && `pool of ${variant.pool}`,
  ].filter(Boolean);
  return notes.length > 0 ? `${name} (${notes.join(', ')})` : name;
}
