// npm test -- simulate                 new seeds, until 1,000,000 operations and 2,000 faults
// npm test -- simulate --seeds NAME    the seeds NAME.1, NAME.2 and so on; --operations N for fewer
// npm test -- simulate --seed NAME.7   one seed; with --trace, every step of it
import { randomBytes } from 'node:crypto';
import { availableParallelism } from 'node:os';
import { inspect, parseArgs } from 'node:util';
import { inParallel } from './pool.mjs';
import { digestOf, simulate } from './simulate.mjs';

const OPERATIONS_PER_FAULT = 500;
const MAX_SHOWN = 20;
const engineUrl = new URL('../../dist/esm/core.js', import.meta.url).href;

const { values } = parseArgs({
  options: {
    seed: { type: 'string', multiple: true },
    trace: { type: 'boolean' },
    seeds: { type: 'string' },
    operations: { type: 'string', default: '1000000' },
    jobs: { type: 'string', default: String(availableParallelism()) },
  },
});

if (values.seed) for (const seed of values.seed) await runOne(seed);
else await runMany(values.seeds ?? randomBytes(4).toString('hex'), count('operations'));

function count(option) {
  if (/^[1-9]\d*$/.test(values[option])) return Number(values[option]);
  throw new Error(`--${option} takes a whole number above 0, not "${values[option]}".`);
}

async function runOne(seed) {
  const engine = await import(engineUrl);
  const trace = values.trace ? printStep : undefined;
  const { world, violations, figures } = await simulate(engine, seed, trace);
  const { actions, ...settings } = world.settings;
  console.log({ ...settings, actions: [...new Set(actions)].join() }, figures);
  console.log(`Digest ${digestOf(world.history)}`);
  for (const { rule, text } of violations) console.log(`${rule}: ${text}`);
  if (violations.length > 0) process.exitCode = 1;
}

async function runMany(name, operations) {
  const total = { operations: 0, faults: 0 };
  let seeds = 0;
  let broken = 0;
  const next = () => {
    const isDone =
      total.operations >= operations && total.faults >= operations / OPERATIONS_PER_FAULT;
    return isDone ? undefined : { engineUrl, seeds: [`${name}.${++seeds}`] };
  };
  await inParallel(count('jobs'), next, ({ seed, violation, figures }) => {
    for (const [figure, n] of Object.entries(figures)) total[figure] = (total[figure] ?? 0) + n;
    if (!violation) return;
    if (++broken <= MAX_SHOWN) console.log(`--seed ${seed}: ${violation.rule}: ${violation.text}`);
  });
  console.table(total);
  const seconds = Math.round(process.uptime());
  console.log(`${broken} of ${seeds} seeds named ${name} broke a rule, in ${seconds} s.`);
  if (broken > 0) process.exitCode = 1;
}

function printStep(now, text, app, ...details) {
  const format = { depth: 4, compact: true, breakLength: Infinity };
  const show = (detail) => (detail instanceof Error ? detail.message : inspect(detail, format));
  const line = [now.toFixed(2).padStart(9), app.name, text, ...details.map(show)].join(' ');
  // An owner starts with its app's UUID, of which a few digits are enough.
  console.log(line.replaceAll(/([\da-f]{4})[\da-f]{4}-[\da-f-]{27}/g, '$1'));
}
