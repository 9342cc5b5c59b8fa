import { hasSubscribers, subscribe, unsubscribe } from 'node:diagnostics_channel';
import { describe, expect, it, jest } from '@jest/globals';
import { SchedulerRegistry } from '@nestjs/schedule';
import { LOCK_CHANNELS, UserAssetLock } from 'nestjs-distributed-lock';
import { migrate } from '../../sample-app/database/migrate.js';
import { PaymentProvider } from '../../sample-app/payments/payment.provider.js';
import { AccountsRepository } from '../../sample-app/wallet/accounts.repository.js';
import { ReconciliationService } from '../../sample-app/wallet/reconciliation.service.js';
import { WalletService } from '../../sample-app/wallet/wallet.service.js';
import { gate, until } from '../support/wait.mjs';
import { idempotencySuite } from './idempotency.suite.js';
import { payoutsSuite } from './payouts.suite.js';
import { safeguardsSuite } from './safeguards.suite.js';
import {
  app,
  database,
  locks,
  logger,
  newUser,
  redis,
  refusal,
  stallNext,
  stalls,
  userWith,
  waiters,
  wallet,
} from './stage.js';

const MAX = Number.MAX_SAFE_INTEGER;

describe('payments', () => {
  it('deposits, withdraws and transfers, and lists it all in the statement', async () => {
    const [a, b] = [await userWith(0), await userWith(0)];
    expect(await wallet.balance(a)).toBe(0);
    expect((await wallet.deposit(a, 500)).body).toEqual({ userId: a, balance: 500 });
    expect((await wallet.withdraw(a, 120)).body).toEqual({ userId: a, balance: 380 });
    expect((await wallet.transfer(a, b, 380)).body).toEqual({
      from: { userId: a, balance: 0 },
      to: { userId: b, balance: 380 },
    });
    const bookedAt = expect.stringMatching(/^\d{4}-.*Z$/);
    expect((await wallet.statement(a)).body).toEqual({
      userId: a,
      balance: 0,
      entries: [
        { kind: 'transfer', amount: -380, bookedAt },
        { kind: 'withdrawal', amount: -120, bookedAt },
        { kind: 'deposit', amount: 500, bookedAt },
      ],
    });
  });

  it('pays out no more than the balance to withdrawals that arrive together', async () => {
    const user = await userWith(300);
    const replies = await Promise.all(Array.from({ length: 8 }, () => wallet.withdraw(user, 100)));
    const outcomes = replies.map(({ body }) => String(body.code ?? body.balance));
    expect(outcomes.sort()).toEqual(['0', '100', '200', ...Array(5).fill('INSUFFICIENT_FUNDS')]);
    expect(await wallet.balance(user)).toBe(0);
  });

  it('refuses a balance that JavaScript could not hold exactly', async () => {
    const [full, other] = [await userWith(MAX), await userWith(5)];
    expect(await wallet.deposit(full, 1)).toMatchObject(refusal(422, 'BALANCE_LIMIT'));
    expect(await wallet.transfer(other, full, 2)).toMatchObject(refusal(422, 'BALANCE_LIMIT'));
    expect([await wallet.balance(full), await wallet.balance(other)]).toEqual([MAX, 5]);
  });

  it('answers 409 and books nothing while another service holds the user', async () => {
    const user = await userWith(100);
    const lock = await app.get(UserAssetLock).lock(user);
    expect(await wallet.withdraw(user, 100)).toMatchObject(refusal(409, 'LOCK_TIMEOUT'));
    await lock.release();
    expect(await wallet.balance(user)).toBe(100);
  });

  it('has no more calls open with the provider than PAYMENT_MAX_CALLS', async () => {
    const answer = gate();
    stalls.push(answer);
    const approve = jest.spyOn(app.get(PaymentProvider), 'approve').mockReturnValue(answer.promise);
    const deposits = Array.from({ length: 5 }, () => wallet.deposit(newUser(), 1));
    // A call counts as waiting until its grant arrives, so those that fit must be in first.
    await until(() => approve.mock.calls.length >= 3);
    await waiters('payment-provider', 2);
    expect(approve).toHaveBeenCalledTimes(3);
    answer.open();
    expect((await Promise.all(deposits)).map(({ status }) => status)).toEqual(Array(5).fill(201));
  });
});

describe('bad requests', () => {
  it.each([0, -1, 1.5, '5', null, undefined, true, [5], MAX + 1])(
    'refuses amount %j',
    async (bad) => {
      expect(await wallet.deposit(1, bad)).toMatchObject({
        status: 400,
        body: { message: [`amount must be a whole number from 1 to ${MAX}`] },
      });
    },
  );

  it.each(['0', '-1', '1.5', '0x2a', '1e3', 'abc', 'demo-1', `${MAX}0`])(
    'refuses user %s',
    async (bad) => {
      expect(await wallet.deposit(bad, 1)).toMatchObject({
        status: 400,
        body: { message: [`userId must be a whole number from 1 to ${MAX}`] },
      });
      expect((await wallet.statement(bad)).status).toBe(401);
    },
  );

  it.each(
    [
      { from: 1, amount: 1 },
      { from: '1', to: 2, amount: 1 },
      { from: 1, to: 1, amount: 1 },
      { from: 1, to: 2, amount: 1, currency: 'EUR' },
      [[]],
      undefined,
    ].map((body) => [body]),
  )('refuses the transfer %j', async (body) => {
    expect((await wallet.post('/transfers', body)).status).toBe(400);
  });

  it('refuses a list in place of the body', async () => {
    expect((await wallet.post('/wallets/1/deposit', [])).status).toBe(400);
    expect((await wallet.post('/wallets/1/deposit', [{ amount: 1 }])).status).toBe(400);
  });
});

describe('the safeguards', safeguardsSuite);
describe('idempotency keys', idempotencySuite);
describe('payouts', payoutsSuite);

describe('the statement', () => {
  it('is shared with other readers, and keeps a writer from between its queries', async () => {
    const user = await userWith(100);
    const secondQuery = stallNext(AccountsRepository, 'latestEntries');
    const slow = wallet.statement(user);
    await secondQuery.reached;
    expect((await wallet.statement(user)).status).toBe(200);

    const deposit = wallet.deposit(user, 5);
    await waiters(`asset:${user}`, 1);
    secondQuery.resume();
    expect((await slow).body).toMatchObject({ balance: 100, entries: [{ amount: 100 }] });
    expect((await deposit).body.balance).toBe(105);
  });

  it('joins its own read lock, and does not queue behind a writer that waits for it', async () => {
    const user = await userWith(100);
    const service = stallNext(WalletService, 'statement');
    const statement = wallet.statement(user);
    await service.reached;
    const deposit = wallet.deposit(user, 5);
    await waiters(`asset:${user}`, 1);
    service.resume();
    expect((await statement).body.balance).toBe(100);
    expect((await deposit).body.balance).toBe(105);
  });

  it('leaves the queue when its client hangs up', async () => {
    const user = await userWith(0);
    const lock = await locks.acquire(`asset:${user}`);
    const failed = gate();
    subscribe(LOCK_CHANNELS.failure, failed.open);
    const client = new AbortController();
    const headers = { 'x-user-id': String(user) };
    const reply = fetch(`${wallet.url}/me/statement`, { headers, signal: client.signal });
    await waiters(`asset:${user}`, 1);
    client.abort();
    await expect(reply).rejects.toThrow();
    expect(await failed.promise).toMatchObject({ key: `asset:${user}`, mode: 'read' });
    unsubscribe(LOCK_CHANNELS.failure, failed.open);
    await lock.release();
  });
});

it('reconciles once a tick, and names the accounts that are off', async () => {
  const user = await userWith(100);
  await database.query('UPDATE accounts SET balance = 99 WHERE user_id = $1', [user]);
  logger.error.mockClear();
  await app.get(SchedulerRegistry).getCronJob('reconciliation').fireOnTick();
  await until(() => logger.error.mock.calls.length > 0);
  await locks.drain();
  await app.get(ReconciliationService).reconcile();
  expect(logger.error.mock.calls.map(([message]) => message)).toEqual([
    `These users' balances differ from their entries: ${user}`,
  ]);
});

it('runs each migration once, and all of a release or none of it', async () => {
  const release1 = ['CREATE TABLE notes (n integer)', 'INSERT INTO notes VALUES (1)'];
  const release2 = [...release1, 'INSERT INTO notes VALUES (2)'];
  await migrate(database, 'notes', release1);
  await expect(migrate(database, 'notes', [...release2, 'NONSENSE'])).rejects.toThrow('syntax');
  expect((await database.query('SELECT n FROM notes')).rows).toEqual([{ n: 1 }]);
  await migrate(database, 'notes', release2);
  await migrate(database, 'notes', release1);
  expect((await database.query('SELECT n FROM notes')).rows).toEqual([{ n: 1 }, { n: 2 }]);
});

describe('the demo', () => {
  const burst = (body) => wallet.post('/demo/bursts', body);

  it('loses deposits without the lock and none with it, and touches no wallet', async () => {
    const before = await database.query('SELECT * FROM accounts ORDER BY user_id');
    const unlocked = (await burst({ deposits: 5, locked: false })).body;
    expect(unlocked.expected).toBe(5000);
    expect(unlocked.actual).toBeLessThan(5000);

    const locked = (await burst({ deposits: 5, locked: true })).body;
    expect(locked).toMatchObject({ expected: 5000, actual: 5000 });
    expect(await database.query('SELECT * FROM accounts ORDER BY user_id')).toEqual(before);
    expect((await database.query('SELECT * FROM demo_accounts')).rows).toEqual([]);
    expect(hasSubscribers(LOCK_CHANNELS.wait)).toBe(false);
  });

  it.each([
    { deposits: 101, locked: true },
    { deposits: 5, locked: false, accountId: 1 },
  ])('refuses %j', async (body) => {
    expect((await burst(body)).status).toBe(400);
  });
});

it('is unhealthy and books nothing while Redis is down, and recovers with it', async () => {
  const user = await userWith(100);
  expect(await wallet.get('/health')).toMatchObject({
    status: 200,
    body: { info: { lock: { status: 'up' }, database: { status: 'up' } } },
  });

  await redis.kill();
  const [health, withdrawal] = await Promise.all([wallet.get('/health'), wallet.withdraw(user, 1)]);
  expect(health).toMatchObject({ status: 503, body: { error: { lock: { status: 'down' } } } });
  expect(withdrawal).toMatchObject(refusal(503, 'LOCK_UNAVAILABLE'));
  expect(JSON.stringify([health, withdrawal])).not.toContain('127.0.0.1');

  await redis.restart();
  await until(async () => (await wallet.get('/health')).status === 200);
  expect((await wallet.withdraw(user, 1)).body.balance).toBe(99);
});
