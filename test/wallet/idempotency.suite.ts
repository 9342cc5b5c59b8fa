import { randomUUID } from 'node:crypto';
import { expect, it, jest } from '@jest/globals';
import { PaymentProvider } from '../../sample-app/payments/payment.provider.js';
import { IdempotencyService } from '../../sample-app/wallet/idempotency.service.js';
import { app, locks, refusal, stallNext, stallNextBooking, userWith, wallet } from './stage.js';

export function idempotencySuite() {
  it.each([
    ['deposit', 201, 130, (user, _other, key) => wallet.deposit(user, 30, key)],
    ['withdrawal', 201, 0, (user, _other, key) => wallet.withdraw(user, 100, key)],
    ['transfer', 201, 70, (user, other, key) => wallet.transfer(user, other, 30, key)],
  ])('book a %s once, and give every repeat its reply', async (_kind, status, balance, send) => {
    const [user, other, key] = [await userWith(100), await userWith(0), randomUUID()];
    const approve = jest.spyOn(app.get(PaymentProvider), 'approve');
    const together = await Promise.all([1, 2, 3, 4].map(() => send(user, other, key)));
    expect(together[0].status).toBe(status);
    expect([...together, await send(user, other, key)]).toEqual(Array(5).fill(together[0]));
    expect(await wallet.balance(user)).toBe(balance);
    expect(approve).toHaveBeenCalledTimes(1);
  });

  it('repeat a refusal, even when the money has come since', async () => {
    const [user, key] = [await userWith(10), randomUUID()];
    const first = await wallet.withdraw(user, 50, key);
    expect(first).toMatchObject(refusal(422, 'INSUFFICIENT_FUNDS'));
    await wallet.deposit(user, 100);
    expect(await wallet.withdraw(user, 50, key)).toEqual(first);
    expect(await wallet.balance(user)).toBe(110);
  });

  it('refuse the same key with another amount, user or route, also at the same time', async () => {
    const [a, b, key] = [await userWith(100), await userWith(100), randomUUID()];
    const replies = await Promise.all([
      wallet.deposit(a, 5, key),
      wallet.deposit(a, 6, key),
      wallet.deposit(b, 5, key),
      wallet.withdraw(a, 5, key),
    ]);
    const outcomes = replies.map(({ status, body }) => `${status} ${body.code ?? 'booked'}`);
    expect(outcomes.sort()).toEqual(['201 booked', ...Array(3).fill('422 KEY_REUSED')]);
  });

  it('keep no booking whose reply was not saved, and let a repeat try again', async () => {
    const [user, key] = [await userWith(100), randomUUID()];
    jest.spyOn(app.get(IdempotencyService), 'save').mockRejectedValueOnce(new Error('Disk full'));
    expect((await wallet.deposit(user, 5, key)).status).toBe(500);
    expect((await wallet.deposit(user, 5, key)).body.balance).toBe(105);
  });

  it('book once even if the first request goes on after a repeat took its locks', async () => {
    const [user, key] = [await userWith(100), randomUUID()];
    const firstWrite = stallNextBooking();
    const first = wallet.deposit(user, 5, key);
    await firstWrite.reached;
    await Promise.all([locks.forceUnlock(`request:${key}`), locks.forceUnlock(`asset:${user}`)]);
    const approval = stallNext(PaymentProvider, 'approve');
    const repeat = wallet.deposit(user, 5, key);
    await approval.reached;

    firstWrite.resume();
    expect(await first).toMatchObject(refusal(409, 'LOCK_STALE'));
    approval.resume();
    expect(await repeat).toEqual({ status: 201, body: { userId: user, balance: 105 } });
    expect(await wallet.deposit(user, 5, key)).toEqual(await repeat);
    expect(await wallet.balance(user)).toBe(105);
  });

  it('refuse a first request that goes on after its repeat has booked', async () => {
    const [user, key] = [await userWith(100), randomUUID()];
    const firstWrite = stallNextBooking();
    const first = wallet.deposit(user, 5, key);
    await firstWrite.reached;
    await Promise.all([locks.forceUnlock(`request:${key}`), locks.forceUnlock(`asset:${user}`)]);
    expect((await wallet.deposit(user, 5, key)).status).toBe(201);
    firstWrite.resume();
    expect(await first).toMatchObject(refusal(409, 'LOCK_STALE'));
    expect(await wallet.balance(user)).toBe(105);
  });

  it('treat a key as text', async () => {
    const user = await userWith(0);
    const keys = ['7', '007', `'); DROP TABLE replies; --`, '}{:%', '%'.repeat(255)];
    for (const key of [...keys, ...keys])
      expect((await wallet.deposit(user, 1, key)).status).toBe(201);
    expect(await wallet.balance(user)).toBe(keys.length);
  });

  it.each([
    ['blank', ''],
    ['too long', 'k'.repeat(256)],
    ['not ASCII', 'clé'],
  ])('refuse a key that is %s', async (_fault, key) => {
    expect(await wallet.deposit(1, 1, key)).toMatchObject({
      status: 400,
      body: { message: 'Idempotency-Key must be 1 to 255 ASCII characters' },
    });
  });
}
