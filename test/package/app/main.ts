import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { DatabaseModule } from './database.js';
import { AppModule, WalletService } from './readme.js';
import { exercise, TellerModule } from './scenario.js';

@Module({ imports: [AppModule, DatabaseModule, TellerModule] })
class Root {}

void NestFactory.create(Root, { logger: ['error', 'warn'] }).then(async (app) => {
  console.log(JSON.stringify(await exercise(app, () => app.get(WalletService).deposit(42, 5))));
});
