import { Controller, Get, Logger } from '@nestjs/common';
import {
  HealthCheck,
  type HealthCheckResult,
  HealthCheckService,
  HealthIndicatorService,
} from '@nestjs/terminus';
import { LockHealthIndicator } from 'nestjs-distributed-lock/health';
import { Database } from '../database/database.js';

@Controller('health')
export class HealthController {
  private readonly logger = new Logger('Health');

  constructor(
    private readonly health: HealthCheckService,
    private readonly indicators: HealthIndicatorService,
    private readonly lock: LockHealthIndicator,
    private readonly database: Database,
  ) {}

  @Get()
  @HealthCheck()
  check(): Promise<HealthCheckResult> {
    const ping = async (): Promise<void> => {
      await this.database.query('SELECT 1').catch((error: unknown) => {
        // This route is public, and the driver's message names the server or the user.
        this.logger.warn(`The database is down. ${String(error)}`);
        throw new Error('The database did not answer.');
      });
    };
    return this.health.check([
      () => this.lock.isHealthy('lock'),
      () => this.indicators.check('database').attempt(ping).withTimeout(3000),
    ]);
  }
}
