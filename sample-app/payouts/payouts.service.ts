import { Injectable, Logger } from '@nestjs/common';
import { LockService, WithLock, WithUserAssetLock } from 'nestjs-distributed-lock';
import { Database } from '../database/database.js';
import { AccountsRepository } from '../wallet/accounts.repository.js';
import { type Payout, PayoutsRepository } from './payouts.repository.js';

/** A payout's first half. `PayoutWorker` has the second. */
@Injectable()
export class PayoutsService {
  private readonly logger = new Logger(PayoutsService.name);

  constructor(
    private readonly locks: LockService,
    private readonly database: Database,
    private readonly accounts: AccountsRepository,
    private readonly payouts: PayoutsRepository,
  ) {}

  /**
   * The debit reserves the money, so nobody can spend it even if the ticket expires. The hand-over
   * only keeps the user's other payments behind this one until a worker has sent it.
   *
   * The idempotency key has a lock of its own. On the user's, a repeat would wait for the worker.
   */
  @WithLock('payout-request:#{userId}', { idempotencyKey: '_requestId' })
  @WithUserAssetLock('userId')
  async request(userId: number, amount: number, _requestId?: string): Promise<Payout> {
    const payout = await this.database.transaction(async (tx) => {
      await this.accounts.book(tx, 'payout', userId, -amount);
      return this.payouts.add(tx, userId, amount);
    });
    try {
      const ticket = await this.locks.current(this.locks.userAssetKey(userId)).handOver();
      // The lock is the ticket's now, so this write is no part of the locked work.
      await this.locks.detached(() => this.payouts.attachTicket(payout.id, ticket));
    } catch (error) {
      // The payout is booked, so the request has succeeded. The worker will take the lock anew.
      this.logger.warn(`Payout ${payout.id} has no ticket. ${String(error)}`);
    }
    return payout;
  }
}
