// The sections in which the locks themselves are kept in PostgreSQL.
import { setTimeout as sleep } from 'node:timers/promises';
import { startPostgres } from '../support/postgres.mjs';
import { CONTENDERS, OURS } from './contenders.mjs';
import { atMost, figure, print, table } from './markdown.mjs';
import { raceChecks, raceTable } from './race-report.mjs';
import { race } from './race.mjs';
import { POSTGRES_WORKLOADS } from './workloads.mjs';

const RIVALS = Object.keys(CONTENDERS).filter((name) => CONTENDERS[name].postgres);

const times = (count, fn) => Promise.all(Array.from({ length: count }, (_, i) => fn(i)));

/** Each prints its tables and returns its checks. */
export const POSTGRES_STORE = {
  postgres: (context) =>
    withPostgres(async (postgres) => {
      const checks = [];
      for (const name of context.workloads.filter((name) => name in POSTGRES_WORKLOADS)) {
        const [title, workload] = [`${name} on PostgreSQL`, POSTGRES_WORKLOADS[name]];
        const { url, query } = await postgres.createDatabase();
        // Unlogged, so that the body costs no flush.
        await query('CREATE UNLOGGED TABLE counters (key text PRIMARY KEY, value integer)');
        const results = await race({
          ...context,
          title,
          workload,
          names: [OURS, ...RIVALS],
          clients: [],
          address: { postgres: url },
          readCounter: async (key) =>
            (await query(`SELECT value FROM counters WHERE key = '${key}'`))[0]?.value,
        });
        print(`### ${title}: ${workload.about}`, raceTable(results, workload));
        checks.push(...raceChecks(title, results, workload));
      }
      return checks;
    }),

  'postgres-held': ({ size }) =>
    withPostgres(async (postgres) => holdMany(await postgres.createDatabase(), size / 10)),

  'postgres-ids': ({ size }) =>
    withPostgres(async (postgres) => churn(await postgres.createDatabase(), size)),
};

async function withPostgres(work) {
  const postgres = await startPostgres({ fsync: true, settings: { max_connections: 500 } });
  try {
    const [{ server_version }] = await (
      await postgres.createDatabase()
    ).query('SHOW server_version');
    print(`## Locks in PostgreSQL ${server_version}, with fsync on`);
    return await work(postgres);
  } finally {
    await postgres.stop();
  }
}

/** By path, since this folder's package.json hides the project's own name. */
async function openLocks(url, options) {
  const { createLocks } = await import('../../dist/esm/core.js');
  const { PostgresLockStore } = await import('../../dist/esm/postgres/index.js');
  const locks = createLocks({
    store: new PostgresLockStore({ connectionString: url }),
    ...options,
  });
  await locks.connect();
  return locks;
}

/** Holds `count` locks for longer than their lease, so that all must be renewed. */
async function holdMany({ url, query }, count) {
  const locks = await openLocks(url, { defaults: { leaseMs: 6000, waitMs: 10_000 } });
  const startedAt = performance.now();
  const held = await times(count, (i) => locks.acquire(`many:${i}`));
  const takenInMs = performance.now() - startedAt;
  await sleep(8000);
  const [{ connections }] = await query(`SELECT count(*)::int AS connections FROM pg_stat_activity
    WHERE application_name = 'nestjs-distributed-lock'`);
  const lost = (await times(count, (i) => held[i].release())).filter((was) => !was).length;
  await locks.close();
  print(`${figure(count)} locks taken in ${figure(takenInMs)} ms, and held for 8 s on 6 s leases.`);
  return [
    atMost('postgres-held: lost', lost, 0),
    atMost('postgres-held: connections', connections, 4),
  ];
}

/** Locks ten times `step` keys once each, and reports the size of the table with its index. */
async function churn({ url, query }, step) {
  const locks = await openLocks(url, { commandTimeoutMs: 10_000 });
  const startedAt = performance.now();
  const sizes = [];
  for (let next = 0, end = step; sizes.length < 10; end += step) {
    await times(256, async () => {
      while (next < end) await locks.withLock(`order:${next++}`, () => {});
    });
    const [{ mb }] = await query(
      `SELECT pg_total_relation_size('nest_lock.nest_locks') / 1e6::float8 AS mb`,
    );
    sizes.push({ keys: end, seconds: (performance.now() - startedAt) / 1000, mb });
  }
  await locks.close();
  print(
    table(sizes, {
      Keys: (size) => figure(size.keys),
      Seconds: (size) => figure(size.seconds),
      MB: (size) => figure(size.mb),
    }),
  );
  // A table that kept every key would double.
  return [atMost('postgres-ids: growth in the second half', sizes[9].mb / sizes[4].mb, 1.25, '×')];
}
