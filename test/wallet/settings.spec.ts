import { readFileSync } from 'node:fs';
import { parseEnv } from 'node:util';
import { expect, it } from '@jest/globals';
import { lockOptionsFromConfig } from 'nestjs-distributed-lock/postgres';
import { readSettings, Settings } from '../../sample-app/config/settings.js';

const example = parseEnv(readFileSync('.env.example', 'utf8'));
const configOf = (env) => ({ get: (name) => env[name] });

it('gives the defaults for .env.example, and for blanks', () => {
  expect(readSettings(configOf(example))).toEqual(new Settings());
  expect(readSettings(configOf({ HOST: ' ', PORT: '' }))).toEqual(new Settings());
  expect(lockOptionsFromConfig(configOf(example)).redis).toBeUndefined();
});

it('lists in .env.example exactly the variables that are read', () => {
  const read = new Set();
  const addresses = [
    {},
    { REDIS_URL: 'redis://127.0.0.1' },
    { REDIS_HOST: '127.0.0.1' },
    { REDIS_SENTINELS: '127.0.0.1:26379', REDIS_SENTINEL_NAME: 'main' },
    { REDIS_CLUSTER_NODES: '127.0.0.1:7000' },
    { LOCK_DATABASE_URL: 'postgres://127.0.0.1/wallet' },
  ];
  for (const address of addresses) {
    const config = { get: (name) => read.add(name) && { ...example, ...address }[name] };
    readSettings(config);
    lockOptionsFromConfig(config);
  }
  expect(read).toEqual(new Set(Object.keys(example)));
});

it('reads numbers and booleans from text', () => {
  const settings = readSettings(
    configOf({ PORT: ' 8080 ', PAYMENT_LATENCY_MS: '0', PAYOUT_WORKER: 'False' }),
  );
  expect(settings).toMatchObject({ PORT: 8080, PAYMENT_LATENCY_MS: 0, PAYOUT_WORKER: false });
});

it.each(['0.0.0.0', '::', '192.0.2.1', '127.example.com'])(
  'takes HOST=%s only if told to',
  (HOST) => {
    expect(() => readSettings(configOf({ HOST }))).toThrow('set ALLOW_REMOTE_CLIENTS=true');
    expect(readSettings(configOf({ HOST, ALLOW_REMOTE_CLIENTS: 'true' })).HOST).toBe(HOST);
  },
);

it.each(['localhost', '::1', '127.0.0.2'])('takes the loopback address %s', (HOST) => {
  expect(readSettings(configOf({ HOST })).HOST).toBe(HOST);
});

it.each([
  ['PORT', 'abc', 'PORT must be an integer'],
  ['PORT', '70000', 'PORT must not be greater than 65535'],
  ['PAYMENT_LATENCY_MS', '50ms', 'PAYMENT_LATENCY_MS must be an integer'],
  ['PAYMENT_MAX_CALLS', '0', 'PAYMENT_MAX_CALLS must not be less than 1'],
  ['PAYOUT_WORKER', 'never', 'PAYOUT_WORKER must be true or false'],
  ['DATABASE_URL', 'mysql://me:secret@db', /DATABASE_URL must start with postgres:\/\/\.$/],
])('refuses %s=%s by name', (name, value, message) => {
  expect(() => readSettings(configOf({ [name]: value }))).toThrow(message);
});
