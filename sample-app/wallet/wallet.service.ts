import { BadRequestException, Injectable } from '@nestjs/common';
import { WithUserAssetLock } from 'nestjs-distributed-lock';
import { Database } from '../database/database.js';
import { PaymentsService } from '../payments/payments.service.js';
import { AccountsRepository } from './accounts.repository.js';
import type { TransferDto } from './wallet.dto.js';
import { InsufficientFundsException } from './wallet.exceptions.js';
import type { Statement, Transfer, Wallet } from './wallet.types.js';

/**
 * Every payment takes the lock, waits for the payment provider, and books in one transaction. A
 * repeat with the same `_requestId`, which only the decorator reads, gets the first result.
 */
@Injectable()
export class WalletService {
  constructor(
    private readonly database: Database,
    private readonly accounts: AccountsRepository,
    private readonly payments: PaymentsService,
  ) {}

  @WithUserAssetLock('userId', { idempotencyKey: '_requestId' })
  async deposit(userId: number, amount: number, _requestId?: string): Promise<Wallet> {
    await this.approve(userId, amount);
    return this.database.transaction((tx) => this.accounts.book(tx, 'deposit', userId, amount));
  }

  @WithUserAssetLock('userId', { idempotencyKey: '_requestId' })
  async withdraw(userId: number, amount: number, _requestId?: string): Promise<Wallet> {
    await this.approve(userId, -amount);
    return this.database.transaction((tx) => this.accounts.book(tx, 'withdrawal', userId, -amount));
  }

  /** Takes both locks in one call, so the opposite transfer can't deadlock with it. */
  @WithUserAssetLock(['dto.from', 'dto.to'], { idempotencyKey: '_requestId' })
  async transfer(dto: TransferDto, _requestId?: string): Promise<Transfer> {
    if (dto.from === dto.to) throw new BadRequestException('from and to must differ');
    await this.approve(dto.from, -dto.amount);
    return this.database.transaction(async (tx) => {
      const from = await this.accounts.book(tx, 'transfer', dto.from, -dto.amount);
      const to = await this.accounts.book(tx, 'transfer', dto.to, dto.amount);
      return { from, to };
    });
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

  /** The lock keeps the money there while the provider answers, with no transaction open. */
  private async approve(userId: number, change: number): Promise<void> {
    if (change < 0 && (await this.accounts.balance(userId)) < -change) {
      throw new InsufficientFundsException();
    }
    await this.payments.approve(Math.abs(change));
  }
}
