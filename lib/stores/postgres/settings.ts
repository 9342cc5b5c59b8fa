import type { ConnectionOptions } from 'node:tls';
import pg from 'pg';
import { LockConfigError } from '../../core/errors.js';
import { isUnset, readBoolean, readInteger, refuseUnknown } from '../../core/options/values.js';
import { readSchemaName } from './schema/schema.js';

/**
 * All but `schema` and `createSchema` are the settings of pg's `Client`. Beside a URL, they fill in
 * what it leaves out.
 */
export interface PostgresLockStoreOptions {
  /** `postgres://user:password@host:5432/database`. Either this or `host` is needed. */
  connectionString?: string;
  host?: string;
  port?: number | string;
  database?: string;
  user?: string;
  password?: string | (() => string | Promise<string>);
  ssl?: boolean | ConnectionOptions;
  application_name?: string;
  options?: string;
  /** How long the server may take to accept a connection, and so the boot. Default 10,000. */
  connectionTimeoutMillis?: number | string;
  /** Where the tables are. Apps exclude each other only within one schema. Default `'nest_lock'`. */
  schema?: string;
  /** `false`: the tables come from a migration, and their absence stops the boot. Default `true`. */
  createSchema?: boolean | string;
}

export interface PostgresSettings {
  /** Reads the certificate files that the URL names, which may be renewed while the app runs. */
  client(): pg.ClientConfig;
  readonly connectTimeoutMs: number;
  /** Host, port and database, for messages. */
  readonly address: string;
  readonly schema: string;
  readonly createSchema: boolean;
}

/** A serverless database takes several seconds to wake. */
const CONNECT_TIMEOUT_MS = 10_000;

/** pg takes these from a URL's query as they are. */
const PARAMETERS = ['application_name', 'fallback_application_name', 'options', 'sslnegotiation'];
const PASSED_ON = [
  ...['host', 'port', 'database', 'user', 'password', 'ssl', 'stream', 'enableChannelBinding'],
  ...['keepAlive', 'keepAliveInitialDelayMillis', ...PARAMETERS],
];
const OWN = ['connectionString', 'connectionTimeoutMillis', 'schema', 'createSchema'];
/** An app may share one object between its pool and the store, which has limits of its own. */
const IGNORED = [
  ...['max', 'min', 'idleTimeoutMillis', 'maxUses', 'maxLifetimeSeconds', 'allowExitOnIdle'],
  ...['query_timeout', 'statement_timeout', 'lock_timeout'],
  ...['idle_in_transaction_session_timeout', 'types', 'client_encoding'],
];

/** No error here quotes the options, which hold a password. */
export function resolvePostgresSettings(options: PostgresLockStoreOptions): PostgresSettings {
  if (typeof options !== 'object' || options === null || 'query' in options) {
    throw new LockConfigError(
      'PostgresLockStore takes settings, such as { connectionString }, and opens its own connections.',
    );
  }
  refuseUnknown('PostgresLockStore', options, [...OWN, ...PASSED_ON, ...IGNORED]);
  const url = readUrl('connectionString', options.connectionString);
  const parts = url === undefined ? undefined : partsOf(url);
  const given: pg.ClientConfig = {
    fallback_application_name: 'nestjs-distributed-lock',
    keepAlive: true,
    keepAliveInitialDelayMillis: 30_000,
    // A pool's `options` hide their password from enumeration.
    ...withoutUnset(PASSED_ON.map((name) => [name, Reflect.get(options, name)])),
    port: readInteger('port', options.port, { min: 1, max: 65_535 }),
  };
  // pg would fall back to localhost, where every machine has locks of its own.
  if (!given.host && !parts) {
    throw new LockConfigError('PostgresLockStore needs connectionString or host. Both are unset.');
  }
  if (!given.host && !parts?.host && !process.env.PGHOST) {
    throw new LockConfigError(
      'The URL of the lock store names no host. For a Unix socket, add its folder, as in ' +
        '?host=/var/run/postgresql.',
    );
  }
  const client = (): pg.ClientConfig => (url === undefined ? given : withUrl(given, url));
  // To pg and psql, 0 means no limit, but a connection that never opens has to be replaced.
  const seconds = readInteger('connect_timeout', parts?.connect_timeout, { min: 0, max: 86_400 });
  const ms = readInteger('connectionTimeoutMillis', options.connectionTimeoutMillis, { min: 0 });
  return {
    client,
    connectTimeoutMs: (seconds && seconds * 1000) || ms || CONNECT_TIMEOUT_MS,
    address: addressOf(client),
    schema: readSchemaName('schema', options.schema),
    createSchema: readBoolean('createSchema', options.createSchema) ?? true,
  };
}

export function readUrl(setting: string, value: unknown): string | undefined {
  if (isUnset(value)) return undefined;
  const url = typeof value === 'string' ? value.trim() : '';
  const refuse = (advice: string): Error => new LockConfigError(`${setting} must ${advice}`);
  if (/^[^/]*\/\/([^/?#]*@)?[^/?#@]*,[^/?#@]*([/?]|$)|[?&]host=[^&]*,/.test(url)) {
    throw refuse('name one host, which leads to the primary. pg takes no list of hosts.');
  }
  // An unencoded / ? or # ends the host early, and leaves the rest of the password in the address.
  const isCut = /^[^/]*\/\/[^/?#@]*(?:[/#][^?]*|\?[^=]*)@/.test(url);
  const parts = /^postgres(?:ql)?:\/\//i.test(url) && !isCut ? partsOf(url) : undefined;
  if (!parts) {
    throw refuse(
      'look like postgres://user:password@host:5432/database. Percent-encode any / ? # in the ' +
        'password.',
    );
  }
  // The locks would be in another database than the one that psql shows for the same URL.
  const ignored = ['dbname', 'service'].find((name) => parts[name]);
  if (ignored) {
    throw refuse(`have no ${ignored}, which pg ignores. Write it as postgres://host/database.`);
  }
  // pg would read a file of this name. Without one, it trusts Node's authorities.
  if (parts.sslrootcert !== 'system') return url;
  return url.replace('sslrootcert=system', 'sslmode=verify-full');
}

/** What the URL spells out, by the names of pg's settings and of the query, and still encoded. */
function partsOf(url: string): Record<string, string | undefined> | undefined {
  // The host is left out where `?host=` names a socket.
  const hasNoHost = !URL.canParse(url);
  const text = hasNoHost ? url.replace('@/', '@socket/') : url;
  if (!URL.canParse(text)) return undefined;
  const { hostname, port, username, password, pathname, searchParams } = new URL(text);
  const host = hasNoHost ? '' : hostname;
  const address = { host, port, user: username, password, database: pathname.slice(1) };
  return withoutUnset([...Object.entries(address), ...searchParams]);
}

/** Given both, pg would let the URL override even what it leaves out. So pg only reads it here. */
function withUrl(given: pg.ClientConfig, url: string): pg.ClientConfig {
  const parts = partsOf(url)!;
  const read = new pg.Client({ connectionString: url, ssl: given.ssl });
  const address = (['host', 'port', 'user', 'password', 'database'] as const)
    .filter((name) => parts[name])
    .map((name) => [name, read[name]] as const);
  const parameters = PARAMETERS.map((name) => [name, parts[name]] as const);
  const config = { ...given, ...Object.fromEntries(address), ...withoutUnset(parameters) };
  const ssl = read.ssl as pg.ClientConfig['ssl'];
  if (!ssl || typeof given.ssl !== 'object') return { ...config, ssl };
  const own = ssl === true ? {} : ssl;
  // `sslmode` alone makes an empty object, and pg hides `key` from enumeration.
  const checks = parts.sslmode === 'verify-full' ? { rejectUnauthorized: true } : {};
  return { ...config, ssl: { ...given.ssl, ...own, ...checks, key: own.key ?? given.ssl.key } };
}

function withoutUnset<T>(entries: (readonly [string, T])[]): Record<string, T> {
  return Object.fromEntries(entries.filter(([, value]) => !isUnset(value)));
}

/** A client works its address out when it is made, and opens nothing yet. */
function addressOf(config: () => pg.ClientConfig): string {
  try {
    const { host, port, database } = new pg.Client({ ...config(), stream: undefined });
    return `${host}:${port}/${database}`;
  } catch (error) {
    throw new LockConfigError(`pg refuses the store's settings: ${(error as Error).message}`);
  }
}
