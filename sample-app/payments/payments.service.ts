import { Injectable } from '@nestjs/common';
import { LockService } from 'nestjs-distributed-lock';
import { Settings } from '../config/settings.js';
import { PaymentProvider } from './payment.provider.js';

@Injectable()
export class PaymentsService {
  constructor(
    private readonly locks: LockService,
    private readonly provider: PaymentProvider,
    private readonly settings: Settings,
  ) {}

  /** A semaphore caps the calls that all instances together have open with the provider. */
  approve(amount: number, signal: AbortSignal): Promise<void> {
    return this.locks.withLock('payment-provider', () => this.provider.approve(amount), {
      limit: this.settings.PAYMENT_MAX_CALLS,
      signal,
    });
  }
}
