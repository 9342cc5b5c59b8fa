import { readFileSync } from 'node:fs';
import type { ConnectionOptions } from 'node:tls';
import { LockConfigError } from '../core/errors.js';
import { DURATIONS, ON_LOST } from '../core/options/call-settings.js';
import { ID_TYPES } from '../core/options/user-asset-key.js';
import {
  isUnset,
  type Range,
  readBoolean,
  readChoice,
  readInteger,
} from '../core/options/values.js';
import {
  parseAddress,
  parseHostAndPort,
  PORTS,
  withoutUnset,
} from '../stores/redis/connection/address.js';
import type { Endpoint, RedisConnection } from '../stores/redis/connection/redis-option.js';
import { type DistributedLockOptions, RANGES } from './module-options.js';
import { readHoldOff } from './settings.js';

/**
 * The module's options from `REDIS_*` and `LOCK_*` variables. What is unset or blank is left out,
 * `redis` included, so the result can be spread over other options.
 */
export function lockOptionsFromConfig(config: LockConfigSource): DistributedLockOptions {
  const env = new Variables(config);
  if (env.text('LOCK_DATABASE_URL')) {
    throw new LockConfigError(
      'LOCK_DATABASE_URL is set, and this lockOptionsFromConfig reads only Redis. ' +
        "Import it from 'nestjs-distributed-lock/postgres'.",
    );
  }
  const defaults = withoutUnset({
    waitMs: env.integer('LOCK_WAIT_MS', DURATIONS.waitMs),
    leaseMs: env.integer('LOCK_LEASE_MS', DURATIONS.leaseMs),
    renew: env.boolean('LOCK_RENEW'),
    maxHoldMs: env.integer('LOCK_MAX_HOLD_MS', DURATIONS.maxHoldMs),
    onLost: env.choice('LOCK_ON_LOST', ON_LOST),
    awaitRelease: env.boolean('LOCK_AWAIT_RELEASE'),
    idType: env.choice('LOCK_ID_TYPE', ID_TYPES),
  });
  return withoutUnset({
    redis: readRedis(env),
    keyPrefix: env.text('LOCK_KEY_PREFIX'),
    defaults: Object.keys(defaults).length > 0 ? defaults : undefined,
    strict: env.boolean('LOCK_STRICT'),
    commandTimeoutMs: env.integer('LOCK_COMMAND_TIMEOUT_MS', RANGES.commandTimeoutMs),
    lazyConnect: env.boolean('LOCK_LAZY_CONNECT'),
    shutdownTimeoutMs: env.integer('LOCK_SHUTDOWN_TIMEOUT_MS', RANGES.shutdownTimeoutMs),
    maxWaiters: env.integer('LOCK_MAX_WAITERS', RANGES.maxWaiters),
    replicas: env.integer('LOCK_REPLICAS', RANGES.replicas),
    holdOffMs: readHoldOff('LOCK_HOLD_OFF_MS', config.get('LOCK_HOLD_OFF_MS')),
    allowEviction: env.boolean('LOCK_ALLOW_EVICTION'),
    sharded: env.boolean('LOCK_SHARDED'),
    idempotencyKeepMs: env.integer('LOCK_IDEMPOTENCY_KEEP_MS', RANGES.idempotencyKeepMs),
    mapErrors: env.boolean('LOCK_MAP_ERRORS'),
  });
}

/** A `ConfigService`, or anything like `{ get: (name) => process.env[name] }`. */
export interface LockConfigSource {
  get(name: string): unknown;
}

/** Each method gives `undefined` for a variable that is unset or blank. */
class Variables {
  constructor(private readonly config: LockConfigSource) {}

  /** As written, since a password may begin or end with a space. */
  secret(name: string): string | undefined {
    const value = this.config.get(name);
    return isUnset(value) ? undefined : String(value);
  }

  text(name: string): string | undefined {
    return this.secret(name)?.trim();
  }

  integer(name: string, range: Range): number | undefined {
    return readInteger(name, this.config.get(name), range);
  }

  boolean(name: string): boolean | undefined {
    return readBoolean(name, this.config.get(name));
  }

  choice<T extends string>(name: string, choices: readonly T[]): T | undefined {
    return readChoice(name, this.config.get(name), choices);
  }
}

// No error here quotes an address: a mistyped one may hold a password.

interface Login {
  username?: string;
  password?: string;
  db?: number;
  tls?: ConnectionOptions;
}

/** In order of precedence. `REDIS_HOST` yields to any other, as `.env` files often keep it. */
const ADDRESSES = {
  REDIS_URL: readUrl,
  REDIS_SENTINELS: readSentinels,
  REDIS_CLUSTER_NODES: readCluster,
  REDIS_HOST: readHost,
};

/** The `redis` option from the `REDIS_*` variables, unless they give no address. */
function readRedis(env: Variables): RedisConnection | undefined {
  const [first, second] = Object.entries(ADDRESSES).filter(([name]) => env.text(name));
  if (first === undefined) return undefined;
  const [name, read] = first;
  if (second !== undefined && second[0] !== 'REDIS_HOST') {
    throw new LockConfigError(`${name} and ${second[0]} are both set. Keep one.`);
  }
  const login = withoutUnset({
    username: env.text('REDIS_USERNAME'),
    password: env.secret('REDIS_PASSWORD'),
    db: env.integer('REDIS_DB', { min: 0 }),
    tls: readTls(env, false),
  });
  return read(env, login);
}

/** A certificate or a server name turns TLS on, unless `REDIS_TLS` says no. */
function readTls(env: Variables, isInUrl: boolean): ConnectionOptions | undefined {
  const isImplied = ['CA', 'CERT', 'KEY', 'SERVERNAME'].some((end) => env.text(`REDIS_TLS_${end}`));
  const rejectUnauthorized = env.boolean('REDIS_TLS_VERIFY');
  if (!(env.boolean('REDIS_TLS') ?? isImplied) && !isInUrl) return undefined;
  return withoutUnset({
    ca: readPem(env, 'REDIS_TLS_CA'),
    cert: readPem(env, 'REDIS_TLS_CERT'),
    key: readPem(env, 'REDIS_TLS_KEY'),
    servername: env.text('REDIS_TLS_SERVERNAME'),
    rejectUnauthorized,
  });
}

/** The PEM text itself, whose line breaks may be written as `\n`, or the path of a file with it. */
function readPem(env: Variables, name: string): string | undefined {
  const text = env.text(name);
  if (text === undefined || text.includes('-----BEGIN')) return text?.replaceAll('\\n', '\n');
  let problem = 'is not in PEM format';
  try {
    const content = readFileSync(text, 'utf8');
    if (content.includes('-----BEGIN')) return content;
  } catch (error) {
    problem = `can't be read: ${(error as NodeJS.ErrnoException).code}`;
  }
  throw new LockConfigError(`${name} must be PEM text or a file's path. The file ${problem}.`);
}

/** The other variables fill in what the URL leaves out. */
function readUrl(env: Variables, { username, password, db }: Login): RedisConnection {
  const text = env.text('REDIS_URL')!;
  const { tls: secure } = parseAddress('REDIS_URL', text);
  const tls = readTls(env, typeof secure === 'object' || /^true$/i.test(String(secure)));
  if (!/^rediss?:\/\//i.test(text) || (tls && Object.keys(tls).length > 0)) {
    return withoutUnset({ url: text, username, password, db, tls });
  }
  const url = new URL(text);
  if (username) url.username ||= encodeURIComponent(username);
  if (password) url.password ||= encodeURIComponent(password);
  if (db && url.pathname.length <= 1) url.pathname = `/${db}`;
  if (tls) url.protocol = 'rediss:';
  return url.href;
}

function readSentinels(env: Variables, login: Login): RedisConnection {
  const name = env.text('REDIS_SENTINEL_NAME');
  if (name === undefined) {
    throw new LockConfigError('REDIS_SENTINELS needs REDIS_SENTINEL_NAME, the primary to ask for.');
  }
  return withoutUnset({
    sentinels: entriesOf(env, 'REDIS_SENTINELS').map((entry) => readNode(entry, 26_379)),
    name,
    sentinelUsername: env.text('REDIS_SENTINEL_USERNAME'),
    sentinelPassword: env.secret('REDIS_SENTINEL_PASSWORD'),
    ...login,
    ...(login.tls && { sentinelTLS: login.tls, enableTLSForSentinelMode: true }),
  });
}

function readCluster(env: Variables, { db, ...redisOptions }: Login): RedisConnection {
  if (db) throw new LockConfigError('REDIS_DB must be 0 or unset with REDIS_CLUSTER_NODES.');
  const cluster = entriesOf(env, 'REDIS_CLUSTER_NODES').map((entry) => {
    if (!entry.text.includes('://')) return readNode(entry, 6379);
    if (parseAddress(entry.name, entry.text).tls) redisOptions.tls = readTls(env, true);
    return entry.text;
  });
  return { cluster, redisOptions };
}

function readHost(env: Variables, login: Login): RedisConnection {
  const text = env.text('REDIS_HOST')!;
  if (/[/@\s]/.test(text)) {
    throw new LockConfigError('REDIS_HOST takes a host, or host:port. A URL goes in REDIS_URL.');
  }
  // Kubernetes sets REDIS_PORT to tcp://address:port for a service that is called redis.
  const portText = env.text('REDIS_PORT')?.replace(/^tcp:\/\/.*:/, '');
  const port = readInteger('REDIS_PORT', portText, PORTS) ?? 6379;
  const isIpv6 = /^[\da-f]*:[\da-f]*:[\w:.%]*$/i.test(text);
  return {
    ...(isIpv6 ? { host: text, port } : readNode({ name: 'REDIS_HOST', text }, port)),
    ...login,
  };
}

interface Entry {
  /** For messages. */
  name: string;
  text: string;
}

function entriesOf(env: Variables, variable: string): Entry[] {
  const texts = env.text(variable)?.match(/[^\s,;]+/g) ?? [''];
  return texts.map((text, index) => ({ name: `Entry ${index + 1} of ${variable}`, text }));
}

function readNode({ name, text }: Entry, defaultPort: number): Endpoint {
  const node = parseHostAndPort(text);
  if (!node) throw new LockConfigError(`${name} must be a host, or host:port.`);
  return {
    host: node.host,
    port: readInteger(`${name}: the port`, node.port, PORTS) ?? defaultPort,
  };
}
