// Without the README's example, whose parameter name a minifier takes away.
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { DistributedLockModule, lockOptionsFromConfig } from 'nestjs-distributed-lock';
import { exercise, TellerModule } from './scenario.js';

const options = lockOptionsFromConfig({ get: (name) => process.env[name] });

@Module({ imports: [DistributedLockModule.forRoot(options), TellerModule] })
class Root {}

void NestFactory.create(Root, { logger: ['error', 'warn'] }).then(async (app) => {
  console.log(JSON.stringify(await exercise(app)));
});
