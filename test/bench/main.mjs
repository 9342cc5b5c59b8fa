import { spawnSync } from 'node:child_process';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus, totalmem, type } from 'node:os';
import { Redis } from 'ioredis';
import { buildPeer, CURRENT_REDISSON } from '../interop/java.mjs';
import { startCluster } from '../support/cluster.mjs';
import { installPackages, nodeOfMajor } from '../support/install.mjs';
import { startProxy } from '../support/proxy.mjs';
import { startRedis } from '../support/redis-server.mjs';
import { drawChart } from './chart.mjs';
import { CONTENDERS, DECORATOR, OURS } from './contenders.mjs';
import { readFlags } from './flags.mjs';
import { atMost, figure, print, targetTable } from './markdown.mjs';
import { POSTGRES_STORE } from './postgres-store.mjs';
import { raceChecks, raceTable, summaryTable } from './race-report.mjs';
import { median, race } from './race.mjs';
import { roundTrips } from './round-trips.mjs';
import { SCALE } from './scale.mjs';
import { withdrawals } from './withdrawals.mjs';
import { BACKGROUND_RELEASE, CLUSTER, SEMAPHORE, WORKLOADS } from './workloads.mjs';

/** The peers that work on a Cluster. They are also the fastest in solo. */
const IOREDIS_PEERS = ['redis-semaphore', '@verrou/core', 'redlock'];

/** The races that go into the summary. */
const finished = [];

/** Each prints its tables and returns its checks. */
const SECTIONS = {
  withdrawals,
  'round-trips': roundTrips,

  async loopback(context) {
    print(`## On loopback (PING takes ${await pingMs(context.address)} ms)`);
    const races = await raceWorkloads(context, '');
    finished.push(...races);
    if (context.chart) {
      writeFileSync(new URL('../../docs/performance.svg', import.meta.url), drawChart(races));
    }
    return races.flatMap(({ name, results, workload }) => raceChecks(name, results, workload));
  },

  semaphore: (context) => raceAgainst(['redis-semaphore'], context, 'semaphore', SEMAPHORE),

  background: (context) =>
    withDelay(context, (delayed) =>
      raceAgainst(IOREDIS_PEERS, delayed, 'background release', BACKGROUND_RELEASE),
    ),

  async cluster(context) {
    const cluster = await startCluster();
    try {
      const servers = {
        address: cluster.redis,
        clients: cluster.nodes.map(({ client }) => client),
      };
      return await raceAgainst(
        IOREDIS_PEERS,
        { ...context, ...servers },
        'wide on Cluster',
        CLUSTER,
      );
    } finally {
      await cluster.stop();
    }
  },

  network: (context) =>
    withDelay(context, async (delayed) => {
      print(`## With 1 ms added each way (PING takes ${await pingMs(delayed.address)} ms)`);
      const races = await raceWorkloads(delayed, '+1 ms');
      // The targets are set for loopback.
      return races.flatMap(({ title, results, workload: { body } }) =>
        raceChecks(title, results, { body }),
      );
    }),

  async decorator(context) {
    const workload = WORKLOADS.wide;
    // The difference is small beside the noise, so it gets more rounds.
    const settings = { workload, names: [OURS, DECORATOR], rounds: context.rounds * 2 };
    const results = await race({ ...context, ...settings, title: 'decorator' });
    print('## `withLock` and `@WithUserAssetLock`, in wide', raceTable(results, workload));
    const [service, decorator] = results;
    return [atMost('decorator: cost', (service.rate / decorator.rate - 1) * 100, 10, '%')];
  },

  ...SCALE,
  ...POSTGRES_STORE,
};

async function raceAgainst(peers, context, title, workload) {
  const names = context.names.filter((name) => name === OURS || peers.includes(name));
  if (names.length === 0) return [];
  const results = await race({ ...context, workload, names, title });
  print(`## ${title}: ${workload.about}`, raceTable(results, workload));
  finished.push({ title, workload, results });
  return raceChecks(title, results, workload);
}

async function withDelay(context, work) {
  const proxy = await startProxy(context.address.port);
  try {
    proxy.delay(1);
    return await work({ ...context, address: { ...context.address, port: proxy.port } });
  } finally {
    await proxy.stop();
  }
}

async function raceWorkloads(context, suffix) {
  const races = [];
  for (const name of context.workloads.filter((name) => name in WORKLOADS)) {
    const workload = WORKLOADS[name];
    const title = `${name} ${suffix}`.trim();
    const results = await race({ ...context, workload, title });
    print(`### ${title}: ${workload.about}`, raceTable(results, workload));
    races.push({ name, title, workload, results });
  }
  return races;
}

async function pingMs(address) {
  const redis = new Redis(address);
  const times = [];
  while (times.length < 200) {
    const start = performance.now();
    await redis.ping();
    times.push(performance.now() - start);
  }
  redis.disconnect();
  return figure(median(times));
}

async function describeSetting({ clients: [client], names, rounds }) {
  const versionOf = (folder, name) => {
    const manifest = new URL(`${folder}/node_modules/${name}/package.json`, import.meta.url);
    return `${name} ${JSON.parse(readFileSync(manifest, 'utf8')).version}`;
  };
  const software = [
    `Node ${process.versions.node}`,
    `Redis ${/redis_version:(\S+)/.exec(await client.info('server'))[1]}`,
    versionOf('../..', 'ioredis'),
    versionOf('../..', '@nestjs/core'),
    versionOf('.', 'pg'),
    ...names.filter((name) => CONTENDERS[name].peer).map((name) => versionOf('.', name)),
    ...(names.includes('redisson') ? [`Redisson ${CURRENT_REDISSON}`] : []),
  ];
  const memory = Math.round(totalmem() / 2 ** 30);
  return [
    `- Hardware: ${availableParallelism()} cores of ${cpus()[0].model}, ${memory} GiB, ${type()}.`,
    `- Software: ${software.join(', ')}.`,
    `- Medians of interleaved rounds (${rounds}); timeouts and lost updates are totals.`,
    '- The races of the lock alone start cold, in fresh processes. Withdrawals warm up for 6 s.',
    '- Ratios are to the peer with the highest rate in that workload; floor and Redisson are no peers.',
    '- A wait runs from the call to the start of its body, or to its timeout.',
  ].join('\n');
}

async function measure(flags) {
  installPackages('test/bench');
  if (flags.profile) mkdirSync(flags.profile, { recursive: true });
  if (flags.names.includes('redisson')) buildPeer(CURRENT_REDISSON);
  const server = await startRedis();
  try {
    const { client, host, port } = server;
    const context = { ...flags, clients: [client], address: { host, port } };
    print('# Benchmark', await describeSetting(context));
    const checks = [];
    for (const section of flags.sections) checks.push(...(await SECTIONS[section](context)));
    if (checks.length > 0) print('## Targets', targetTable(checks));
    if (finished.length > 0) print('## Summary', summaryTable(finished));
    print(`The run took ${figure(process.uptime())} s.`);
    if (checks.some(({ met }) => met === false)) process.exitCode = 1;
  } finally {
    await server.stop();
  }
}

const flags = readFlags();
if (flags.nodes.length === 0) await measure(flags);
for (const major of flags.nodes) {
  // Of two flags with one name, the last counts.
  const args = [...process.argv.slice(1), '--node='];
  if (flags.profile) args.push(`--profile=${flags.profile}/node-${major}`);
  if (spawnSync(nodeOfMajor(major), args, { stdio: 'inherit' }).status !== 0) process.exitCode = 1;
}
