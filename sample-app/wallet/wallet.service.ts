import { BadRequestException, Injectable } from '@nestjs/common';
import { LockService, userAssetKey, WithUserAssetLock } from 'nestjs-distributed-lock';
import { PaymentsService } from '../payments/payments.service.js';
import { AccountsRepository } from './accounts.repository.js';
import type { TransferDto } from './wallet.dto.js';
import { BalanceLimitException, InsufficientFundsException } from './wallet.exceptions.js';
import type { Booking, EntryKind, Statement, Transfer, Wallet } from './wallet.types.js';

/** Every change reads a balance, waits for the payment provider, and writes the new balance. */
@Injectable()
export class WalletService {
  constructor(
    private readonly locks: LockService,
    private readonly accounts: AccountsRepository,
    private readonly payments: PaymentsService,
  ) {}

  @WithUserAssetLock('userId')
  async deposit(userId: number, amount: number): Promise<Wallet> {
    const credit = await this.prepare(userId, amount);
    await this.settle('deposit', amount, [credit]);
    return credit.wallet;
  }

  @WithUserAssetLock('userId')
  async withdraw(userId: number, amount: number): Promise<Wallet> {
    const debit = await this.prepare(userId, -amount);
    await this.settle('withdrawal', amount, [debit]);
    return debit.wallet;
  }

  /** Takes both locks in one call, so the opposite transfer can't deadlock with it. */
  @WithUserAssetLock(['dto.from', 'dto.to'])
  async transfer(dto: TransferDto): Promise<Transfer> {
    if (dto.from === dto.to) throw new BadRequestException('from and to must differ');
    const debit = await this.prepare(dto.from, -dto.amount);
    const credit = await this.prepare(dto.to, dto.amount);
    await this.settle('transfer', dto.amount, [debit, credit]);
    return { from: debit.wallet, to: credit.wallet };
  }

  /** One query needs no lock. */
  async wallet(userId: number): Promise<Wallet> {
    return { userId, balance: await this.accounts.balance(userId) };
  }

  /** Two queries do: the read lock keeps writers from coming between them. */
  @WithUserAssetLock('userId', { mode: 'read' })
  async statement(userId: number): Promise<Statement> {
    const wallet = await this.wallet(userId);
    return { ...wallet, entries: await this.accounts.latestEntries(userId) };
  }

  private async prepare(userId: number, amount: number): Promise<Booking> {
    const { token } = this.locks.current(userAssetKey(userId));
    const balance = (await this.accounts.claim(userId, token)) + amount;
    if (balance < 0) throw new InsufficientFundsException();
    if (!Number.isSafeInteger(balance)) throw new BalanceLimitException();
    return { wallet: { userId, balance }, amount, token };
  }

  private async settle(kind: EntryKind, amount: number, bookings: Booking[]): Promise<void> {
    const lock = this.locks.current();
    await this.payments.approve(amount, lock.signal);
    // Stops here if the lock is known to be lost. The token covers a loss that is not yet known.
    lock.assertHeld();
    await this.accounts.book(kind, bookings);
  }
}
