import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { startPostgres } from '../support/postgres.mjs';
import { startRedis } from '../support/redis-server.mjs';
import { killWallets, startWallet } from '../wallet/wallet-process.mjs';
import { times } from './helpers.js';
import { folderOf, RELEASE } from './release.mjs';

const USERS = [1, 2, 3];
/** All that the release stores, in the columns that it knows. */
const TABLES = [
  'SELECT user_id, balance, fence FROM accounts ORDER BY user_id',
  'SELECT id, user_id, kind, amount, booked_at FROM entries ORDER BY id',
];

let postgres, redis, database, released, current, before;

const start = (options?, { url } = database) =>
  startWallet(
    {
      DATABASE_URL: url,
      REDIS_URL: redis.url,
      PAYMENT_LATENCY_MS: '2',
      LOCK_WAIT_MS: '20000',
    },
    options,
  );
const startReleased = () => start({ main: `${RELEASE}/build/sample-app/main.js` });
const statements = (wallet) => Promise.all(USERS.map((user) => wallet.statement(user)));
const rows = () => Promise.all(TABLES.map((sql) => database.query(sql)));

beforeAll(async () => {
  [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
  database = await postgres.createDatabase();
  released = await startReleased();
  await released.deposit(1, 1000);
  await released.withdraw(1, 300);
  await released.transfer(1, 2, 200);
  await released.deposit(3, Number.MAX_SAFE_INTEGER);
  before = { statements: await statements(released), rows: await rows() };
  current = await start();
}, 120_000);

afterAll(async () => {
  await killWallets();
  await Promise.all([postgres?.stop(), redis?.stop()]);
});

it('opens the released wallet’s database with every account and entry', async () => {
  const balances = before.statements.map(({ body }) => body.balance);
  expect(balances).toEqual([500, 200, Number.MAX_SAFE_INTEGER]);
  expect(before.rows.map(({ length }) => length)).toEqual([3, 5]);

  expect(await rows()).toEqual(before.rows);
  expect(await statements(current)).toMatchObject(before.statements);
});

it('goes on from the released balances, and refuses an overdraft', async () => {
  expect(await current.withdraw(1, 100)).toMatchObject({ status: 201, body: { balance: 400 } });
  expect(await current.transfer(2, 1, 50)).toMatchObject({ status: 201 });
  expect(await current.withdraw(2, 151)).toMatchObject(await released.withdraw(2, 151));

  expect([await released.balance(1), await released.balance(2)]).toEqual([450, 150]);
});

it('loses no money beside the released wallet, as in a rolling deploy', async () => {
  const wallets = [released, current];
  await Promise.all([released.deposit(10, 1000), current.deposit(11, 1000)]);

  const replies = await times(60, (i) => {
    const wallet = wallets[i % 2];
    if (i % 3 === 0) return wallet.deposit(10, 7);
    return i % 3 === 1 ? wallet.transfer(10, 11, 5) : wallet.transfer(11, 10, 2);
  });

  expect(replies.filter(({ status }) => status !== 201)).toEqual([]);
  for (const wallet of wallets) {
    expect([await wallet.balance(10), await wallet.balance(11)]).toEqual([1080, 1060]);
  }
});

it('lets the released wallet boot on the database again, as in a rollback', async () => {
  await current.deposit(20, 70);
  const rolledBack = await startReleased();

  expect(await rolledBack.withdraw(20, 30)).toMatchObject({ status: 201, body: { balance: 40 } });
});

describe('the idempotency keys of 6ad0504', () => {
  /** Later ones depend on earlier ones. User 31 has no money until all have been answered. */
  const REQUESTS = [
    (wallet) => wallet.deposit(30, 1000, 'deposit'),
    (wallet) => wallet.withdraw(30, 100, 'withdrawal'),
    (wallet) => wallet.transfer(30, 32, 100, 'transfer'),
    (wallet) => wallet.payOut(30, 100, 'payout'),
    (wallet) => wallet.withdraw(31, 5, 'refused'),
    (wallet) => wallet.deposit(31, 1000, 'deposit'),
  ];
  const answers = [];
  let keyed, old, next;

  const entriesOf = (user) => keyed.query(`SELECT FROM entries WHERE user_id = ${user}`);

  beforeAll(async () => {
    await killWallets();
    keyed = await postgres.createDatabase();
    old = await start({ main: `${folderOf('6ad0504')}/build/sample-app/main.js` }, keyed);
    for (const send of REQUESTS) answers.push(await send(old));
    await old.deposit(31, 50);
    next = await start({}, keyed);
  }, 120_000);

  it('gives the answers that 6ad0504 gave, refusals too, and books nothing again', async () => {
    const outcomes = answers.map(({ status, body }) => body.code ?? status);
    expect(outcomes).toEqual([201, 201, 201, 202, 'INSUFFICIENT_FUNDS', 'KEY_REUSED']);

    for (const wallet of [next, old]) {
      expect(await Promise.all(REQUESTS.map((send) => send(wallet)))).toEqual(answers);
    }
    expect(await Promise.all([30, 31, 32].map(next.balance))).toEqual([700, 50, 100]);
  });

  it('books a request once whichever release gets it first, as in a rolling deploy', async () => {
    expect((await old.deposit(40, 5, 'late')).status).toBe(500);
    const first = await next.deposit(40, 5, 'late');
    expect(first).toEqual({ status: 201, body: { userId: 40, balance: 5 } });
    expect((await old.deposit(40, 5, 'late')).status).toBe(500);
    expect(await next.deposit(40, 5, 'late')).toEqual(first);
    expect(await entriesOf(40)).toHaveLength(1);

    expect((await old.deposit(40, 1)).body.balance).toBe(6);
  });

  it('lets 6ad0504 take keys again after a rollback, until the next upgrade', async () => {
    await keyed.query(
      `ALTER TABLE replies DROP CONSTRAINT closed_by_upgrade;
       DELETE FROM migrations WHERE module = 'wallet' AND version = 9`,
    );
    const first = await old.deposit(50, 5, 'rolled-back');
    expect(first.status).toBe(201);

    const upgraded = await start({}, keyed);
    expect(await upgraded.deposit(50, 5, 'rolled-back')).toEqual(first);
    expect((await old.deposit(50, 5, 'another')).status).toBe(500);
    expect(await entriesOf(50)).toHaveLength(1);
  });
});
