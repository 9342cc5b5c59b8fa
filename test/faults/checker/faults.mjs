import { setTimeout as sleep } from 'node:timers/promises';
import { seeded } from './random.mjs';
import { KEYS, LEASE_MS, now, PREFIX } from './terms.mjs';

/** Faults of one worker or its network. */
export const WORKER_FAULTS = {
  delay: onNetwork((proxy, ms) => proxy.delay(ms / 10)),
  'slow replies': onNetwork((proxy, ms) => proxy.delay({ replyMs: ms / 3 })),
  silence: onNetwork((proxy) => proxy.silence()),
  cut: onNetwork((proxy) => proxy.cut()),
  refuse: onNetwork((proxy) => proxy.refuse()),
  'dropped replies': onNetwork((proxy) => [1, 2, 3].map(() => proxy.dropReply())),
  async SIGKILL({ member }) {
    await member.kill();
    await member.spawn();
  },
  async SIGSTOP({ member, ms }) {
    member.child.kill('SIGSTOP');
    await sleep(ms);
    member.child.kill('SIGCONT');
  },
  async 'blocked event loop'({ member, ms }) {
    member.order({ type: 'block', ms });
    await sleep(ms);
  },
};

/**
 * For the polling toy locks. A poller with slow replies seldom wins a key against fast ones, so a
 * grant comes late only if all of them are slow.
 */
export const FLEET_FAULTS = {
  'slow replies to all': ({ fleet, ms }) =>
    Promise.all(fleet.map((member) => WORKER_FAULTS['slow replies']({ member, ms }))),
};

/** Faults of Redis. Only those that note an amnesia can excuse anything. */
export const SERVER_FAULTS = {
  'SCRIPT FLUSH': ({ topology }) =>
    Promise.all((topology.nodes ?? [topology]).map(({ client }) => client.script('FLUSH'))),
  'restart with data': ({ topology }) => topology.restart({ keepData: true }),
  'restart without data': ({ topology, noteAmnesia }) =>
    Promise.all([topology.exit().then(() => noteAmnesia(KEYS)), topology.restart()]),
  async 'crash failover'({ topology, key, ms, noteAmnesia }) {
    const victim = topology.primary(PREFIX + key);
    const keys = KEYS.filter((other) => topology.primary(PREFIX + other) === victim);
    void victim.exit().then(() => noteAmnesia(keys));
    await topology.failover({ key: PREFIX + key, midway: () => sleep(ms) });
  },
  /** Sentinel promotes the replica while the old primary still grants locks. */
  async 'Sentinel switch'({ topology, noteAmnesia }) {
    const start = { from: now(), wallFrom: Date.now() };
    await topology.failover({ crash: false });
    noteAmnesia(KEYS, start);
  },
  /** Cluster stops the old primary's writes first, so nothing is forgotten. */
  'Cluster switch': ({ topology, key }) => topology.failover({ key: PREFIX + key, crash: false }),
  'slot migration': ({ topology, key, ms }) =>
    topology.moveSlot(PREFIX + key, { midway: () => sleep(ms / 2) }),
};

/** `count` faults with their targets and lengths. Every kind comes once before any comes twice. */
export function planFaults(seed, kinds, count, workers) {
  const { between, pick, shuffle } = seeded(seed);
  const rounds = Array.from({ length: Math.ceil(count / kinds.length) }, () => shuffle(kinds));
  return rounds
    .flat()
    .slice(0, count)
    .map((kind) => ({
      kind,
      worker: between(0, workers - 1),
      key: pick(KEYS),
      ms: between(LEASE_MS / 6, LEASE_MS * 2),
      pauseMs: between(50, 400),
    }));
}

function onNetwork(disturb) {
  return async ({ member, ms }) => {
    for (const proxy of member.proxies) disturb(proxy, ms);
    await sleep(ms);
    for (const proxy of member.proxies) proxy.heal();
  };
}
