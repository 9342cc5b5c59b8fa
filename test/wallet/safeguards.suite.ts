import { expect, it, jest } from '@jest/globals';
import { PaymentProvider } from '../../sample-app/payments/payment.provider.js';
import { WalletService } from '../../sample-app/wallet/wallet.service.js';
import { gate } from '../support/wait.mjs';
import { app, locks, refusal, stallNextBooking, userWith, waiters, wallet } from './stage.js';

const deposit = (userId, amount) => app.get(WalletService).deposit(userId, amount);

export function safeguardsSuite() {
  it('refuse a holder that lost its lock unawares, once the next one has booked', async () => {
    const user = await userWith(100);
    const write = stallNextBooking();
    const stale = wallet.withdraw(user, 10);
    await write.reached;
    await locks.forceUnlock(`asset:${user}`);
    expect((await wallet.withdraw(user, 70)).status).toBe(201);
    write.resume();
    expect(await stale).toMatchObject(refusal(409, 'LOCK_STALE'));
    expect(await wallet.balance(user)).toBe(30);
  });

  it('book neither half of a transfer when one half is stale', async () => {
    const [from, to] = [await userWith(100), await userWith(0)];
    const write = stallNextBooking();
    const stale = wallet.transfer(from, to, 60);
    await write.reached;
    await locks.forceUnlock(`asset:${to}`);
    await wallet.deposit(to, 1);
    write.resume();
    expect(await stale).toMatchObject(refusal(409, 'LOCK_STALE'));
    expect((await wallet.statement(from)).body).toMatchObject({
      balance: 100,
      entries: [{ kind: 'deposit' }],
    });
    expect(await wallet.balance(to)).toBe(1);
  });

  it('report success if the write went through after a loss, so that nobody pays twice', async () => {
    const user = await userWith(100);
    const write = stallNextBooking();
    const reply = wallet.deposit(user, 5);
    await write.reached;
    await locks.forceUnlock(`asset:${user}`);
    write.resume();
    expect(await reply).toEqual({ status: 201, body: { userId: user, balance: 105 } });
  });

  it('queue a payment that starts in the async context of another', async () => {
    const user = await userWith(100);
    const cashback = gate();
    jest.spyOn(app.get(PaymentProvider), 'approve').mockImplementationOnce(async () => {
      cashback.open(deposit(user, 5));
      await waiters(`asset:${user}`, 1);
    });
    expect((await wallet.withdraw(user, 10)).body.balance).toBe(90);
    expect((await cashback.promise).balance).toBe(95);
  });
}
