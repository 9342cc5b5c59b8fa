// Usage: npm run soak [-- --seed SEED]
import { randomBytes } from 'node:crypto';
import { parseArgs } from 'node:util';
import { explain, figures } from './checker/report.mjs';
import { runChecker } from './checker/run.mjs';

const { values } = parseArgs({ options: { seed: { type: 'string' } } });
const seed = values.seed ?? randomBytes(4).toString('hex');

// Together: at least 100,000 operations and 200 faults.
const RUNS = {
  single: { topology: 'single', workerFaults: 54, serverFaults: 24, minOperations: 35_000 },
  sentinel: { topology: 'sentinel', workerFaults: 45, serverFaults: 9, minOperations: 20_000 },
  'sentinel, replicas: 1': {
    topology: 'sentinel',
    replicas: 1,
    workerFaults: 27,
    serverFaults: 6,
    minOperations: 10_000,
  },
  cluster: { topology: 'cluster', workerFaults: 45, serverFaults: 20, minOperations: 25_000 },
  'cluster, replicas: 1': {
    topology: 'cluster',
    replicas: 1,
    workerFaults: 27,
    serverFaults: 12,
    minOperations: 10_000,
  },
};

console.log(`Seed ${seed}. To repeat this schedule: npm run soak -- --seed ${seed}`);
const table = {};
const total = {};
for (const [name, run] of Object.entries(RUNS)) {
  console.log(`Running ${name}`);
  const result = await runChecker({ ...run, seed: `${seed}:${name}` });
  for (const text of explain(result)) console.log(text);
  table[name] = figures(result);
  for (const [column, n] of Object.entries(table[name])) total[column] = (total[column] ?? 0) + n;
}
console.table({ ...table, total });
console.log(`Seed ${seed}: ${total.violations} violations in ${Math.round(process.uptime())} s.`);
process.exitCode = total.violations > 0 ? 1 : 0;
