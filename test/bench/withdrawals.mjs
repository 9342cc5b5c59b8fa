// Whole withdrawals on PostgreSQL: lock, begin, read, write, commit, release.
import { join } from 'node:path';
import { startPostgres } from '../support/postgres.mjs';
import { startProxy } from '../support/proxy.mjs';
import { startChild } from './child.mjs';
import { atLeast, atMost, figure, print, reported, table } from './markdown.mjs';
import { median, sum, takeTurns } from './race.mjs';
import { WAYS } from './withdrawal-ways.mjs';
import { POOL_SIZE, USERS, WITHDRAWALS } from './workloads.mjs';

const OPENING_CENTS = 1_000_000_000;
/** Opens the pool's connections, and lets V8 compile. */
const WARM_UP = { ms: 6000, callers: 32, crowd: 0 };

/** Prints its tables and returns its checks. */
export async function withdrawals(context) {
  const postgres = await startPostgres({ fsync: true, settings: { synchronous_commit: 'off' } });
  try {
    const { query } = await postgres.createDatabase();
    const [{ server_version }] = await query('SHOW server_version');
    print(
      `## Withdrawals on PostgreSQL ${server_version}`,
      `A pool of ${POOL_SIZE}, with \`synchronous_commit\` off. verrou has no fence, so it is not safe.`,
    );
    const titles = context.workloads.filter((name) => name in WITHDRAWALS);
    return titles.length > 0 ? await raceWays({ ...context, titles, postgres }) : [];
  } finally {
    await postgres.stop();
  }
}

/** The workloads on one network share their processes, which take long to warm up. */
async function raceWays({ titles, ...context }) {
  const checks = [];
  for (const delayMs of new Set(titles.map((title) => WITHDRAWALS[title].delayMs))) {
    await withTeams({ ...context, delayMs }, async (teams) => {
      for (const title of titles.filter((one) => WITHDRAWALS[one].delayMs === delayMs)) {
        const workload = WITHDRAWALS[title];
        const results = await raceTeams(teams, title, context);
        print(`### ${title}: ${workload.about}`, resultTable(results, workload));
        checks.push(...checksOf(title, results, workload));
      }
    });
  }
  return checks;
}

async function raceTeams(teams, title, { rounds, seconds, profile }) {
  const workload = WITHDRAWALS[title];
  const ms = (seconds ?? workload.seconds) * 1000;
  const runs = await takeTurns(teams, rounds, (team, round) => {
    const stem = `${title}-${team.name}-${round}`.replace(/\W+/g, '-');
    return team.run({ ...workload, ms, profile: profile && join(profile, `${stem}.cpuprofile`) });
  });
  return teams.map((team) => summarise(team, runs.get(team)));
}

async function withTeams({ delayMs, postgres, address }, work) {
  const toStop = [];
  const proxies = [];
  const reach = async (port) => {
    if (!delayMs) return port;
    const proxy = await startProxy(port);
    toStop.push(proxy);
    proxies.push(proxy);
    return proxy.port;
  };
  try {
    const ports = { redis: await reach(address.port), postgres: await reach(postgres.port) };
    const teams = [];
    for (const name of Object.keys(WAYS)) {
      const database = await postgres.createDatabase();
      const url = Object.assign(new URL(database.url), { port: ports.postgres }).href;
      const worker = startChild('./withdrawals.worker.mjs');
      toStop.unshift(worker);
      const settings = { name, url, redis: { ...address, port: ports.redis } };
      teams.push(await openTeam(worker, database, settings));
    }
    for (const proxy of proxies) proxy.delay(delayMs);
    await work(teams);
  } finally {
    for (const running of toStop) await running.stop();
  }
}

/** One way to withdraw, with a process and a database of its own. */
async function openTeam(worker, { query }, settings) {
  const { name } = settings;
  await query(`CREATE TABLE accounts (id int PRIMARY KEY, cents int NOT NULL);
    INSERT INTO accounts SELECT generate_series(1, ${USERS}), ${OPENING_CENTS}; ANALYZE accounts`);
  const total = async () => Number((await query('SELECT sum(cents) FROM accounts'))[0].sum);

  await worker.ask('open', settings);
  const { users: cold } = await worker.ask('run', WARM_UP);
  if (WAYS[name].isFenced) {
    const fences = await query('SELECT FROM nest_lock_fencing.nest_lock_fences LIMIT 1');
    if (fences.length === 0) throw new Error(`The withdrawals of "${name}" are not fenced.`);
  }
  return {
    name,
    coldRate: cold.inTime / (WARM_UP.ms / 1000),
    async run(job) {
      const before = await total();
      const { users, crowd } = await worker.ask('run', job);
      const taken = before - (await total());
      const waits = Float64Array.from(users.times).sort();
      return {
        rate: users.inTime / (job.ms / 1000),
        crowdRate: crowd.inTime / (job.ms / 1000),
        p99: waits[Math.ceil(waits.length * 0.99) - 1],
        timeouts: users.timeouts + crowd.timeouts,
        // Each withdrawal takes one cent.
        wrongCents: Math.abs(users.done + crowd.done - taken),
      };
    },
  };
}

/** Medians, except that failures add up. */
function summarise({ name, coldRate }, runs) {
  const values = (field) => runs.map((run) => run[field]);
  return {
    name,
    coldRate,
    rate: median(values('rate')),
    slowest: Math.min(...values('rate')),
    fastest: Math.max(...values('rate')),
    crowdRate: median(values('crowdRate')),
    p99: median(values('p99')),
    timeouts: sum(values('timeouts')),
    wrongCents: sum(values('wrongCents')),
  };
}

function resultTable(results, { crowd, delayMs }) {
  return table(results, {
    Way: (result) => result.name,
    'Withdrawals/s': (result) => figure(result.rate),
    Range: (result) => `${figure(result.slowest)}–${figure(result.fastest)}`,
    ...(!crowd && !delayMs && { 'While warming up': (result) => figure(result.coldRate) }),
    'p99, ms': (result) => figure(result.p99),
    ...(crowd && { 'On the busy account': (result) => figure(result.crowdRate) }),
    Timeouts: (result) => result.timeouts,
    'Sum is off by': (result) => result.wrongCents,
  });
}

function checksOf(title, results, { target }) {
  // The faster of verrou's two settings counts.
  const rateOf = (id) =>
    Math.max(...results.filter(({ name }) => WAYS[name].id === id).map(({ rate }) => rate));
  const ratio = (ours, theirs, label) => {
    const [value, least] = [rateOf(ours) / rateOf(theirs), target[ours]?.[theirs]];
    const what = `${title}: ${label}`;
    return least ? atLeast(what, value, least, '×') : reported(what, value, '×');
  };
  return [
    ratio('decorator', 'verrou', 'rate against verrou'),
    ratio('background', 'verrou', 'the same with `awaitRelease: false`'),
    ratio('statements', 'verrou', 'the same for the fence’s statements alone'),
    ratio('decorator', 'forUpdate', 'rate against `FOR UPDATE`'),
    atMost(`${title}: sums are off by`, sum(results.map((result) => result.wrongCents)), 0),
  ];
}
