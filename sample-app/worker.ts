// The payout worker as a process of its own. It boots no Nest app: `createLocks` gives it locks.
import { Logger } from '@nestjs/common';
import { ConfigModule } from '@nestjs/config';
import { createLocks } from 'nestjs-distributed-lock/core';
import { lockOptionsFromConfig } from 'nestjs-distributed-lock/postgres';
import { readSettings } from './config/settings.js';
import { Database } from './database/database.js';
import { openPool } from './database/open-pool.js';
import { PaymentProvider } from './payments/payment.provider.js';
import { PaymentsService } from './payments/payments.service.js';
import { PayoutWorker } from './payouts/payout.worker.js';
import { PayoutsRepository } from './payouts/payouts.repository.js';
import { AccountsRepository } from './wallet/accounts.repository.js';

// Loads .env as the app does. Node's own parser reads some files differently, and a worker that
// missed LOCK_KEY_PREFIX would not share the app's locks.
await ConfigModule.forRoot();
const config = { get: (name: string) => process.env[name] };
const settings = readSettings(config);
if (!settings.DATABASE_URL) throw new Error('The worker needs the DATABASE_URL of the wallet.');

const pool = await openPool(settings);
// With no providers to search, the library is told which database to fence.
const locks = createLocks({ ...lockOptionsFromConfig(config), database: pool });
await locks.connect();
const database = new Database(pool);
const accounts = new AccountsRepository(database);
const payouts = new PayoutsRepository(database);
const payments = new PaymentsService(locks, new PaymentProvider(settings), settings);
const worker = new PayoutWorker(locks, database, accounts, payouts, payments);

const stop = new AbortController();
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => stop.abort());
new Logger('Worker').log('Ready. Waiting for payouts.');
await worker.run(stop.signal);
await locks.close();
await pool.end();
