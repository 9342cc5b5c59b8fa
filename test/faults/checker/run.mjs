import { setTimeout as sleep } from 'node:timers/promises';
import { startRedis } from '../../support/redis-server.mjs';
import { startCluster, startSentinel } from '../../support/topologies.mjs';
import { until } from '../../support/wait.mjs';
import { FLEET_FAULTS, planFaults, SERVER_FAULTS, WORKER_FAULTS } from './faults.mjs';
import { Member } from './fleet.mjs';
import { History } from './history.mjs';
import { LEASE_MS, now, PREFIX } from './terms.mjs';
import { verify } from './verify.mjs';
import { LOOPS } from './workload.mjs';

const WORKERS = 4;
const FAULTS = { ...WORKER_FAULTS, ...FLEET_FAULTS, ...SERVER_FAULTS };
const TOPOLOGIES = {
  single: { start: startRedis, kinds: ['restart with data', 'restart without data'] },
  sentinel: { start: startSentinel, kinds: ['crash failover', 'Sentinel switch'] },
  cluster: {
    start: () => startCluster({ replicas: 1 }),
    kinds: ['crash failover', 'Cluster switch', 'slot migration'],
  },
};

/**
 * Runs workers on a fresh `topology` under the faults that `seed` picks, and checks the history.
 *
 * Faults of workers and of servers run in two lanes, side by side. The run goes on after them
 * until `minOperations` locks were held. With `replicas`, every replica has every grant, so no
 * failover excuses anything. `toy` puts a toy lock in the library's place, and `stopWhen` is asked
 * after each fault whether the violations so far are enough.
 */
export async function runChecker({
  topology: name,
  seed,
  workerFaults,
  serverFaults = 0,
  workerKinds = Object.keys(WORKER_FAULTS),
  minOperations = 0,
  replicas = 0,
  toy,
  stopWhen,
}) {
  const { start, kinds } = TOPOLOGIES[name];
  const lanes = [
    planFaults(`${seed}:workers`, workerKinds, workerFaults, WORKERS),
    planFaults(`${seed}:servers`, ['SCRIPT FLUSH', ...kinds], serverFaults, WORKERS),
  ];
  const history = new History();
  const topology = await start();
  const fleet = [];
  const faults = [];

  const noteAmnesia = (keys, { from = now(), wallFrom = Date.now() } = {}) => {
    if (replicas === 0)
      history.amnesias.push({ keys, from, to: now(), wallFrom, wallTo: Date.now() });
  };
  const inject = async (lane) => {
    for (const fault of lane) {
      await sleep(fault.pauseMs);
      const act = FAULTS[fault.kind];
      const from = now();
      await act({ ...fault, member: fleet[fault.worker], fleet, topology, noteAmnesia });
      faults.push({ ...fault, from, to: now() });
      if (stopWhen?.(verify(history).violations)) return;
      // Locks are granted and held for a while between one server fault and the next.
      if (fault.kind in SERVER_FAULTS) await sleep(2 * LEASE_MS);
    }
  };

  try {
    for (let i = 0; i < WORKERS; i++) {
      fleet.push(await Member.start(`w${i}`, topology, { seed, replicas, toy }, history));
    }
    await Promise.all(lanes.map(inject));
    const expect = (what, condition, timeoutMs = 20_000) =>
      until(condition, { timeoutMs, everyMs: 50 }).catch(() => history.complaints.push(what()));
    if (!toy) await checkRecovery(history, fleet, minOperations, expect);
    await checkEnding(topology, fleet, expect);
  } finally {
    await Promise.all(fleet.map((member) => member.stop()));
    await topology.stop();
  }
  return { ...verify(history), faults, history };
}

/** A lock that refuses everybody breaks no rule of safety, so all must get work done again. */
async function checkRecovery({ holds }, fleet, minOperations, expect) {
  const healedAt = now();
  const missing = () => {
    const recent = [...holds.values()].filter(({ from, until }) => from > healedAt && until);
    const kinds = [...Object.keys(LOOPS.everything), 'leader'];
    const served = (name) => recent.some(({ id, kind }) => kind === 'hot' && id.startsWith(name));
    return [
      ...kinds.filter((wanted) => !recent.some(({ kind }) => kind === wanted)),
      ...fleet.map(({ name }) => name).filter((name) => !served(name)),
    ];
  };
  await expect(
    () => `no progress after the faults: ${missing().join()}`,
    () => !missing().length,
  );
  await expect(
    () => `only ${holds.size} operations`,
    () => holds.size >= minOperations,
    180_000,
  );
}

/** Idle workers leave only the token counters in Redis, and closed ones end by themselves. */
async function checkEnding(topology, fleet, expect) {
  const all = (...states) => fleet.every(({ state }) => states.includes(state));
  for (const member of fleet) member.order({ type: 'rest' });
  await expect(
    () => 'a call never ended',
    () => all('resting', 'gone'),
  );

  let left;
  const leftOn = async ({ client }) => [
    ...(await client.keys('*')),
    ...(await client.pubsub('CHANNELS', '*lock*')),
  ];
  const isClean = async () => {
    const names = (await Promise.all((topology.nodes ?? [topology]).map(leftOn))).flat();
    left = names.filter((name) => !name.startsWith(`${PREFIX}__nest:token`));
    return left.length === 0;
  };
  await expect(() => `left in Redis: ${left.join()}`, isClean, 5000);

  for (const member of fleet) member.order({ type: 'close' });
  await expect(
    () => 'a closed worker did not exit',
    () => all('gone'),
  );
}
