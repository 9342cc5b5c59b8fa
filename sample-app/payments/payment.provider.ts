import { setTimeout } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { Settings } from '../config/settings.js';

/** Stands in for a payment provider's API. It takes its time and approves everything. */
@Injectable()
export class PaymentProvider {
  constructor(private readonly settings: Settings) {}

  /** An approval moves no money, so one that is never booked costs nothing. */
  approve(_amount: number): Promise<void> {
    return setTimeout(this.settings.PAYMENT_LATENCY_MS);
  }
}
