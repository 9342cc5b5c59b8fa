import { fork } from 'node:child_process';
import { once } from 'node:events';
import { afterAll, beforeAll, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { Queue, Worker } from 'bullmq';
import { LockTimeoutError } from 'nestjs-distributed-lock/core';
import { DataSource } from 'typeorm';
import { postgresPrograms, startPostgres } from '../support/postgres.mjs';
import { reapOnExit } from '../support/reaper.mjs';
import { gate, until } from '../support/wait.mjs';
import { printed, recipe, run, weaken } from './printed.mjs';
import { closing, newLocks, redis } from './stage.js';

const PAYOUT = 'A payout that a worker finishes';

postgresPrograms();
let postgres, url, database, locks, queue;

beforeAll(async () => void (postgres = await startPostgres()));
afterAll(() => postgres?.stop());
beforeEach(async () => {
  ({ url } = await postgres.createDatabase());
  database = await new DataSource({ type: 'postgres', url }).initialize();
  closing({ close: () => database.destroy() });
  await database.query('CREATE TABLE accounts (id integer PRIMARY KEY, cents integer)');
  await database.query('INSERT INTO accounts VALUES (0, 0), (1, 100), (2, 100)');
  await database.query(printed('recipes.md', PAYOUT, 'sql'));
  locks = newLocks({ database });
  queue = closing(new Queue('jobs', { connection: redis.redis }));
});

const balances = async () =>
  (await database.sql`SELECT cents FROM accounts ORDER BY id`).map(({ cents }) => cents);
const count = (state) => queue.getJobCountByTypes(state);
const finished = (jobs) =>
  until(async () => (await queue.getJobCountByTypes('completed', 'failed')) === jobs);

/** Reads and then writes, so it is right only under the user's lock. */
async function add(tx, userId, amount) {
  const [{ cents }] = await tx.sql`SELECT cents FROM accounts WHERE id = ${userId}`;
  await tx.sql`UPDATE accounts SET cents = ${cents + amount} WHERE id = ${userId}`;
}

it('a house account gets every fee, while its users do not wait for each other', async () => {
  const bothInside = gate();
  const inside = new Set();
  async function debit(tx, userId, amount) {
    if (inside.add(userId).size === 2) bothInside.open();
    await bothInside.promise;
    await add(tx, userId, -amount);
  }
  const { chargeFee } = await run(recipe('A fee or house account'), { locks, database, debit });
  await Promise.all([1, 2, 1, 2, 1, 2].map((userId) => chargeFee(userId, 5)));
  expect(await balances()).toEqual([30, 85, 85]);
});

describe('a BullMQ processor', () => {
  const CODE = recipe('A BullMQ processor');
  const payment = { id: 'a', userId: 1, amount: 10 };
  const deposit = ({ userId, amount }) => database.transaction((tx) => add(tx, userId, amount));

  async function startWorker(book, code = CODE) {
    const { processPayment } = await run(code, { locks, book });
    closing(new Worker('jobs', processPayment, { connection: redis.redis, concurrency: 5 }));
  }

  it('puts a busy user’s jobs back without spending an attempt, and serves other users', async () => {
    const busy = await newLocks().acquire('asset:1');
    await startWorker(deposit);
    const payments = [1, 1, 1, 1, 1, 1, 1, 1, 2].map((userId, id) => ({ ...payment, id, userId }));
    await queue.addBulk(payments.map((data) => ({ name: 'pay', data })));
    await until(async () => (await balances())[2] === 110);
    await busy.release();

    await finished(9);
    expect(await balances()).toEqual([0, 180, 110]);
    const jobs = await queue.getCompleted();
    expect(jobs.map((job) => job.attemptsMade)).toEqual(Array(9).fill(1));
    expect(jobs.some((job) => job.attemptsStarted > 1)).toBe(true);
  });

  it('fails a job whose own work times out on another lock', async () => {
    const busy = new LockTimeoutError('The provider is busy.', { key: 'provider' });
    const book = jest.fn().mockRejectedValue(busy);
    await startWorker(book);
    await queue.add('pay', payment);
    await finished(1);
    expect([await count('failed'), book.mock.calls.length]).toEqual([1, 1]);
  });

  it.each([
    ['once', CODE, 110],
    ['twice without idempotencyKey', weaken(CODE, 'idempotencyKey: job.data.id'), 120],
  ])('books a job that is delivered twice %s', async (_, code, expected) => {
    await startWorker(deposit, code);
    await queue.addBulk([1, 2].map(() => ({ name: 'pay', data: payment })));
    await finished(2);
    expect([await count('completed'), (await balances())[1]]).toEqual([2, expected]);
  });

  it('completes a job whose lock is lost after the commit', async () => {
    await startWorker((data) => deposit(data).then(() => locks.forceUnlock('asset:1')));
    await queue.add('pay', payment);
    await finished(1);
    expect([await count('completed'), (await balances())[1]]).toEqual([1, 110]);
  });
});

describe('a payout that a worker finishes', () => {
  const payout = { id: 'p1', userId: 1, amount: 60 };
  const load = (declared?) =>
    run(recipe(PAYOUT), { locks, database, queue, console: { warn() {} }, ...declared });
  const statuses = async () =>
    (await database.sql`SELECT status FROM payouts`).map(({ status }) => status);

  it('is locked from the request until a worker in another process has paid', async () => {
    await (await load()).requestPayout(payout);
    const order = [];
    const rival = newLocks().withLock('asset:1', () => order.push('rival'), { waitMs: 20_000 });

    const settings = JSON.stringify({ connection: redis.redis, url });
    const worker = fork('test/recipes/payout-worker.mjs', [settings]);
    reapOnExit(worker);
    closing({ close: () => worker.kill() && once(worker, 'exit') });
    const [paying] = await once(worker, 'message');
    expect(paying.payout).toEqual(payout);
    order.push('worker');
    worker.send('paid');

    await rival;
    expect([order, await statuses()]).toEqual([['worker', 'rival'], ['paid']]);
    await until(() => count('completed'));
  });

  it('keeps its money when the ticket expires, and is paid under a new lock', async () => {
    const pay = jest.fn(() => locks.current('asset:1').assertHeld());
    const { requestPayout, processPayout } = await load({ pay });
    await requestPayout(payout);
    await redis.client.pexpire('lock:asset:1', 0);
    await expect(requestPayout({ ...payout, id: 'p2' })).rejects.toThrow('Insufficient funds');
    await processPayout((await queue.getWaiting())[0]);
    expect(pay.mock.calls).toEqual([[payout]]);
    expect([await balances(), await statuses()]).toEqual([[0, 40, 100], ['paid']]);
  });

  it('is tried again after an attempt has used the ticket up, but not once it is paid', async () => {
    const pay = jest.fn().mockRejectedValueOnce(new Error('No answer'));
    const { requestPayout, processPayout } = await load({ pay });
    await requestPayout(payout);
    const [job] = await queue.getWaiting();
    await expect(processPayout(job)).rejects.toThrow('No answer');
    await processPayout(job);
    await processPayout(job);
    expect(pay).toHaveBeenCalledTimes(2);
  });

  it('frees the user when the job can’t be queued, and can be paid without a ticket', async () => {
    const { requestPayout, processPayout } = await load({
      queue: { add: () => Promise.reject(new Error('No queue')) },
      pay() {},
    });
    await requestPayout(payout);
    expect([await locks.isLocked('asset:1'), await statuses()]).toEqual([false, ['pending']]);
    await processPayout({ data: { payout } });
    expect([await balances(), await statuses()]).toEqual([[0, 40, 100], ['paid']]);
  });
});
