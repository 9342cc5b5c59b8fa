import { describe, expect, it } from '@jest/globals';
import { ledgerFigures, runLedger } from './checker/ledger.mjs';
import { explain, figures } from './checker/report.mjs';
import { runChecker } from './checker/run.mjs';
import { HOLD_OFF_MS } from './checker/settings.mjs';

const TIMEOUT_MS = 120_000;
const holdOff = { holdOffMs: HOLD_OFF_MS };

describe('the bare decorator, with holders stopped, killed and overtaken,', () => {
  const run = {
    topology: 'single',
    seed: 'ci',
    workerKinds: ['SIGKILL', ...Array(8).fill('FLUSHALL during SIGSTOP')],
    serverKinds: [],
  };

  it(
    'stores every success and nothing else',
    async () => {
      const result = await runLedger(run);

      expect(explain(result)).toEqual([]);
      expect(ledgerFigures(result).stale).toBeGreaterThan(0);
    },
    TIMEOUT_MS,
  );

  it(
    'loses updates with database: false',
    async () => {
      const result = await runLedger({ ...run, options: { database: false } });

      expect(ledgerFigures(result)['wrong balances']).toBeGreaterThan(0);
    },
    TIMEOUT_MS,
  );
});

describe('the checker', () => {
  it.each([
    { topology: 'single', serverFaults: 5, replicas: 0 },
    { topology: 'sentinel', serverFaults: 3, replicas: 0 },
    { topology: 'cluster', serverFaults: 4, replicas: 0 },
    { topology: 'cluster', serverFaults: 4, replicas: 1 },
  ])(
    'finds nothing wrong on $topology with replicas: $replicas, under each kind of fault',
    async ({ replicas, ...run }) => {
      const result = await runChecker({
        ...run,
        options: { replicas },
        seed: 'ci',
        workerFaults: 9,
        minOperations: 1000,
      });

      expect(explain(result)).toEqual([]);
      // The faults were felt.
      expect(figures(result).unavailable).toBeGreaterThan(0);
    },
    TIMEOUT_MS,
  );

  it.each([
    ['single', ['restart without data', 'restart from an old snapshot'], holdOff],
    ['cluster', ['crash failover'], holdOff],
    ['postgres', ['kill -9', 'kill -9'], {}],
    ['pgbouncer', ['kill -9', 'kill -9'], {}],
  ])(
    'needs no excuse on %s under %j with %j',
    async (topology, serverKinds, options) => {
      const faults = { serverKinds, serverFaults: serverKinds.length, workerFaults: 2 };
      const result = await runChecker({ topology, options, ...faults, seed: 'ci' });

      expect(explain(result)).toEqual([]);
      expect(result.excused).toEqual([]);
      expect(figures(result).resumed).toBeGreaterThan(0);
    },
    TIMEOUT_MS,
  );

  const toyRun = {
    topology: 'single',
    seed: 'ci',
    workerKinds: ['slow replies to all', 'SIGSTOP'],
  };
  const overlaps = (violations) => violations.filter(({ rule }) => rule === 'overlap');

  it.each(['no owner check', 'lease from the reply', 'separate stale check'])(
    'catches two holders of a lock with this flaw: %s',
    async (toy) => {
      const stopWhen = (violations) => overlaps(violations).length > 0;
      const { violations } = await runChecker({ ...toyRun, toy, workerFaults: 80, stopWhen });

      expect(overlaps(violations)).not.toEqual([]);
    },
    TIMEOUT_MS,
  );

  it(
    'finds no overlap in the same lock without a flaw',
    async () => {
      const result = await runChecker({ ...toyRun, toy: 'none', workerFaults: 8 });

      expect(overlaps(result.violations)).toEqual([]);
      expect(figures(result).lost).toBeGreaterThan(0);
    },
    TIMEOUT_MS,
  );
});
