import { setTimeout } from 'node:timers/promises';
import { Inject, Injectable, Logger } from '@nestjs/common';
import { LockService } from 'nestjs-distributed-lock';
import { LockLostError, type LockMethods } from 'nestjs-distributed-lock/core';
import { Database } from '../database/database.js';
import { PaymentsService } from '../payments/payments.service.js';
import { AccountsRepository } from '../wallet/accounts.repository.js';
import { type Payout, type PayoutJob, PayoutsRepository } from './payouts.repository.js';

const POLL_MS = 100;
const MAX_JOBS = 10;

/** Sends the payouts that requests have booked. Any number of workers may run, in any process. */
@Injectable()
export class PayoutWorker {
  private readonly logger = new Logger(PayoutWorker.name);

  constructor(
    @Inject(LockService) private readonly locks: LockMethods,
    private readonly database: Database,
    private readonly accounts: AccountsRepository,
    private readonly payouts: PayoutsRepository,
    private readonly payments: PaymentsService,
  ) {}

  /** Takes jobs until `stop` aborts, and resolves when the last of them has ended. */
  async run(stop: AbortSignal): Promise<void> {
    const running = new Set<Promise<unknown>>();
    const report = (error: unknown): void => this.logger.warn(`Will try again. ${String(error)}`);
    while (!stop.aborted) {
      const jobs = await this.payouts.takeDue(MAX_JOBS - running.size).catch(report);
      for (const job of jobs ?? []) {
        const done: Promise<unknown> = this.finish(job)
          .catch(report)
          .then(() => running.delete(done));
        running.add(done);
      }
      await setTimeout(POLL_MS);
    }
    await Promise.all(running);
  }

  /** Safe to call for one job any number of times, also at once. */
  async finish({ payout, ticket }: PayoutJob): Promise<void> {
    const send = (): Promise<void> => this.send(payout);
    try {
      if (ticket) return await this.locks.resume(ticket, send);
    } catch (error) {
      if (!(error instanceof LockLostError)) throw error;
    }
    // The ticket has expired, or an earlier try used it up. The payout may still be owed.
    await this.locks.withLock(this.locks.userAssetKey(payout.userId), send);
  }

  private async send({ id, userId, amount }: Payout): Promise<void> {
    if ((await this.payouts.find(id))?.status !== 'pending') return;
    // After a crash between these two steps, the next try asks again under the same reference.
    const status = await this.payments.payOut(id, amount);
    await this.database.transaction(async (tx) => {
      const isFirst = await this.payouts.settle(tx, id, status);
      if (isFirst && status === 'declined') await this.accounts.book(tx, 'refund', userId, amount);
    });
  }
}
