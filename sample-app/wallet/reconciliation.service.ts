import { Injectable, Logger } from '@nestjs/common';
import { Cron, CronExpression } from '@nestjs/schedule';
import { RunOnce } from 'nestjs-distributed-lock';
import { AccountsRepository } from './accounts.repository.js';

@Injectable()
export class ReconciliationService {
  private readonly logger = new Logger(ReconciliationService.name);

  constructor(private readonly accounts: AccountsRepository) {}

  /** Every instance fires each minute. One of them runs. */
  @Cron(CronExpression.EVERY_MINUTE, { name: 'reconciliation' })
  @RunOnce('reconciliation', { windowMs: 30_000 })
  async reconcile(): Promise<void> {
    const users = await this.accounts.unbalanced();
    if (users.length === 0) this.logger.log('Every balance matches its entries.');
    else this.logger.error(`These users' balances differ from their entries: ${users.join(', ')}`);
  }
}
