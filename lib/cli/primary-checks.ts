import { randomUUID } from 'node:crypto';
import type { Redis } from 'ioredis';
import { StoreError } from '../core/store.js';
import type { LockSettings } from '../setup/settings.js';
import type { Link } from '../stores/redis/connection/link.js';
import type { KeyNames } from '../stores/redis/format.js';

export interface Finding {
  check: string;
  /** `fail`: locks can't be taken. `warn`: they can, with a risk or without a feature. */
  status: 'ok' | 'warn' | 'fail';
  detail: string;
  /** The primary that it is about, on a Cluster. */
  server?: string;
}

export interface Primary {
  link: Link;
  names: KeyNames;
  settings: Pick<LockSettings, 'replicas' | 'holdOffMs' | 'allowEviction'>;
}

type Verdict = [status: Finding['status'], detail: string];

/** `rights` comes last, as it leaves the connection subscribed. */
const CHECKS = { eviction, persistence, replicas, 'hold-off': holdOff, rights };

export async function checkPrimary(primary: Primary): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const [check, run] of Object.entries(CHECKS)) {
    const [status, detail] = await run(primary).catch((error: StoreError): Verdict => {
      // Hosted Redis may refuse INFO for good, and locks work without it.
      return [isRefusal(error) ? 'warn' : 'fail', `Unknown. ${error.message}`];
    });
    findings.push({ check, status, detail });
  }
  return findings;
}

async function eviction({ link, settings }: Primary): Promise<Verdict> {
  const policy = await info(link, 'memory', 'maxmemory_policy');
  if (policy === 'noeviction') return ['ok', 'maxmemory-policy is noeviction.'];
  const found = `maxmemory-policy is ${policy}`;
  if (policy.startsWith('volatile')) {
    return [
      'warn',
      `${found}: locks are backed up at a cost, and tickets are not. Use noeviction.`,
    ];
  }
  const isUnlimited = (await info(link, 'memory', 'maxmemory').catch(() => '')) === '0';
  const status = isUnlimited || settings.allowEviction ? 'warn' : 'fail';
  return [status, `${found}: at a memory limit, Redis may evict held locks. Use noeviction.`];
}

async function persistence({ link }: Primary): Promise<Verdict> {
  if ((await info(link, 'persistence', 'aof_enabled')) === '1') {
    return ['ok', 'appendonly is on. With appendfsync always, locks also outlast a power cut.'];
  }
  return [
    'warn',
    'appendonly is off: a restart loses tickets, and locks whose app is cut off. Set appendonly yes.',
  ];
}

async function replicas({ link, settings }: Primary): Promise<Verdict> {
  const needed = settings.replicas;
  if ((await info(link, 'replication', 'role')) === 'slave') {
    return ['fail', 'This server is a replica. Locks need the primary.'];
  }
  const connected = Number(await info(link, 'replication', 'connected_slaves'));
  const counts = `${connected} connected, ${needed} must acknowledge (LOCK_REPLICAS).`;
  if (connected < needed) return ['fail', counts];
  if (needed > 0) {
    const denial = await refusalOf(link.request((client) => client.wait(needed, 100)));
    if (denial) return ['fail', `${counts} That needs WAIT. ${denial}`];
  }
  if (connected > 0 && needed === 0) return ['warn', `${counts} A failover can drop recent locks.`];
  return ['ok', counts];
}

async function holdOff({ link, settings: { holdOffMs, replicas } }: Primary): Promise<Verdict> {
  await info(link, 'server', 'run_id');
  await info(link, 'replication', 'master_replid2');
  if (holdOffMs === 0) {
    return ['ok', 'After a restart or a failover, holders have 1.5 s to put their locks back.'];
  }
  const on = `Nothing is granted for ${holdOffMs} ms after a restart, a failover or a flush.`;
  const replication = await link.request((client) => client.info('replication'));
  const canFailOver = !/^connected_slaves:0/m.test(replication);
  // Before Redis 7, min-replicas-to-write does not stop a script's writes.
  const stopsScripts = parseInt(await info(link, 'server', 'redis_version')) >= 7;
  const stopsRenewing = stopsScripts && replication.includes('min_slaves_good_slaves');
  if (!canFailOver || replicas > 0 || stopsRenewing) return ['ok', on];
  const risk = 'But a primary that is cut off would go on renewing';
  return [
    'warn',
    `${on} ${risk}: set LOCK_REPLICAS, or min-replicas-to-write in Redis 7 or later.`,
  ];
}

/** The rights that locking can do without. The channels are random, so no app hears of this. */
async function rights({ link, names }: Primary): Promise<Verdict> {
  const channels = [
    names.wakePrefix + randomUUID(),
    names.redissonChannel(names.lock(randomUUID())),
  ];
  const uses: Record<string, (client: Redis) => Promise<unknown>> = {
    "Without SCAN, locks can't be listed.": (client) => client.scan(0, 'COUNT', 1),
    'Without SUBSCRIBE, waiters poll in place of being woken.': (client) =>
      client.subscribe(...channels),
  };
  const gaps: string[] = [];
  for (const [effect, use] of Object.entries(uses)) {
    const denial = await refusalOf(link.request(use));
    if (denial) gaps.push(`${effect} ${denial}`);
  }
  return gaps.length > 0 ? ['warn', gaps.join(' ')] : ['ok', 'May scan and subscribe.'];
}

/** Servers that only speak Redis's protocol leave fields out, and that is no answer either way. */
async function info(link: Link, section: string, field: string): Promise<string> {
  const text = await link.request((client) => client.info(section));
  const value = new RegExp(`^${field}:(\\S+)`, 'm').exec(text)?.[1];
  if (value === undefined) throw new StoreError(`INFO has no ${field}.`);
  return value;
}

/** The reason, if the server refuses the request. */
function refusalOf(request: Promise<unknown>): Promise<string | undefined> {
  return request.then(
    () => undefined,
    (error: StoreError) => (isRefusal(error) ? error.message : Promise.reject(error)),
  );
}

/** The server was reached and was not silent. A proxy refuses by closing the connection. */
function isRefusal({ noEffect, message }: StoreError): boolean {
  return !noEffect && !message.includes('No answer');
}
