import { Module } from '@nestjs/common';
import { DatabaseModule } from '../database/database.module.js';
import { BurstService } from './burst.service.js';
import { DemoAccountsService } from './demo-accounts.service.js';
import { DemoController } from './demo.controller.js';

/** The page at `/`. The wallet does not depend on it: delete this folder in a copy. */
@Module({
  imports: [DatabaseModule],
  controllers: [DemoController],
  providers: [BurstService, DemoAccountsService],
})
export class DemoModule {}
