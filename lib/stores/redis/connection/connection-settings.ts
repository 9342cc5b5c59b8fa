import type { Cluster, Redis } from 'ioredis';
import { MAX_TIMER_MS } from '../../../core/options/values.js';
import { Clients } from './clients.js';
import { type Login, loginFrom, type RedisCredentialsProvider } from './credentials.js';
import { providerIn } from './node-redis.js';
import { type Endpoint, isClient, readRedisOption } from './redis-option.js';
import type { RedisConnection, RedisTarget } from './redis-option.js';

export type { RedisConnection };

export interface ConnectionSettings {
  /** The ioredis `keyPrefix`. The clients have none, as ioredis would leave it off channels. */
  readonly keyPrefix: string;
  /** For messages. It never holds a password. */
  readonly address: string;
  readonly kind: RedisTarget['kind'];
  readonly clustered: boolean;
  /** `host` was named but left empty, as when its environment variable is missing. */
  readonly hostIsBlank: boolean;
  /** A client that is not connected yet, and that never reconnects or resends. */
  open(): Promise<Redis | Cluster>;
  /** The same, straight to one Cluster node (`host:port`), or else to the only primary. */
  openNode(node: string): Promise<Redis>;
}

/** Throws a `LockConfigError` for bad settings. It opens nothing, and does not load ioredis. */
export function resolveConnection(
  redis: RedisConnection,
  timeoutMs = 1000,
  credentials?: RedisCredentialsProvider,
): ConnectionSettings {
  const target = readRedisOption(redis);
  // A connection that has been silent for this long is replaced.
  const socketTimeout = Math.min(Math.max(3 * timeoutMs, 3000), MAX_TIMER_MS);
  // A client of node-redis also makes a provider out of a fixed login.
  const provider =
    credentials ??
    (target.options.password || target.options.username ? undefined : providerIn(target.options));
  const login = provider ? loginFrom(provider, socketTimeout) : loginOf(redis);
  const clients = new Clients(target, socketTimeout, login);
  return {
    keyPrefix: target.options.keyPrefix ?? '',
    address: describe(target),
    kind: target.kind,
    clustered: target.kind === 'cluster',
    hostIsBlank: target.kind === 'server' && target.hostIsBlank,
    open: () => clients.open(),
    openNode: (node) => clients.openNode(node),
  };
}

/** An app that rotates passwords writes each new one into its client's options. */
function loginOf(redis: RedisConnection): Login | undefined {
  return isClient(redis) ? async () => readRedisOption(redis).options : undefined;
}

function describe(target: RedisTarget): string {
  switch (target.kind) {
    case 'server':
      return target.options.path || list([target.options]);
    case 'sentinel':
      return `"${target.options.name}" through Sentinel ${list(target.sentinels)}`;
    case 'cluster':
      return `Cluster ${list(target.seeds)}`;
  }
}

function list(endpoints: Endpoint[]): string {
  return endpoints.map(({ host, port }) => `${host}:${port}`).join(', ');
}
