import { Inject, Injectable } from '@nestjs/common';
import { type LockMethods, LockService } from 'nestjs-distributed-lock';
import { Settings } from '../config/settings.js';
import { PaymentProvider } from './payment.provider.js';

@Injectable()
export class PaymentsService {
  constructor(
    @Inject(LockService) private readonly locks: LockMethods,
    private readonly provider: PaymentProvider,
    private readonly settings: Settings,
  ) {}

  approve(amount: number): Promise<void> {
    return this.capped(() => this.provider.approve(amount));
  }

  payOut(reference: string, amount: number): Promise<'paid' | 'declined'> {
    return this.capped(() => this.provider.payOut(reference, amount));
  }

  /** A semaphore caps the calls that all instances together have open with the provider. */
  private capped<T>(call: () => Promise<T>): Promise<T> {
    return this.locks.withLock('payment-provider', call, {
      limit: this.settings.PAYMENT_MAX_CALLS,
    });
  }
}
