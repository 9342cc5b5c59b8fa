import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { postgresPrograms, startPostgres } from '../support/postgres.mjs';
import { startRedis } from '../support/redis-server.mjs';
import { until } from '../support/wait.mjs';
import { killWallets, startWallet } from './wallet-process.mjs';

const PAYMENTS = [
  { status: 201, entries: [30], send: (wallet, user) => wallet.deposit(user, 30, 'key') },
  { status: 201, entries: [-30], send: (wallet, user) => wallet.withdraw(user, 30, 'key') },
  { status: 202, entries: [-30], send: (wallet, user) => wallet.payOut(user, 30, 'key') },
  {
    status: 201,
    entries: [-30, 30],
    send: (wallet, user) => wallet.transfer(user, user + 1000, 30, 'key'),
  },
];

postgresPrograms();
let postgres, redis, database, env, survivor;

beforeAll(async () => {
  [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
  database = await postgres.createDatabase();
  env = { REDIS_URL: redis.url, DATABASE_URL: database.url, PAYMENT_LATENCY_MS: '2' };
  survivor = await startWallet(env);
});

afterAll(async () => {
  await killWallets();
  await Promise.all([postgres.stop(), redis.stop()]);
});

/** Sends a request to the doomed wallet, and repeats it to the survivor until it has an answer. */
async function untilAnswered(doomed, send) {
  await expect(send(doomed)).rejects.toThrow('fetch failed');
  for (;;) {
    const reply = await send(survivor);
    if (reply.body.code !== 'LOCK_TIMEOUT') return reply;
  }
}

it.concurrent.each([
  { step: 'before-transaction', firstUser: 10 },
  { step: 'before-commit', firstUser: 20 },
  // The payment is booked, and its result is not stored yet.
  { step: 'after-commit', firstUser: 30, code: 'LOCK_REPEATED' },
  { step: 'before-reply', firstUser: 40 },
])(
  'books each request once while wallets are killed and clients repeat: $step',
  async ({ step, firstUser, code }) => {
    const doomed = await startWallet(
      { ...env, PAYOUT_WORKER: 'false', LOCK_LEASE_MS: '3000' },
      { main: './weakened-wallet.mjs', args: [step] },
    );
    const clients = PAYMENTS.map(async ({ send, status, entries }, i) => {
      const user = firstUser + i;
      await survivor.deposit(user, 100);
      const reply = await untilAnswered(doomed, (wallet) => send(wallet, user));
      const ledger = await database.query(
        `SELECT amount::integer FROM entries WHERE user_id % 1000 = ${user} ORDER BY id`,
      );
      expect(ledger.map(({ amount }) => amount)).toEqual([100, ...entries]);
      expect([reply.status, reply.body.code]).toEqual([code ? 409 : status, code]);
    });
    const killed = until(() => doomed.output().match(/Stuck/g)?.length === PAYMENTS.length).then(
      () => doomed.signal('SIGKILL'),
    );
    await Promise.all([killed, ...clients]);
  },
);
