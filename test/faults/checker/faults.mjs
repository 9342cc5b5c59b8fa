import { setTimeout as sleep } from 'node:timers/promises';
import { seeded } from './random.mjs';
import { DEFAULT_LEASE_MS, KEYS, LEASE_MS, now, PREFIX } from './settings.mjs';

/** A Redis script, or a PostgreSQL batch. */
const LOCK_REQUEST = /eval|nest_lock_apply/i;

/** Faults of one worker or its network. */
export const WORKER_FAULTS = {
  delay: onNetwork((proxy, ms) => proxy.delay(ms / 10)),
  'slow replies': onNetwork((proxy, ms) => proxy.delay({ replyMs: ms / 3 })),
  silence: onNetwork((proxy) => proxy.silence()),
  cut: onNetwork((proxy) => proxy.cut()),
  refuse: onNetwork((proxy) => proxy.refuse()),
  'dropped replies': onNetwork((proxy) => [1, 2, 3].map(() => proxy.dropReply(LOCK_REQUEST))),
  async SIGKILL({ worker }) {
    await worker.kill();
    await worker.spawn();
  },
  async SIGSTOP({ worker, ms }) {
    worker.child.kill('SIGSTOP');
    await sleep(ms);
    worker.child.kill('SIGCONT');
  },
  async 'blocked event loop'({ worker, ms }) {
    worker.order({ type: 'block', ms });
    await sleep(ms);
  },
};

/** Faults that a run gets only by name. */
const SPECIAL_FAULTS = {
  /** One worker goes on, and overtakes the others. */
  'SIGSTOP past the default lease': ({ workers }) =>
    Promise.all(
      workers
        .slice(1)
        .map((worker) => WORKER_FAULTS.SIGSTOP({ worker, ms: DEFAULT_LEASE_MS + 5000 })),
    ),
  /** Overtakes the worker's holders without waiting for their leases to end. */
  'FLUSHALL during SIGSTOP': ({ worker, topology, ms }) =>
    Promise.all([WORKER_FAULTS.SIGSTOP({ worker, ms }), topology.client.flushall()]),
  /**
   * For the polling toy locks. A poller with slow replies seldom wins a key against fast ones, so a
   * grant comes late only if all of them are slow.
   */
  'slow replies to all': ({ workers, ms }) =>
    Promise.all(workers.map((worker) => WORKER_FAULTS['slow replies']({ worker, ms }))),
};

/** Faults of the store. Only those that note a loss of data can excuse anything. */
const SERVER_FAULTS = {
  'SCRIPT FLUSH': ({ topology }) =>
    Promise.all((topology.nodes ?? [topology]).map(({ client }) => client.script('FLUSH'))),
  'restart with data': ({ topology }) => topology.restart({ keepData: true }),
  'restart without data': ({ topology, noteDataLoss }) =>
    Promise.all([topology.exit().then(() => noteDataLoss(KEYS)), topology.restart()]),
  async 'restart from an old snapshot'({ topology, ms, noteDataLoss }) {
    await topology.client.save();
    const start = { from: now(), wallFrom: Date.now() };
    await sleep(ms / 4);
    await topology.kill();
    noteDataLoss(KEYS, start);
    await topology.restart({ keepData: true });
  },
  async FLUSHALL({ topology, noteDataLoss }) {
    const start = { from: now(), wallFrom: Date.now() };
    await topology.client.flushall();
    noteDataLoss(KEYS, start);
  },
  async 'crash failover'({ topology, key, ms, noteDataLoss }) {
    const victim = topology.primary(PREFIX + key);
    const keys = KEYS.filter((other) => topology.primary(PREFIX + other) === victim);
    void victim.exit().then(() => noteDataLoss(keys));
    await topology.failover({ key: PREFIX + key, midway: () => sleep(ms) });
  },
  /** Sentinel promotes the replica while the old primary still grants locks. */
  async 'Sentinel switch'({ topology, noteDataLoss }) {
    const start = { from: now(), wallFrom: Date.now() };
    await topology.failover({ crash: false });
    noteDataLoss(KEYS, start);
  },
  /** Cluster stops the old primary's writes first, so nothing is forgotten. */
  'Cluster switch': ({ topology, key }) => topology.failover({ key: PREFIX + key, crash: false }),
  'slot migration': ({ topology, key, ms }) =>
    topology.moveSlot(PREFIX + key, { midway: () => sleep(ms / 2) }),

  'kill -9': ({ topology }) => topology.restart(),
  'ended sessions': ({ topology }) =>
    topology.query(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity
      WHERE datname = current_database() AND pid <> pg_backend_pid()`),
  /** Requests wait in the server, and some take effect after their callers have given up. */
  'locked table': ({ topology, ms }) =>
    topology.query(`LOCK TABLE nest_lock.nest_locks; SELECT pg_sleep(${ms / 2000})`),
};

const FAULTS = { ...WORKER_FAULTS, ...SPECIAL_FAULTS, ...SERVER_FAULTS };

/** `count` faults with their targets and lengths. Every kind comes once before any comes twice. */
export function planFaults(seed, kinds, count, workers) {
  const { between, pick, shuffle } = seeded(seed);
  const rounds = Array.from({ length: Math.ceil(count / kinds.length) }, () => shuffle(kinds));
  return rounds
    .flat()
    .slice(0, count)
    .map((kind) => ({
      kind,
      workerIndex: between(0, workers - 1),
      key: pick(KEYS),
      ms: between(LEASE_MS / 6, LEASE_MS * 2),
      pauseMs: between(50, 400),
    }));
}

/**
 * Runs the schedules side by side, and returns their faults with the time of each. `stage` is what
 * the faults act on. A schedule ends early once `isEnough()`.
 */
export async function injectFaults(schedules, stage, { holdOffMs = 0, isEnough } = {}) {
  const faults = [];
  const inject = async (schedule) => {
    for (const fault of schedule) {
      await sleep(fault.pauseMs);
      const from = now();
      await FAULTS[fault.kind]({ ...fault, ...stage, worker: stage.workers[fault.workerIndex] });
      faults.push({ ...fault, from, to: now() });
      if (isEnough?.()) return;
      // Locks are granted and held for a while between one server fault and the next.
      if (fault.kind in SERVER_FAULTS) await sleep(2 * LEASE_MS + holdOffMs);
    }
  };
  await Promise.all(schedules.map(inject));
  return faults;
}

function onNetwork(disturb) {
  return async ({ worker, ms }) => {
    for (const proxy of worker.proxies) disturb(proxy, ms);
    await sleep(ms);
    for (const proxy of worker.proxies) proxy.heal();
  };
}
