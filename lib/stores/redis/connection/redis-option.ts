import type { Cluster, ClusterNode, ClusterOptions, Redis, RedisOptions } from 'ioredis';
import { LockConfigError } from '../../../core/errors.js';
import { quote } from '../../../core/options/keys.js';
import { isUnset, readBoolean, readInteger } from '../../../core/options/values.js';
import { parseAddress, parseHostAndPort, PORTS, type RedisServerOptions } from './address.js';
import { fromNodeRedis, type NodeRedisClient, type NodeRedisOptions } from './node-redis.js';
import { type NodeRedisClusterOptions, type NodeRedisSentinelOptions } from './node-redis.js';
import { settingsOf } from './node-redis.js';

export type RedisClusterOptions = ClusterOptions & { cluster: ClusterNode[] };

/** A client's settings are copied; the client itself is never used or closed. */
export type RedisConnection =
  | string
  | (RedisServerOptions & NodeRedisOptions)
  | RedisClusterOptions
  | Redis
  | Cluster
  | NodeRedisClusterOptions
  | NodeRedisSentinelOptions
  | NodeRedisClient;

export interface Endpoint {
  host: string;
  port: number;
}

/** The `redis` option, checked and in the terms of ioredis. `options` is for each connection. */
export type RedisTarget =
  /** `hostIsBlank`: a host was named but left empty, as when its variable is missing. */
  | { kind: 'server'; options: RedisOptions & Endpoint; hostIsBlank: boolean }
  | { kind: 'sentinel'; options: RedisOptions; sentinels: Endpoint[] }
  | { kind: 'cluster'; options: RedisOptions; seeds: Endpoint[]; cluster: ClusterOptions };

type Given = RedisServerOptions & { url?: unknown };

/** The options of ioredis 5 and 6. Those of one family share the start of their names. */
const IOREDIS_OPTION = new RegExp(
  '^(host|port|path|family|db|username|password|tls|name|role|natMap|preferredSlaves|keyPrefix|' +
    'connectionName|clientInfoTag|disableClientInfo|keepAlive|noDelay|lazyConnect|readOnly|' +
    'retryStrategy|reconnectOnError|maxRetriesPerRequest|maxLoadingRetryTime|failoverDetector|' +
    'updateSentinels|stringNumbers|protocol|replyMapping|monitor|scripts|himportFieldsets|' +
    'offlineQueue|commandQueue|showFriendlyErrorStack|blockingTimeoutGrace|sentinels|' +
    '(enable|auto|maint|sentinel)[A-Z]\\w+|\\w+Timeout)$',
);

/** What other clients call the settings that say where the locks are, and who connects how. */
const OTHER_NAMES = {
  db: /^(db|database|(db|database)_?(index|number|num|id)|default_?database|select)$/i,
  keyPrefix: /^(key_?)?prefix$/i,
  port: /^port$/i,
  username: /^user(_?name)?$/i,
  password: /^(pass(word|wd)?|pwd|auth(_?pass)?)$/i,
  tls: /^(use_?|enable_?)?(tls|ssl)$|^secure$/i,
};

export function readRedisOption(redis: RedisConnection): RedisTarget {
  const given = toOptions(redis);
  if ('cluster' in given) return readCluster(given);
  const server = withUrl('redis', given);
  if (server.sentinels) return readSentinel(server);
  const isAddressed = !isUnset(server.host) || !isUnset(server.path) || 'Connector' in server;
  if (!isAddressed && !isClient(redis)) refuseUnknownKeys('redis', given);
  const hostIsBlank = 'host' in server && !isAddressed;
  return { kind: 'server', options: normalise('redis', server), hostIsBlank };
}

/** Not `instanceof`: the app's ioredis may be another copy than ours. */
export function isClient(redis: RedisConnection): boolean {
  return typeof redis === 'object' && 'duplicate' in redis;
}

function toOptions(redis: RedisConnection): Given | RedisClusterOptions {
  if (typeof redis === 'string') return parseAddress('redis', redis);
  if (redis instanceof URL) return parseAddress('redis', redis.href);
  if (typeof redis !== 'object' || redis === null || Array.isArray(redis) || 'then' in redis) {
    throw new LockConfigError(
      'redis must be a URL, or the settings or client of ioredis or node-redis.',
    );
  }
  if (!isClient(redis)) return fromNodeRedis(redis as Record<string, unknown>);
  if (!('defineCommand' in redis)) return fromNodeRedis(settingsOf(redis));
  if (!redis.isCluster) return (redis as Redis).options;
  const { startupNodes, options } = redis as unknown as Record<string, object>;
  return { ...options, cluster: startupNodes as ClusterNode[] };
}

/** What the URL gives comes first, but for the details of TLS, which it can't give. */
function withUrl(name: string, { url, ...options }: Given): RedisServerOptions {
  if (isUnset(url)) return options;
  const parsed = parseAddress(`${name}.url`, String(url as string | URL));
  const hasDetails = typeof options.tls === 'object' && options.tls !== null;
  return { ...options, ...parsed, ...(hasDetails && { tls: options.tls }) };
}

/** Without this, a misspelt address would send the locks to localhost. */
function refuseUnknownKeys(name: string, given: object): void {
  const unknown = Object.keys(given).find((key) => !IOREDIS_OPTION.test(key));
  if (unknown === undefined) return;
  const problem = unknown === 'url' ? 'its url is empty' : `${quote(unknown)} is not a setting`;
  throw new LockConfigError(`${name} gives no host, and ${problem}.`);
}

/** Other unknown settings do no harm, and settings are often shared with a cache or a queue. */
function refuseOtherNames(name: string, given: Record<string, unknown>): void {
  for (const [key, value] of Object.entries(given)) {
    const [ours] = Object.entries(OTHER_NAMES).find(([, names]) => names.test(key)) ?? [];
    if (ours === undefined || ours === key || !value || isUnset(value)) continue;
    // A setting may be given under both names, for two libraries.
    const inEffect = given[ours] ?? (ours === 'db' ? 0 : undefined);
    if (ours === 'db' ? Number(value) === Number(inEffect) : inEffect !== undefined) continue;
    throw new LockConfigError(`${name}.${key} would be ignored. Call it ${ours}.`);
  }
}

function readSentinel(given: RedisServerOptions): RedisTarget {
  const { sentinels: nodes, name } = given;
  if (!Array.isArray(nodes) || nodes.length === 0 || isUnset(name)) {
    throw new LockConfigError('redis.sentinels must list at least one, and needs redis.name.');
  }
  for (const [i, node] of nodes.entries()) {
    if (typeof node !== 'object' || node === null) {
      throw new LockConfigError(`redis.sentinels[${i}] must be { host, port }.`);
    }
    if (isUnset(node.host)) refuseUnknownKeys(`redis.sentinels[${i}]`, node);
  }
  const options = normalise('redis', given);
  if (options.tls && options.enableTLSForSentinelMode === undefined) {
    throw new LockConfigError('With sentinels, redis.tls needs enableTLSForSentinelMode: true.');
  }
  const sentinels = nodes.map((node, i) => ({
    ...node,
    host: node.host ?? 'localhost',
    port: readInteger(`redis.sentinels[${i}].port`, node.port, PORTS) ?? 26_379,
  }));
  return { kind: 'sentinel', options, sentinels };
}

function readCluster({ cluster: nodes, ...cluster }: RedisClusterOptions): RedisTarget {
  if (!Array.isArray(nodes) || nodes.length === 0) {
    throw new LockConfigError('redis.cluster must list at least one node.');
  }
  const seeds = nodes.map((node, i) => readSeed(`redis.cluster[${i}]`, node));
  // ioredis would use a login from a node's URL on that node alone.
  const { username, password, tls } = seeds[0]!;
  const own = normalise('redis.redisOptions', cluster.redisOptions ?? {});
  if (own.db) throw new LockConfigError('redis.redisOptions.db must be 0 on a Cluster.');
  const beside = normalise('redis', cluster as RedisServerOptions);
  if ([beside, ...seeds].some(({ db }) => db)) {
    throw new LockConfigError('A Cluster has only database 0. Use keyPrefix to keep apps apart.');
  }
  const options = {
    ...own,
    username: own.username ?? username ?? beside.username,
    password: own.password ?? password ?? beside.password,
    tls: own.tls ?? tls ?? beside.tls,
    keyPrefix: cluster.keyPrefix || own.keyPrefix,
  };
  return {
    kind: 'cluster',
    options,
    cluster,
    seeds: seeds.map(({ host, port }) => ({ host, port })),
  };
}

function readSeed(name: string, node: ClusterNode): RedisOptions & Endpoint {
  if (typeof node === 'number') return normalise(name, { port: node });
  if (typeof node !== 'string') {
    const given = fromNodeRedis({ ...node });
    const seed = withUrl(name, given);
    if (isUnset(seed.host)) refuseUnknownKeys(name, given);
    return normalise(name, seed);
  }
  const hasLoginOnly = node.includes('@') && !node.includes('://');
  return normalise(name, parseAddress(name, hasLoginOnly ? `redis://${node.trim()}` : node));
}

function normalise(name: string, options: RedisServerOptions): RedisOptions & Endpoint {
  refuseOtherNames(name, options);
  const { host, port, db, username, password } = options;
  const tls: unknown = options.tls;
  const secure = typeof tls === 'object' ? undefined : readBoolean(`${name}.tls`, tls);
  if (!isUnset(host) && (typeof host !== 'string' || /[/@]/.test(host))) {
    throw new LockConfigError(`${name}.host must be a host name or address, not a URL.`);
  }
  // Consoles show an endpoint as host:port, and people paste all of it.
  const endpoint = parseHostAndPort(host?.trim() ?? '');
  return {
    ...options,
    host: endpoint?.host ?? (host?.trim() || 'localhost'),
    port: readInteger(`${name}.port`, endpoint?.port ?? port, PORTS) ?? 6379,
    db: readInteger(`${name}.db`, db, { min: 0 }),
    username: username || undefined,
    // A config file may hold an all-digit password as a number.
    password: password ? String(password as string | number) : undefined,
    tls: typeof tls === 'object' ? (options.tls ?? undefined) : secure ? {} : undefined,
  };
}
