import { randomUUID } from 'node:crypto';
import { beforeEach, expect, it, jest } from '@jest/globals';
import { PaymentProvider } from '../../sample-app/payments/payment.provider.js';
import { PayoutWorker } from '../../sample-app/payouts/payout.worker.js';
import { PayoutsRepository } from '../../sample-app/payouts/payouts.repository.js';
import { until } from '../support/wait.mjs';
import {
  app,
  database,
  locks,
  redis,
  refusal,
  stallNextBooking,
  userWith,
  wallet,
} from './stage.js';

const DECLINED = 2_000_000;

const finish = (job) => app.get(PayoutWorker).finish(job);
const kinds = async (user) => (await wallet.statement(user)).body.entries.map(({ kind }) => kind);

/** Takes the payout's job, as if the time for its next try had come. */
async function jobOf({ id }) {
  await database.query('UPDATE payouts SET due_at = now() WHERE id = $1', [id]);
  return (await app.get(PayoutsRepository).takeDue(10)).find(({ payout }) => payout.id === id);
}

async function requested(balance, amount) {
  const user = await userWith(balance);
  const { body: payout } = await wallet.payOut(user, amount);
  return { user, payout, job: await jobOf(payout) };
}

export function payoutsSuite() {
  let payOut;
  const references = () => payOut.mock.calls.map(([reference]) => reference);
  beforeEach(() => {
    payOut = jest.spyOn(app.get(PaymentProvider), 'payOut');
  });

  it('keep the user locked from the request until the worker has paid', async () => {
    const user = await userWith(100);
    const { status, body: payout } = await wallet.payOut(user, 60);
    expect([status, payout]).toEqual([
      202,
      { id: expect.any(String), userId: user, amount: 60, status: 'pending' },
    ]);
    expect(await wallet.balance(user)).toBe(40);
    expect(await locks.tryAcquire(`asset:${user}`)).toBeNull();

    const deposit = wallet.deposit(user, 1);
    payOut.mockImplementationOnce(async () => {
      expect(await wallet.balance(user)).toBe(40);
      return 'paid';
    });
    await finish(await jobOf(payout));
    expect((await wallet.get(`/payouts/${payout.id}`)).body).toEqual({ ...payout, status: 'paid' });
    expect((await deposit).body.balance).toBe(41);
  });

  it('refuse an overdraft, and leave no job and no lock', async () => {
    const user = await userWith(100);
    expect(await wallet.payOut(user, 101)).toMatchObject(refusal(422, 'INSUFFICIENT_FUNDS'));
    expect((await database.query('SELECT FROM payouts WHERE user_id = $1', [user])).rows).toEqual(
      [],
    );
    expect(await locks.isLocked(`asset:${user}`)).toBe(false);
  });

  it('answer a repeated request while the user is still locked', async () => {
    const [user, key] = [await userWith(100), randomUUID()];
    const replies = await Promise.all([1, 2, 3].map(() => wallet.payOut(user, 30, key)));
    expect(replies).toEqual(Array(3).fill({ status: 202, body: replies[0].body }));
    expect(await wallet.balance(user)).toBe(70);
    await finish(await jobOf(replies[0].body));
  });

  it('ask the provider once for a job that is delivered three times', async () => {
    const { user, payout, job } = await requested(DECLINED, DECLINED);
    await Promise.all([finish(job), finish(job)]);
    await finish(job);
    expect(references()).toEqual([payout.id]);
    expect(await wallet.payoutStatus(payout.id)).toBe('declined');
    expect(await kinds(user)).toEqual(['refund', 'payout', 'deposit']);
    expect(await wallet.balance(user)).toBe(DECLINED);
    expect(await jobOf(payout)).toBeUndefined();
  });

  it('keep the money reserved after the ticket has expired, and pay', async () => {
    const { user, payout, job } = await requested(100, 60);
    await redis.client.pexpire(`lock:asset:${user}`, 1);
    expect(await wallet.withdraw(user, 41)).toMatchObject(refusal(422, 'INSUFFICIENT_FUNDS'));
    expect((await wallet.withdraw(user, 40)).body.balance).toBe(0);
    await finish(job);
    expect(await wallet.payoutStatus(payout.id)).toBe('paid');
  });

  it('pay when the request lost its lock before it could hand over', async () => {
    const user = await userWith(100);
    const write = stallNextBooking();
    const reply = wallet.payOut(user, 60);
    await write.reached;
    await locks.forceUnlock(`asset:${user}`);
    write.resume();
    const { status, body: payout } = await reply;
    const job = await jobOf(payout);
    expect([status, job.ticket]).toEqual([202, null]);
    await finish(job);
    expect(await wallet.payoutStatus(payout.id)).toBe('paid');
  });

  it('refund once when a worker that lost its lock goes on just before its successor', async () => {
    const { user, payout, job } = await requested(DECLINED, DECLINED);
    const firstWrite = stallNextBooking();
    const first = finish(job);
    await firstWrite.reached;
    await locks.forceUnlock(`asset:${user}`);
    payOut.mockImplementationOnce(async () => {
      firstWrite.resume();
      await expect(first).rejects.toMatchObject({ code: 'LOCK_STALE' });
      return 'declined';
    });
    await finish(job);
    expect(references()).toEqual([payout.id, payout.id]);
    expect(await wallet.balance(user)).toBe(DECLINED);
  });

  it('outlive a failed poll and a failed call to the provider, and refund nothing', async () => {
    const user = await userWith(100);
    const { body: payout } = await wallet.payOut(user, 60);
    jest
      .spyOn(app.get(PayoutsRepository), 'takeDue')
      .mockRejectedValueOnce(new Error('No database'));
    payOut.mockRejectedValueOnce(new Error('No answer'));
    const stop = new AbortController();
    const running = app.get(PayoutWorker).run(stop.signal);
    try {
      await until(() => references().length > 0);
      await database.query('UPDATE payouts SET due_at = now() WHERE id = $1', [payout.id]);
      await until(async () => (await wallet.payoutStatus(payout.id)) === 'paid');
    } finally {
      stop.abort();
      await running;
    }
    expect(references()).toEqual([payout.id, payout.id]);
    expect(await wallet.balance(user)).toBe(40);
  });

  it('answer 404 for an unknown id, and 400 for a bad one', async () => {
    expect((await wallet.get(`/payouts/${randomUUID()}`)).status).toBe(404);
    expect((await wallet.get('/payouts/1')).status).toBe(400);
  });
}
