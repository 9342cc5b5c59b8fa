import { afterAll, afterEach, beforeAll, beforeEach, expect, it } from '@jest/globals';
import { buildRelease, folderOf } from '../release/release.mjs';
import { postgresPrograms, startPostgres } from '../support/postgres.mjs';
import { startRedis } from '../support/redis-server.mjs';
import { until } from '../support/wait.mjs';
import { killWallets, startWallet, startWorker } from './wallet-process.mjs';

/** The first release whose wallet uses the fence table. */
const FENCED_RELEASE = '6ad0504';

postgresPrograms();
buildRelease(FENCED_RELEASE);
let postgres, redis, database, env;

beforeAll(async () => {
  [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
});
beforeEach(async () => {
  await redis.client.flushall();
  database = await postgres.createDatabase();
  env = { REDIS_URL: redis.url, DATABASE_URL: database.url, PAYOUT_WORKER: 'false' };
});
afterEach(killWallets);
afterAll(() => Promise.all([postgres.stop(), redis.stop()]));

const providerIsCalled = () => until(() => redis.client.exists('lock:payment-provider'));

it('finishes a payout in a worker, after the wallet and another worker were killed', async () => {
  const [wallet, doomed] = await Promise.all([
    startWallet(env),
    startWorker({ ...env, PAYMENT_LATENCY_MS: '60000', LOCK_LEASE_MS: '1000' }),
  ]);
  await wallet.deposit(1, 100);
  const first = await wallet.payOut(1, 60, 'rent');
  await providerIsCalled();
  await killWallets();
  expect(await doomed.exited).toEqual([null, 'SIGKILL']);

  // As an editor may save it: with a byte-order mark, and a line of spaces.
  const envFile = `\uFEFFREDIS_URL=${redis.url}\r\n  \r\nDATABASE_URL=${database.url}`;
  const [restarted, worker] = await Promise.all([startWallet(env), startWorker({}, { envFile })]);
  expect(await restarted.payOut(1, 60, 'rent')).toEqual(first);
  await until(async () => (await restarted.payoutStatus(first.body.id)) === 'paid');
  expect((await restarted.statement(1)).body).toMatchObject({
    balance: 40,
    entries: [{ kind: 'payout', amount: -60 }, { kind: 'deposit' }],
  });

  // The ticket holds the user for 20 s, so this payout ends in time only if the worker resumes it.
  const { body: next } = await restarted.payOut(1, 40);
  await until(async () => (await restarted.payoutStatus(next.id)) === 'paid');
  worker.signal('SIGTERM');
  expect(await worker.exited).toEqual([0, null]);
  expect(await redis.client.exists('lock:asset:1')).toBe(0);
});

it('hands a payout to a worker on PostgreSQL alone', async () => {
  const postgresOnly = { ...env, REDIS_URL: '', LOCK_DATABASE_URL: database.url };
  const [wallet] = await Promise.all([startWallet(postgresOnly), startWorker(postgresOnly)]);
  await wallet.deposit(1, 100);
  const { body: payout } = await wallet.payOut(1, 60);
  await until(async () => (await wallet.payoutStatus(payout.id)) === 'paid');
  expect((await wallet.withdraw(1, 40)).body.balance).toBe(0);
  expect(wallet.output()).not.toContain('WARN');
});

it('starts no worker without the wallet’s database', async () => {
  await expect(startWorker({ REDIS_URL: redis.url })).rejects.toThrow('needs the DATABASE_URL');
});

it('fences off a paused released wallet, and is fenced off by one', async () => {
  const slowProvider = { ...env, PAYMENT_LATENCY_MS: '1000' };
  const [released, current] = await Promise.all([
    startWallet(slowProvider, { main: `${folderOf(FENCED_RELEASE)}/build/sample-app/main.js` }),
    startWallet(slowProvider),
  ]);
  for (const { user, paused, next, code } of [
    { user: 1, paused: released, next: current, code: 'STALE_TOKEN' },
    { user: 2, paused: current, next: released, code: 'LOCK_STALE' },
  ]) {
    const stale = paused.deposit(user, 100);
    await providerIsCalled();
    paused.signal('SIGSTOP');
    await redis.client.del(`lock:asset:${user}`);
    expect((await next.deposit(user, 7)).status).toBe(201);
    paused.signal('SIGCONT');
    expect(await stale).toMatchObject({ status: 409, body: { code } });
    expect(await next.balance(user)).toBe(7);
  }
});
