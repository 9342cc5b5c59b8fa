import {
  Body,
  Controller,
  Get,
  HttpCode,
  HttpStatus,
  NotFoundException,
  Param,
  ParseUUIDPipe,
  Post,
} from '@nestjs/common';
import { EarlierReplies } from '../wallet/earlier-replies.js';
import { AmountDto, IdempotencyKey, UserIdDto } from '../wallet/wallet.dto.js';
import { type Payout, PayoutsRepository } from './payouts.repository.js';
import { PayoutsService } from './payouts.service.js';

@Controller()
export class PayoutsController {
  constructor(
    private readonly service: PayoutsService,
    private readonly payouts: PayoutsRepository,
    private readonly earlier: EarlierReplies,
  ) {}

  @Post('wallets/:userId/payouts')
  @HttpCode(HttpStatus.ACCEPTED)
  async request(
    @Param() { userId }: UserIdDto,
    @Body() { amount }: AmountDto,
    @IdempotencyKey() key?: string,
  ): Promise<Payout> {
    const reply = await this.earlier.replay<Payout>(key, ['payout', userId, amount]);
    return reply ?? this.service.request(userId, amount, key);
  }

  @Get('payouts/:id')
  async payout(@Param('id', ParseUUIDPipe) id: string): Promise<Payout> {
    const payout = await this.payouts.find(id);
    if (!payout) throw new NotFoundException('No payout has this id');
    return payout;
  }
}
