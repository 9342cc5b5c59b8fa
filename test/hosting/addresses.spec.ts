import { describe, expect, it } from '@jest/globals';
import { createClient, createCluster, createSentinel } from '@redis/client';
import { LockConfigError } from '../../lib/core/errors.js';
import { lockOptionsFromConfig } from '../../lib/setup/options-from-config.js';
import { resolveSettings } from '../../lib/setup/settings.js';
import { MemoryLockStore } from '../../lib/stores/memory/memory-lock.store.js';
import { resolveConnection } from '../../lib/stores/redis/connection/connection-settings.js';

// Nothing here connects: a client is only built, to read its options.
const optionsOf = async (redis) => (await resolveConnection(redis).openNode('node:1')).options;
const from = (variables) => lockOptionsFromConfig({ get: (name) => variables[name] });
const DB = { host: 'db', port: 7000 };
const LOGIN = { username: 'u', password: 'p' };

describe('the redis option', () => {
  it.each<any>([
    ['host:port', 'db:7000', DB],
    ['a host with its port', { host: 'db:7000', port: 1 }, DB],
    ['a URL in quotes', '"redis://u:p@db:7000/"', { ...DB, ...LOGIN }],
    ['a URL object', new URL('redis://db:7000/2'), { ...DB, db: 2 }],
    ["Valkey's URL", 'valkeys://u:p@db:7000', { ...DB, ...LOGIN, tls: { servername: 'db' } }],
    [
      'a query',
      'redis://db?family=6&db=3&ssl=true',
      { family: 6, db: 3, tls: { servername: 'db' } },
    ],
    ['a socket', 'unix:///run/redis.sock?db=2', { path: '/run/redis.sock', db: 2 }],
    [
      "Azure's connection string",
      'db:7000,password=a/b+c=,ssl=True,abortConnect=False',
      { ...DB, password: 'a/b+c=', tls: { servername: 'db' } },
    ],
    [
      'a URL with options, which come second',
      { url: 'rediss://:p@db:7000', username: 'u', password: 'other', tls: { ca: 'pem' } },
      { ...DB, ...LOGIN, tls: { ca: 'pem' } },
    ],
    ['database beside an equal db', { ...DB, db: 2, database: '2', ttl: 5 }, { ...DB, db: 2 }],
    ['a login beside a Cluster', { cluster: [DB], ...LOGIN }, LOGIN],
    ["node-redis's settings", { socket: DB, database: 2, ...LOGIN }, { ...DB, ...LOGIN, db: 2 }],
    [
      "node-redis's TLS settings",
      { socket: { ...DB, tls: true, ca: 'pem' } },
      { ...DB, tls: { ca: 'pem' } },
    ],
    [
      "Heroku's example, without TLS",
      { url: 'redis://db:7000', socket: { tls: false, rejectUnauthorized: false } },
      { ...DB, tls: undefined },
    ],
    [
      "node-redis's client",
      createClient({ url: 'redis://u:p@db:7000/2' }),
      { ...DB, ...LOGIN, db: 2 },
    ],
    [
      "node-redis's Cluster",
      createCluster({ rootNodes: [{ socket: DB }], defaults: LOGIN }),
      LOGIN,
    ],
    [
      "node-redis's Sentinel settings",
      {
        name: 'main',
        sentinelRootNodes: [DB],
        nodeClientOptions: LOGIN,
        sentinelClientOptions: { password: 's' },
      },
      { name: 'main', sentinels: [DB], ...LOGIN, sentinelPassword: 's' },
    ],
    ["ioredis 5's lack of keep-alive", { ...DB, keepAlive: 0 }, { keepAlive: 30_000 }],
    ["ioredis's own keys alone", { port: 7000, maxRetriesPerRequest: null }, { host: 'localhost' }],
  ])('reads %s', async (_, redis, expected) => {
    expect(await optionsOf(redis)).toMatchObject(expected);
  });

  it.each<any>([
    [{ hostname: 'db', port: 7000 }, "'hostname' is not a setting"],
    [{ connection: DB }, "'connection' is not a setting"],
    [{ host: undefined, uri: 'redis://:s3cret@db' }, "'uri' is not a setting"],
    [{ url: undefined, password: 's3cret' }, 'url is empty'],
    [{ socket: { hots: 'db' } }, "'socket.hots' is not a setting"],
    [{ socket: '/run/redis.sock' }, 'redis.path'],
    [{ url: 7000 }, 'redis.url'],
    [{ url: 'https://:s3cret@db' }, 'redis.url'],
    [{ cluster: [{ hostname: 'db' }] }, "'hostname' is not a setting"],
    [{ sentinels: [{ hostname: 'db' }], name: 'main' }, "'hostname' is not a setting"],
    [{ ...DB, database: 3 }, 'redis.database would be ignored. Call it db.'],
    [{ socket: DB, database: 3, db: 2 }, 'Call it db.'],
    ['redis://db?database=3', 'Call it db.'],
    [{ ...DB, dbIndex: 3 }, 'Call it db.'],
    [{ ...DB, prefix: 'shop:' }, 'Call it keyPrefix.'],
    [{ ...DB, user: 'u' }, 'Call it username.'],
    [{ ...DB, auth_pass: 's3cret' }, 'Call it password.'],
    [{ ...DB, ssl: true }, 'Call it tls.'],
    [{ cluster: [DB], db: 3 }, 'only database 0'],
    [{ cluster: ['redis://db/3'] }, 'only database 0'],
    [{ cluster: [DB], redisOptions: { database: 3 } }, 'Call it db.'],
    [{ sentinels: [DB], name: 'main', tls: {} }, 'enableTLSForSentinelMode'],
    ['a:1,b:2', 'host:port'],
    ['6379', 'host:port'],
    [Promise.resolve(DB), 'must be a URL'],
  ])('refuses %j', (redis, text) => {
    expect(() => resolveConnection(redis)).toThrow(LockConfigError);
    expect(() => resolveConnection(redis)).toThrow(text);
    expect(() => resolveConnection(redis)).not.toThrow('s3cret');
  });

  it("asks for the settings of node-redis's Sentinel client, which hides them", () => {
    const client = createSentinel({ name: 'main', sentinelRootNodes: [DB] });
    expect(() => resolveConnection(client as any)).toThrow('Pass the settings');
  });
});

describe('the variables', () => {
  it.each<any>([
    [{ REDIS_HOST: 'db:7000', REDIS_PORT: '6379' }, DB],
    [{ REDIS_HOST: 'db', REDIS_PORT: 'tcp://10.0.0.1:7000' }, DB],
    [
      { REDIS_URL: 'db:7000', REDIS_PASSWORD: 'p' },
      { ...DB, password: 'p' },
    ],
    [{ REDIS_URL: 'redis://db', REDIS_TLS_VERIFY: 'false' }, { tls: undefined }],
    [
      { REDIS_URL: 'rediss://db', REDIS_TLS_VERIFY: 'false' },
      { tls: { rejectUnauthorized: false } },
    ],
    [{ REDIS_HOST: 'db', REDIS_TLS_SERVERNAME: 'name' }, { tls: { servername: 'name' } }],
    [{ REDIS_HOST: 'db', REDIS_TLS_SERVERNAME: 'name', REDIS_TLS: 'false' }, { tls: undefined }],
    [
      { REDIS_CLUSTER_NODES: 'rediss://u:p@a:1;b:2', REDIS_TLS_VERIFY: 'no' },
      { ...LOGIN, tls: { rejectUnauthorized: false } },
    ],
  ])('read %j', async (variables, expected) => {
    expect(await optionsOf(from(variables).redis)).toMatchObject(expected);
  });

  it.each<any>([
    ['REDIS_TLS_CA', 'missing.pem', 'ENOENT'],
    ['REDIS_TLS_CA', 'package.json', 'not in PEM format'],
    ['LOCK_HOLD_OFF_MS', '30', 'at least 100 milliseconds'],
  ])('refuse %s=%s', (name, value, text) => {
    expect(() => from({ REDIS_HOST: 'db', [name]: value })).toThrow(new RegExp(`${name}.*${text}`));
  });
});

it.each<any>([
  { holdOffMs: 1000 },
  { replicas: 1 },
  { sharded: true },
  { allowEviction: true },
  { credentials: () => LOGIN },
])('%p is refused with a store that would ignore it', (option) => {
  const settingsWith = (store) => () => resolveSettings({ ...option, store }, 'createLocks');
  expect(settingsWith({ connect() {} })).toThrow(`${Object.keys(option)[0]} is for Redis`);
  expect(settingsWith(new MemoryLockStore())).not.toThrow();
});
