import { execSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { request } from 'node:http';
import { connect } from 'node:net';
import { delimiter, dirname } from 'node:path';
import { afterAll, afterEach, beforeAll, expect, it } from '@jest/globals';
import { Redis } from 'ioredis';
import { redisBinary } from '../support/install.mjs';
import { postgresPrograms, startPostgres } from '../support/postgres.mjs';
import { startRedis } from '../support/redis-server.mjs';
import { freePort, until } from '../support/wait.mjs';
import { killWallets, startWallet } from './wallet-process.mjs';

postgresPrograms();
const PATH = process.env.PATH + delimiter + dirname(redisBinary());
let postgres, database, redis, env;

beforeAll(async () => {
  [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
  database = await postgres.createDatabase();
  env = { REDIS_URL: redis.url, DATABASE_URL: database.url };
});
afterEach(killWallets);
afterAll(() => Promise.all([postgres.stop(), redis.stop()]));

const privateRedisOf = (wallet) =>
  new URL(/private redis-server at (\S+)/.exec(wallet.output())[1]);

const isClosed = ({ hostname, port }) =>
  new Promise((resolve) => {
    const socket = connect(Number(port), hostname);
    socket.on('error', () => resolve(true)).on('connect', () => resolve(!socket.destroy()));
  });

it('serves its curl line on .env.example as it is, and leaves no Redis even if killed', async () => {
  const wallet = await startWallet({ PATH }, { envFile: readFileSync('.env.example', 'utf8') });
  expect(wallet.url).toMatch(/^http:\/\/127\.0\.0\.1:/);
  const [curl] = /curl .*/.exec(wallet.output());
  const reply = execSync(curl, { env: { PATH }, stdio: 'pipe' });
  expect(JSON.parse(String(reply))).toEqual({ userId: 42, balance: 500 });
  const { body: payout } = await wallet.payOut(42, 200);
  await until(async () => (await wallet.payoutStatus(payout.id)) === 'paid');

  expect(await isClosed(privateRedisOf(wallet))).toBe(false);
  wallet.signal('SIGKILL');
  await until(() => isClosed(privateRedisOf(wallet)));
});

it('finishes a running payment on Ctrl-C, and then stops its Redis', async () => {
  const wallet = await startWallet({ PATH, PAYMENT_LATENCY_MS: '1000' });
  const client = new Redis(privateRedisOf(wallet).href);
  const deposit = wallet.deposit(1, 500);
  await until(() => client.exists('lock:asset:1'));
  client.disconnect();

  wallet.signal('SIGINT');
  expect(await deposit).toEqual({ status: 201, body: { userId: 1, balance: 500 } });
  await wallet.exited;
  expect(wallet.output()).not.toContain('ERROR');
  await until(() => isClosed(privateRedisOf(wallet)));
});

it('books a running payment on shutdown, although its client has hung up', async () => {
  const wallet = await startWallet({ ...env, PAYMENT_LATENCY_MS: '1000' });
  const headers = { 'content-type': 'application/json' };
  const deposit = request(`${wallet.url}/wallets/5/deposit`, { method: 'POST', headers });
  deposit.on('error', () => {}).end('{"amount":500}');
  await until(() => redis.client.exists('lock:asset:5'));
  deposit.destroy();

  wallet.signal('SIGTERM');
  await wallet.exited;
  expect(await database.query('SELECT balance FROM accounts WHERE user_id = 5')).toEqual([
    { balance: '500' },
  ]);
});

it('uses the memory store when no redis-server is installed, and says so', async () => {
  const wallet = await startWallet({ PATH: '/nowhere' });
  expect(wallet.output()).toContain('Using the memory store');
  await Promise.all([wallet.deposit(2, 1), wallet.deposit(2, 10), wallet.deposit(2, 100)]);
  expect(await wallet.balance(2)).toBe(111);
});

it('does not boot on a database that others may share, without a lock store', async () => {
  const boot = startWallet({ PATH, DATABASE_URL: database.url });
  await expect(boot).rejects.toThrow(/Exited with 1:.*set REDIS_URL, or set LOCK_DATABASE_URL/s);
});

it('does not boot, and starts no stand-in, when the configured Redis is down', async () => {
  const port = await freePort();
  const boot = startWallet({ REDIS_URL: `redis://127.0.0.1:${port}`, DATABASE_URL: database.url });
  await expect(boot).rejects.toThrow(new RegExp(`Exited with 1:.*127.0.0.1:${port}`, 's'));
});

it('uses the Redis in .env, and outlives dropped database connections', async () => {
  const guarded = await startRedis({ password: 'p#ss word' });
  try {
    const envFile = `REDIS_HOST=127.0.0.1\nREDIS_PORT=${guarded.port}\nREDIS_PASSWORD='p#ss word'`;
    const wallet = await startWallet(
      { DATABASE_URL: database.url, LOCK_WAIT_MS: '0', PAYOUT_WORKER: 'false' },
      { envFile },
    );
    await guarded.client.hset('lock:asset:3', 'another-service:1', 1);
    expect((await wallet.deposit(3, 1)).body.code).toBe('LOCK_TIMEOUT');

    await database.query(
      `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
       WHERE datname = current_database() AND pid <> pg_backend_pid()`,
    );
    await until(() => wallet.output().includes('Lost a connection'));
    await until(async () => (await wallet.get('/health')).status === 200);
    expect((await wallet.deposit(4, 1)).status).toBe(201);
  } finally {
    await guarded.stop();
  }
});

it('names no address on /health when the database is down', async () => {
  const wallet = await startWallet({ ...env, PAYOUT_WORKER: 'false' });
  await postgres.kill();
  await until(() => wallet.output().includes('Lost a connection'));
  const { status, body } = await wallet.get('/health');
  await postgres.restart();
  expect([status, body.error.database.status]).toEqual([503, 'down']);
  expect(JSON.stringify(body)).not.toContain('127.0.0.1');
});
