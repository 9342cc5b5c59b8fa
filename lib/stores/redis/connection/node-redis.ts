import type { ConnectionOptions } from 'node:tls';
import { LockConfigError } from '../../../core/errors.js';
import { readBoolean } from '../../../core/options/values.js';
import { withoutUnset } from './address.js';
import type { RedisCredentialsProvider } from './credentials.js';

/** The settings of node-redis, the `redis` package, that say where Redis is and how to log in. */
export interface NodeRedisOptions {
  url?: string;
  socket?: object;
  username?: string;
  password?: string;
  database?: number | string;
}

export interface NodeRedisClusterOptions {
  rootNodes: NodeRedisOptions[];
  defaults?: NodeRedisOptions;
}

export interface NodeRedisSentinelOptions {
  name: string;
  sentinelRootNodes: { host: string; port: number }[];
  nodeClientOptions?: NodeRedisOptions;
  sentinelClientOptions?: NodeRedisOptions;
}

export interface NodeRedisClient {
  duplicate(): unknown;
  readonly isOpen: boolean;
}

const SOCKET_OPTION =
  /^(ca|cert|key|servername|rejectUnauthorized|noDelay|reconnectStrategy|keepAlive\w*|\w+Timeout)$/;

type Settings = Record<string, unknown>;

interface Socket extends ConnectionOptions {
  tls?: unknown;
  family?: number;
}

/** Gives node-redis's settings the names that ioredis has for them, and keeps all others. */
export function fromNodeRedis(settings: Settings): Settings {
  if ('rootNodes' in settings) {
    const { rootNodes, defaults = {} } = settings as unknown as NodeRedisClusterOptions;
    return {
      cluster: Array.isArray(rootNodes) ? rootNodes : [],
      redisOptions: fromNodeRedis({ ...defaults }),
      natMap: settings.nodeAddressMap,
    };
  }
  if ('sentinelRootNodes' in settings) {
    const given = settings as unknown as NodeRedisSentinelOptions;
    const node = fromNodeRedis({ ...given.nodeClientOptions });
    const sentinel = fromNodeRedis({ ...given.sentinelClientOptions });
    return withoutUnset({
      ...node,
      name: given.name,
      sentinels: given.sentinelRootNodes,
      sentinelUsername: sentinel.username,
      sentinelPassword: sentinel.password,
      sentinelTLS: sentinel.tls,
      enableTLSForSentinelMode: Boolean(node.tls),
      natMap: settings.nodeAddressMap,
    });
  }
  const { socket, database, ...others } = settings;
  const isIoredis = !socket && !others.url && ['host', 'port', 'path'].some((key) => key in others);
  // Where `database` is kept, it goes on to be refused unless it agrees with `db`. Earlier releases
  // ignored it there, so an app that obeyed it would share no lock with them.
  const db = isIoredis || others.db !== undefined ? { database } : { db: database };
  return { ...fromSocket(socket, others.url), ...others, ...withoutUnset(db) };
}

/** node-redis's own way to fetch a login. Its streaming kind has no counterpart here. */
export function providerIn(options: object): RedisCredentialsProvider | undefined {
  const { credentialsProvider: provider } = options as { credentialsProvider?: Settings };
  if (provider?.type !== 'async-credentials-provider') return undefined;
  return () => (provider.credentials as RedisCredentialsProvider)();
}

/** The settings that a client of node-redis was made with. */
export function settingsOf(client: object): Settings {
  const { options, _options } = client as { options?: Settings; _options?: Settings };
  const settings = options ?? _options;
  if (settings) return settings;
  throw new LockConfigError("redis is a client whose settings can't be read. Pass the settings.");
}

function fromSocket(socket: unknown, url: unknown): Settings {
  if (socket === undefined || socket === null) return {};
  if (typeof socket !== 'object') {
    throw new LockConfigError('redis.socket must be an object. A Unix socket goes in redis.path.');
  }
  const { host, port, path, family, tls, ...tlsOptions } = socket as Socket;
  const isSecure =
    readBoolean('redis.socket.tls', tls) || (typeof url === 'string' && /^\s*rediss:/i.test(url));
  const known = withoutUnset({ port, path, family, tls: isSecure ? tlsOptions : undefined });
  // These go on to be refused if there is no address, since one of them may be a misspelt host.
  const unknown = Object.keys(tlsOptions).filter((key) => !SOCKET_OPTION.test(key));
  const marks = Object.fromEntries(unknown.map((key) => [`socket.${key}`, true]));
  return { ...marks, ...known, ...('host' in socket && { host }) };
}
