import { join } from 'node:path';
import { CURRENT_REDISSON, startPeer } from '../interop/java.mjs';
import { startChild } from './child.mjs';
import { CONTENDERS } from './contenders.mjs';
import { metered } from './server-stats.mjs';

let runs = 0;

/**
 * Runs one workload for each of `names`, every contender in processes of its own. A heat picks
 * each one's fastest variant. The runs that count begin in fresh processes, as an app does.
 */
export async function race({ title, names, rounds, seconds, profile, ...setting }) {
  const { workload } = setting;
  const teams = [];
  try {
    for (const name of names) {
      const team = await startTeam(name, [await fastestVariant(name, setting)], setting);
      teams.push(team);
      if (CONTENDERS[name].warmUp) await team.run(CONTENDERS[name].warmUp);
    }
    const ms = (seconds ?? workload.seconds) * 1000;
    const results = await takeTurns(teams, rounds * (workload.runsInRound ?? 1), (team, round) => {
      const stem = `${title}-${team.name}-${round}`.replace(/\W+/g, '-');
      return team.run({ ms }, profile && join(profile, stem));
    });
    return teams.map((team) => summarise(team, results.get(team)));
  } finally {
    await Promise.all(teams.map((team) => team.stop()));
  }
}

/** Each team's results. They take turns, so that a noisy minute costs them all alike. */
export async function takeTurns(teams, rounds, run) {
  const results = new Map(teams.map((team) => [team, []]));
  for (let round = 0; round < rounds; round++) {
    const first = round % teams.length;
    for (const team of [...teams.slice(first), ...teams.slice(0, first)]) {
      results.get(team).push(await run(team, round + 1));
    }
  }
  return results;
}

async function fastestVariant(name, setting) {
  const { variants = [{}] } = CONTENDERS[name];
  if (variants.length === 1) return variants[0];
  const team = await startTeam(name, variants, setting);
  try {
    // Otherwise the first variant would pay for compiling the code that they share.
    for (const variant of variants.keys()) {
      await team.run({
        ms: 800 / variants.length,
        body: 'empty',
        callers: 64,
        pauseMs: 0,
        variant,
      });
    }
    // A contended run takes long to drain, so it gets one heat in place of three short ones.
    const [heats, ms] = setting.workload.body === 'empty' ? [3, 200] : [1, 400];
    const results = await takeTurns([...variants.keys()], heats, (variant) =>
      team.run({ ms, variant }),
    );
    const rateOf = (variant) => median(results.get(variant).map(({ rate }) => rate));
    return variants[[...variants.keys()].sort((a, b) => rateOf(b) - rateOf(a))[0]];
  } finally {
    await team.stop();
  }
}

async function startTeam(name, variants, setting) {
  const { workload, clients, address, readCounter = (key) => clients[0].get(key) } = setting;
  const start = CONTENDERS[name].java ? startJavaWorker : startNodeWorker;
  const workers = await Promise.all(
    Array.from({ length: workload.processes }, () => start({ name, variants, address, workload })),
  );
  return {
    name,
    variant: variants[0],
    stop: () => Promise.all(workers.map((worker) => worker.stop())),
    async run(settings, profile) {
      const job = { ...workload, variant: 0, ...settings, key: `run${++runs}` };
      const redis = await metered(clients, () =>
        Promise.all(
          workers.map((worker, index) =>
            worker.run({ ...job, profile: profile && `${profile}-${index + 1}.cpuprofile` }),
          ),
        ),
      );
      const counter = job.body === 'update' && (await readCounter(`${job.key}-data`));
      return score(job, redis, Number(counter ?? 0));
    },
  };
}

async function startNodeWorker(settings) {
  const child = startChild('./race.worker.mjs');
  await child.ask('open', settings);
  return { run: (job) => child.ask('run', job), stop: () => child.stop() };
}

async function startJavaWorker({ address }) {
  const peer = await startPeer(CURRENT_REDISSON, address, { fullSpeed: true });
  return {
    run: ({ key, body, ...job }) =>
      peer.race({ ...job, name: key, counter: body === 'update' ? `${key}-data` : undefined }),
    stop: () => peer.kill(),
  };
}

function score({ body, ms, postgres }, { result: tallies, reads, cpuMs, ms: wholeMs }, counter) {
  const total = (field) => sum(tallies.map((tally) => tally[field] ?? 0));
  const waits = Float64Array.from(tallies.flatMap((tally) => tally.waits)).sort();
  const percentile = (share) => waits[Math.ceil(waits.length * share) - 1];
  return {
    // On PostgreSQL a slow contender ends most of its calls after the time, so those count too.
    rate: postgres ? total('done') / (wholeMs / 1000) : total('inTime') / (ms / 1000),
    p50: percentile(0.5),
    p99: percentile(0.99),
    max: percentile(1),
    bodyMs: total('bodyMs') / total('done'),
    roundTrips: reads / total('done'),
    redisMicros: (cpuMs * 1000) / total('done'),
    timeouts: total('timeouts'),
    overlaps: body === 'update' ? total('done') - counter : total('overLimit'),
  };
}

/** Medians, except that failures add up: a median would hide the one round that had any. */
function summarise({ name, variant }, rounds) {
  const values = (field) => rounds.map((round) => round[field]);
  const medians = ['rate', 'p50', 'p99', 'max', 'bodyMs', 'roundTrips', 'redisMicros'].map(
    (field) => [field, median(values(field))],
  );
  return {
    name,
    variant,
    ...Object.fromEntries(medians),
    slowest: Math.min(...values('rate')),
    fastest: Math.max(...values('rate')),
    timeouts: sum(values('timeouts')),
    overlaps: sum(values('overlaps')),
  };
}

export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}
