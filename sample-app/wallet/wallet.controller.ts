import { Body, Controller, Get, Param, Post, Req, UseGuards } from '@nestjs/common';
import { fromRequest, LockLostError, WithUserAssetLock } from 'nestjs-distributed-lock';
import { type SignedInRequest, SignInGuard } from './sign-in.guard.js';
import { AmountDto, TransferDto, UserIdDto } from './wallet.dto.js';
import { WalletService } from './wallet.service.js';
import type { Statement, Transfer, Wallet } from './wallet.types.js';

@Controller()
export class WalletController {
  constructor(private readonly wallets: WalletService) {}

  @Get('wallets/:userId')
  wallet(@Param() { userId }: UserIdDto): Promise<Wallet> {
    return this.wallets.wallet(userId);
  }

  @Post('wallets/:userId/deposit')
  deposit(@Param() { userId }: UserIdDto, @Body() { amount }: AmountDto): Promise<Wallet> {
    return committed(this.wallets.deposit(userId, amount));
  }

  @Post('wallets/:userId/withdraw')
  withdraw(@Param() { userId }: UserIdDto, @Body() { amount }: AmountDto): Promise<Wallet> {
    return committed(this.wallets.withdraw(userId, amount));
  }

  @Post('transfers')
  transfer(@Body() dto: TransferDto): Promise<Transfer> {
    return committed(this.wallets.transfer(dto));
  }

  /**
   * The library's interceptor takes this lock once the guard has named the user, and gives up the
   * wait if the client hangs up. The service's own read lock joins it.
   */
  @Get('me/statement')
  @UseGuards(SignInGuard)
  @WithUserAssetLock(fromRequest((request: SignedInRequest) => request.user.id), { mode: 'read' })
  statement(@Req() request: SignedInRequest): Promise<Statement> {
    return this.wallets.statement(request.user.id);
  }
}

/**
 * A fenced write that the database accepted is right even if the lock was lost around it. The
 * client must hear of success then, or it would send the payment again.
 */
async function committed<T>(write: Promise<T>): Promise<T> {
  try {
    return await write;
  } catch (error) {
    if (error instanceof LockLostError && error.result !== undefined) return error.result as T;
    throw error;
  }
}
