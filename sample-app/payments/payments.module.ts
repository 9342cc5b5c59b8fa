import { Module } from '@nestjs/common';
import { PaymentProvider } from './payment.provider.js';
import { PaymentsService } from './payments.service.js';

@Module({ providers: [PaymentsService, PaymentProvider], exports: [PaymentsService] })
export class PaymentsModule {}
