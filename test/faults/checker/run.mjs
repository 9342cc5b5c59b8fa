import { until } from '../../support/wait.mjs';
import { injectFaults, planFaults, WORKER_FAULTS } from './faults.mjs';
import { History } from './history.mjs';
import { seeded } from './random.mjs';
import { now } from './settings.mjs';
import { TOPOLOGIES } from './topologies.mjs';
import { verify } from './verify.mjs';
import { WorkerProcess } from './worker-process.mjs';
import { LOOPS } from './workload.mjs';

const WORKERS = 4;

/**
 * Runs workers on a fresh `topology` under the faults that `seed` picks, and checks the history.
 *
 * Faults of workers and of servers follow two schedules, side by side. The run goes on after them
 * until `minOperations` locks were held. `options` go to the library: with `replicas` or
 * `holdOffMs`, no loss of data excuses anything. `toy` puts a toy lock in the library's place, and
 * `stopWhen` is asked after each fault whether the violations so far are enough.
 */
export async function runChecker({
  topology: name,
  seed,
  workerFaults,
  serverFaults = 0,
  workerKinds = Object.keys(WORKER_FAULTS),
  serverKinds = TOPOLOGIES[name].faultKinds,
  minOperations = 0,
  options = {},
  toy,
  stopWhen,
}) {
  // While the old primary goes on granting, only `replicas` helps. That is a stated limit.
  const coveredKinds = serverKinds.filter(
    (kind) => !options.holdOffMs || kind !== 'Sentinel switch',
  );
  const schedules = [
    planFaults(`${seed}:workers`, workerKinds, workerFaults, WORKERS),
    planFaults(`${seed}:servers`, coveredKinds, serverFaults, WORKERS),
  ];
  const history = new History();
  const topology = await TOPOLOGIES[name].start();
  const workers = [];

  const noteDataLoss = (keys, { from = now(), wallFrom = Date.now() } = {}) => {
    if (options.replicas || options.holdOffMs) return;
    history.dataLosses.push({ keys, from, to: now(), wallFrom, wallTo: Date.now() });
  };
  // Two workers race for each ticket, as when a queue delivers a job twice.
  const { shuffle } = seeded(`${seed}:tickets`);
  const deliver = (ticket) => {
    for (const worker of shuffle(workers).slice(0, 2)) worker.order({ ...ticket, type: 'resume' });
  };

  try {
    const settings = { program: 'worker.mjs', seed, options, toy };
    for (let i = 0; i < WORKERS; i++) {
      workers.push(await WorkerProcess.start(`w${i}`, topology, settings, history, deliver));
    }
    // A new server holds off too, and a fault before the first grant would test nothing.
    await until(() => history.holds.size > 0, { timeoutMs: 20_000 });
    const faults = await injectFaults(
      schedules,
      { workers, topology, noteDataLoss },
      { holdOffMs: options.holdOffMs, isEnough: () => stopWhen?.(verify(history).violations) },
    );
    const expect = (what, condition, timeoutMs = 20_000) =>
      until(condition, { timeoutMs, everyMs: 50 }).catch(() => history.complaints.push(what()));
    if (!toy) await checkRecovery(history, workers, minOperations, expect);
    await checkEnding(topology, workers, expect);
    return { ...verify(history), faults, history };
  } finally {
    await Promise.all(workers.map((worker) => worker.stop()));
    await topology.stop();
  }
}

/** A lock that refuses everybody breaks no rule of safety, so all must get work done again. */
async function checkRecovery({ holds, calls }, workers, minOperations, expect) {
  const healedAt = now();
  const missing = () => {
    const recent = [...holds.values()].filter(({ from, until }) => from > healedAt && until);
    const kinds = [...Object.keys(LOOPS.everything), 'leader', 'resume'];
    const served = (name) => recent.some(({ id, kind }) => kind === 'hot' && id.startsWith(name));
    return [
      ...kinds.filter((wanted) => !recent.some(({ kind }) => kind === wanted)),
      ...workers.map(({ name }) => name).filter((name) => !served(name)),
    ];
  };
  const withLastError = (name) => {
    const isAbout = ({ kind, worker }) =>
      kind === name || (kind === 'hot' && worker.startsWith(name));
    const { outcome, message, askedAt } = calls.findLast(isAbout) ?? {};
    return `${name} (last call ${Math.round(now() - askedAt)} ms ago: ${message ?? outcome})`;
  };
  await expect(
    () => `no progress after the faults: ${missing().map(withLastError).join()}`,
    () => !missing().length,
  );
  await expect(
    () => `only ${holds.size} operations`,
    () => holds.size >= minOperations,
    180_000,
  );
}

/** Idle workers leave no lock in the store, and closed ones end by themselves. */
async function checkEnding(topology, workers, expect) {
  const all = (...states) => workers.every(({ state }) => states.includes(state));
  for (const worker of workers) worker.order({ type: 'stop' });
  await expect(
    () => 'a call never ended',
    () => all('idle', 'gone'),
  );

  let left = [];
  const isClean = async () => (left = await topology.leftovers()).length === 0;
  await expect(() => `left in the store: ${left.join()}`, isClean, 5000);

  for (const worker of workers) worker.order({ type: 'close' });
  await expect(
    () => 'a closed worker did not exit',
    () => all('gone'),
  );
}
