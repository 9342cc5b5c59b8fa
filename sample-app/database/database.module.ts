import { Module, type OnApplicationShutdown } from '@nestjs/common';
import { Pool } from 'pg';
import { Settings } from '../config/settings.js';
import { Database } from './database.js';
import { openPool } from './open-pool.js';

/** The lock module finds the pool among the providers, and fences what lock holders run on it. */
@Module({
  providers: [{ provide: Pool, inject: [Settings], useFactory: openPool }, Database],
  exports: [Database],
})
export class DatabaseModule implements OnApplicationShutdown {
  constructor(private readonly pool: Pool) {}

  /** The library has let locked work finish by now, even work whose client has hung up. */
  onApplicationShutdown(): Promise<void> {
    return this.pool.end();
  }
}
