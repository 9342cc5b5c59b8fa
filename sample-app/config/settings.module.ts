import { Global, Module } from '@nestjs/common';
import { ConfigService } from '@nestjs/config';
import { readSettings, Settings } from './settings.js';

@Global()
@Module({
  providers: [{ provide: Settings, inject: [ConfigService], useFactory: readSettings }],
  exports: [Settings],
})
export class SettingsModule {}
