// npm run soak [-- [SUITE] [--seed SEED]], where SUITE is ledger (the default), redis, hold-off or postgres
import { randomBytes } from 'node:crypto';
import { parseArgs } from 'node:util';
import { ledgerFigures, runLedger } from './checker/ledger.mjs';
import { explain, figures } from './checker/report.mjs';
import { runChecker } from './checker/run.mjs';
import { HOLD_OFF_MS } from './checker/settings.mjs';

const replicas = { replicas: 1 };
const holdOff = { holdOffMs: HOLD_OFF_MS };

/** A run that checks who held each key when, and goes on until `minOperations` locks were held. */
function exclusion(topology, workerFaults, serverFaults, minOperations, options) {
  const settings = { topology, workerFaults, serverFaults, minOperations, options };
  return { run: (seed) => runChecker({ ...settings, seed }), figures };
}

/** A run that books money through the bare decorator, and checks the books. */
function ledger(topology, rounds, workerKinds, serverKinds) {
  const settings = { topology, rounds, workerKinds, serverKinds };
  return { run: (seed) => runLedger({ ...settings, seed }), figures: ledgerFigures };
}

const OF_WORKERS = ['SIGSTOP', 'SIGSTOP', 'SIGKILL', 'silence', 'cut', 'dropped replies'];

const SUITES = {
  ledger: {
    single: ledger('single', 5, OF_WORKERS, ['FLUSHALL', 'FLUSHALL', 'restart without data']),
    overtaken: ledger('single', 20, ['FLUSHALL during SIGSTOP'], []),
    sentinel: ledger('sentinel', 4, OF_WORKERS, ['crash failover', 'Sentinel switch']),
    'expired leases': ledger('single', 1, ['SIGSTOP past the default lease'], []),
  },
  // Together: at least 100,000 operations and 200 faults.
  redis: {
    single: exclusion('single', 54, 20, 35_000),
    sentinel: exclusion('sentinel', 45, 9, 20_000),
    'sentinel, replicas: 1': exclusion('sentinel', 27, 6, 10_000, replicas),
    cluster: exclusion('cluster', 45, 20, 25_000),
    'cluster, replicas: 1': exclusion('cluster', 27, 12, 10_000, replicas),
  },
  'hold-off': {
    single: exclusion('single', 54, 20, 20_000, holdOff),
    sentinel: exclusion('sentinel', 54, 12, 20_000, holdOff),
    cluster: exclusion('cluster', 54, 16, 20_000, holdOff),
  },
  postgres: {
    postgres: exclusion('postgres', 72, 32, 15_000),
    pgbouncer: exclusion('pgbouncer', 72, 32, 15_000),
  },
};

const { values, positionals } = parseArgs({
  options: { seed: { type: 'string' } },
  allowPositionals: true,
});
const [suite = 'ledger'] = positionals;
const seed = values.seed ?? randomBytes(4).toString('hex');
if (!Object.hasOwn(SUITES, suite)) {
  throw new Error(`There is no suite "${suite}". Choose from: ${Object.keys(SUITES).join(', ')}.`);
}

console.log(`Seed ${seed}. To repeat this schedule: npm test -- soak ${suite} --seed ${seed}`);
const table = {};
const total = {};
for (const [name, row] of Object.entries(SUITES[suite])) {
  console.log(`Running ${name}`);
  const result = await row.run(`${seed}:${name}`);
  for (const text of explain(result)) console.log(text);
  table[name] = row.figures(result);
  for (const [column, n] of Object.entries(table[name])) total[column] = (total[column] ?? 0) + n;
}
console.table({ ...table, total });
console.log(`Seed ${seed}: ${total.violations} violations in ${Math.round(process.uptime())} s.`);
process.exitCode = total.violations > 0 ? 1 : 0;
