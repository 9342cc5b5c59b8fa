import { Logger } from '@nestjs/common';
import { Pool } from 'pg';
import type { Settings } from '../config/settings.js';
import { WALLET_SCHEMA } from '../wallet/wallet.schema.js';
import { Database } from './database.js';
import { migrate } from './migrate.js';

const logger = new Logger('Database');

/** Opens the wallet's database, and brings its tables up to date before anything else uses it. */
export async function openPool({ DATABASE_URL }: Settings): Promise<Pool> {
  const pool = DATABASE_URL ? serverPool(DATABASE_URL) : await embeddedPool();
  // A dropped connection is an 'error' event, which would end the process if nobody listened.
  // The pool reports idle connections; one in use fails its next query.
  pool.on('error', (error) => logger.warn(`Lost a connection: ${error.message}`));
  pool.on('connect', (client) => client.on('error', () => {}));
  await migrate(new Database(pool), 'wallet', WALLET_SCHEMA);
  return pool;
}

function serverPool(connectionString: string): Pool {
  return new Pool({
    connectionString,
    connectionTimeoutMillis: 10_000,
    // A process that stalls in a transaction must not keep its rows from the next lock holder.
    idle_in_transaction_session_timeout: 10_000,
  });
}

async function embeddedPool(): Promise<Pool> {
  logger.warn('DATABASE_URL is not set. Using PGlite, which forgets all on exit.');
  const { EmbeddedPool } = await import('./embedded-pool.js');
  return EmbeddedPool.open();
}
