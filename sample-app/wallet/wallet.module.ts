import { Module } from '@nestjs/common';
import { DatabaseModule } from '../database/database.module.js';
import { PaymentsModule } from '../payments/payments.module.js';
import { AccountsRepository } from './accounts.repository.js';
import { EarlierReplies } from './earlier-replies.js';
import { ReconciliationService } from './reconciliation.service.js';
import { WalletController } from './wallet.controller.js';
import { WalletService } from './wallet.service.js';

@Module({
  imports: [DatabaseModule, PaymentsModule],
  controllers: [WalletController],
  providers: [WalletService, AccountsRepository, EarlierReplies, ReconciliationService],
  exports: [AccountsRepository, EarlierReplies],
})
export class WalletModule {}
