import { randomUUID } from 'node:crypto';
import { expect, it, jest } from '@jest/globals';
import { PaymentProvider } from '../../sample-app/payments/payment.provider.js';
import { AccountsRepository } from '../../sample-app/wallet/accounts.repository.js';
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

  it('let a refused request be tried again, and book it once', async () => {
    const [user, key] = [await userWith(10), randomUUID()];
    expect(await wallet.withdraw(user, 50, key)).toMatchObject(refusal(422, 'INSUFFICIENT_FUNDS'));
    await wallet.deposit(user, 100);
    expect((await wallet.withdraw(user, 50, key)).body.balance).toBe(60);
    expect((await wallet.withdraw(user, 50, key)).body.balance).toBe(60);
  });

  it('refuse the same key with another amount or payee', async () => {
    const [a, b, c, key] = [
      await userWith(100),
      await userWith(0),
      await userWith(0),
      randomUUID(),
    ];
    await wallet.transfer(a, b, 5, key);
    expect(await wallet.transfer(a, b, 6, key)).toMatchObject(refusal(409, 'LOCK_REPEATED'));
    expect(await wallet.transfer(a, c, 5, key)).toMatchObject(refusal(409, 'LOCK_REPEATED'));
    expect(await wallet.balance(a)).toBe(95);
  });

  it('belong to one payer and one route', async () => {
    const [a, b, key] = [await userWith(100), await userWith(200), randomUUID()];
    expect((await wallet.deposit(a, 5, key)).body).toEqual({ userId: a, balance: 105 });
    expect((await wallet.deposit(b, 5, key)).body).toEqual({ userId: b, balance: 205 });
    expect((await wallet.withdraw(a, 5, key)).body).toEqual({ userId: a, balance: 100 });
    expect((await wallet.transfer(a, b, 5, key)).body.from.balance).toBe(95);
    expect((await wallet.transfer(b, a, 5, key)).body.to.balance).toBe(100);
  });

  it('let a repeat try again after a booking was rolled back', async () => {
    const [user, key] = [await userWith(100), randomUUID()];
    const accounts = app.get(AccountsRepository);
    jest.spyOn(accounts, 'book').mockImplementationOnce(async (...args) => {
      await accounts.book(...args);
      throw new Error('Disk full');
    });
    expect((await wallet.deposit(user, 5, key)).status).toBe(500);
    expect((await wallet.deposit(user, 5, key)).body.balance).toBe(105);
  });

  it('book once even if the first request goes on after a repeat took its lock', async () => {
    const [user, key] = [await userWith(100), randomUUID()];
    const firstWrite = stallNextBooking();
    const first = wallet.deposit(user, 5, key);
    await firstWrite.reached;
    await locks.forceUnlock(`asset:${user}`);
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
    await locks.forceUnlock(`asset:${user}`);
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
