import { Body, Controller, Get, Param, Post, Req, UseGuards } from '@nestjs/common';
import { fromRequest, LockService, WithUserAssetLock } from 'nestjs-distributed-lock';
import { EarlierReplies } from './earlier-replies.js';
import { type SignedInRequest, SignInGuard } from './sign-in.guard.js';
import { AmountDto, IdempotencyKey, TransferDto, UserIdDto } from './wallet.dto.js';
import { WalletService } from './wallet.service.js';
import type { Statement, Transfer, Wallet } from './wallet.types.js';

@Controller()
export class WalletController {
  constructor(
    private readonly locks: LockService,
    private readonly wallets: WalletService,
    private readonly earlier: EarlierReplies,
  ) {}

  @Get('wallets/:userId')
  wallet(@Param() { userId }: UserIdDto): Promise<Wallet> {
    return this.wallets.wallet(userId);
  }

  @Post('wallets/:userId/deposit')
  async deposit(
    @Param() { userId }: UserIdDto,
    @Body() { amount }: AmountDto,
    @IdempotencyKey() key?: string,
  ): Promise<Wallet> {
    const reply = await this.earlier.replay<Wallet>(key, ['deposit', userId, amount]);
    return reply ?? this.wallets.deposit(userId, amount, key);
  }

  @Post('wallets/:userId/withdraw')
  async withdraw(
    @Param() { userId }: UserIdDto,
    @Body() { amount }: AmountDto,
    @IdempotencyKey() key?: string,
  ): Promise<Wallet> {
    const reply = await this.earlier.replay<Wallet>(key, ['withdraw', userId, amount]);
    return reply ?? this.wallets.withdraw(userId, amount, key);
  }

  @Post('transfers')
  async transfer(@Body() dto: TransferDto, @IdempotencyKey() key?: string): Promise<Transfer> {
    const reply = await this.earlier.replay<Transfer>(key, [
      'transfer',
      dto.from,
      dto.to,
      dto.amount,
    ]);
    return reply ?? this.wallets.transfer(dto, key);
  }

  /**
   * The library's interceptor takes this lock once the guard has named the user, and gives up the
   * wait if the client hangs up. `reenter` lets the service's own read lock join it.
   */
  @Get('me/statement')
  @UseGuards(SignInGuard)
  @WithUserAssetLock(fromRequest((request: SignedInRequest) => request.user.id), { mode: 'read' })
  statement(@Req() request: SignedInRequest): Promise<Statement> {
    return this.locks.reenter(() => this.wallets.statement(request.user.id));
  }
}
