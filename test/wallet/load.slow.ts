import { afterAll, afterEach, beforeAll, expect, it } from '@jest/globals';
import { postgresPrograms, startPostgres } from '../support/postgres.mjs';
import { startRedis } from '../support/redis-server.mjs';
import { killWallets, startWallet } from './wallet-process.mjs';

const USERS = [1, 2, 3, 4, 5, 6, 7, 8];
const OPENING_BALANCE = 2000;
const TIMEOUT_MS = 150_000;

postgresPrograms();
let postgres, redis;

beforeAll(async () => {
  [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
});
afterEach(killWallets);
afterAll(() => Promise.all([postgres.stop(), redis.stop()]));

/** Withdrawals outweigh deposits, so balances keep touching zero. */
const REQUESTS = Array.from({ length: 250 }, (_, round) => {
  const a = USERS[round % USERS.length];
  const b = USERS[(round + 1 + (round % 3)) % USERS.length];
  const amount = (salt) => 1 + ((round * salt) % 997);
  return [
    { to: a, amount: amount(131) },
    { from: b, amount: amount(173) + 200 },
    { from: a, to: b, amount: amount(211) },
    { from: b, to: a, amount: amount(257) },
  ];
}).flat();

function send(wallet, { from, to, amount }) {
  if (from && to) return wallet.transfer(from, to, amount);
  return to ? wallet.deposit(to, amount) : wallet.withdraw(from, amount);
}

/** Boots three wallets at once on an empty database, and sends them all the requests at once. */
async function runLoad({ requests, settings, faults = [] }) {
  await redis.client.flushall();
  const database = await postgres.createDatabase();
  const env = {
    REDIS_URL: redis.url,
    DATABASE_URL: database.url,
    PAYMENT_LATENCY_MS: '2',
    LOCK_WAIT_MS: '120000',
  };
  const options = faults.length > 0 ? { main: './weakened-wallet.mjs', args: faults } : {};
  const wallets = await Promise.all(
    [1, 2, 3].map(() => startWallet({ ...env, ...settings(database) }, options)),
  );
  for (const user of USERS) await wallets[0].deposit(user, OPENING_BALANCE);

  const replies = await Promise.all(requests.map((request, i) => send(wallets[i % 3], request)));

  const outcomes = {};
  const acknowledged = Object.fromEntries(USERS.map((user) => [user, OPENING_BALANCE]));
  for (const [i, { status, body }] of replies.entries()) {
    const outcome = status === 201 ? 'booked' : (body.code ?? status);
    outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
    const { from, to, amount } = requests[i];
    if (status === 201 && from) acknowledged[from] -= amount;
    if (status === 201 && to) acknowledged[to] += amount;
  }

  const byUser = async (sql) =>
    Object.fromEntries((await database.query(sql)).map(({ id, cents }) => [id, Number(cents)]));
  return {
    outcomes,
    acknowledged,
    balances: await byUser('SELECT user_id AS id, balance AS cents FROM accounts'),
    entries: await byUser('SELECT user_id AS id, sum(amount) AS cents FROM entries GROUP BY 1'),
    overdrafts: await database.query(
      `SELECT * FROM (SELECT id, sum(amount) OVER (PARTITION BY user_id ORDER BY id) AS running
       FROM entries) AS history WHERE running < 0`,
    ),
  };
}

function expectSoundBooks({ acknowledged, balances, entries, overdrafts }) {
  expect(balances).toEqual(acknowledged);
  expect(entries).toEqual(acknowledged);
  expect(overdrafts).toEqual([]);
}

const runWithPauses = (...faults) =>
  runLoad({
    requests: REQUESTS.slice(0, 240),
    settings: () => ({ LOCK_LEASE_MS: '300' }),
    faults: ['pauses', ...faults],
  });

it.each([
  [1000, 'Redis', () => ({})],
  [400, 'PostgreSQL alone', ({ url }) => ({ REDIS_URL: '', LOCK_DATABASE_URL: url })],
])(
  'keeps the books to the cent under %i concurrent requests to three processes on %s',
  async (count, _store, settings) => {
    const run = await runLoad({ requests: REQUESTS.slice(0, count), settings });
    expectSoundBooks(run);
    // Two holders at once would show as LOCK_STALE, and a deadlock as LOCK_TIMEOUT.
    expect(Object.keys(run.outcomes).sort()).toEqual(['INSUFFICIENT_FUNDS', 'booked']);
    expect(run.outcomes.booked).toBeGreaterThan(count / 4);
  },
  TIMEOUT_MS,
);

it(
  'keeps the books when holders are paused past their leases',
  async () => {
    const run = await runWithPauses();
    expectSoundBooks(run);
    expect(Object.keys(run.outcomes)).toEqual(expect.arrayContaining(['booked', 'LOCK_STALE']));
  },
  TIMEOUT_MS,
);

it(
  'loses money under the same pauses with fencing taken out',
  async () => {
    const { balances, entries } = await runWithPauses('no-fence');
    expect(balances).not.toEqual(entries);
  },
  TIMEOUT_MS,
);
