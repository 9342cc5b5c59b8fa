import { Logger } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AppModule } from './app.module.js';
import { Settings } from './config/settings.js';

const app = await NestFactory.create(AppModule);
app.enableShutdownHooks();

const { PORT, HOST } = app.get(Settings);
await app.listen(PORT, HOST);

const url = await app.getUrl();
new Logger('Wallet').log(`Ready. See the lock at work on ${url}/ or try:

  curl ${url}/wallets/42/deposit -H 'content-type: application/json' -d '{"amount":500}'
`);
