import { Module, ValidationPipe } from '@nestjs/common';
import { ConfigModule, ConfigService } from '@nestjs/config';
import { APP_PIPE } from '@nestjs/core';
import { ScheduleModule } from '@nestjs/schedule';
import { DistributedLockModule } from 'nestjs-distributed-lock';
import { lockOptionsFromConfig } from 'nestjs-distributed-lock/postgres';
import { Settings } from './config/settings.js';
import { SettingsModule } from './config/settings.module.js';
import { withStandInStore } from './config/stand-in-store.js';
import { DemoModule } from './demo/demo.module.js';
import { HealthModule } from './health/health.module.js';
import { PayoutsModule } from './payouts/payouts.module.js';
import { WalletModule } from './wallet/wallet.module.js';

@Module({
  imports: [
    ConfigModule.forRoot({ isGlobal: true }),
    SettingsModule,
    ScheduleModule.forRoot(),
    DistributedLockModule.forRootAsync({
      inject: [ConfigService, Settings],
      // In production, use `lockOptionsFromConfig` alone.
      useFactory: (config: ConfigService, settings: Settings) =>
        withStandInStore(lockOptionsFromConfig(config), settings),
    }),
    WalletModule,
    PayoutsModule,
    HealthModule,
    DemoModule,
  ],
  providers: [
    {
      provide: APP_PIPE,
      useValue: new ValidationPipe({
        whitelist: true,
        forbidNonWhitelisted: true,
        transform: true,
      }),
    },
  ],
})
export class AppModule {}
