import { Controller, Get } from '@nestjs/common';
import {
  HealthCheck,
  type HealthCheckResult,
  HealthCheckService,
  type HealthIndicatorResult,
  HealthIndicatorService,
} from '@nestjs/terminus';
import { LockHealthIndicator } from 'nestjs-distributed-lock/health';
import { Database } from '../database/database.js';

@Controller('health')
export class HealthController {
  constructor(
    private readonly health: HealthCheckService,
    private readonly indicators: HealthIndicatorService,
    private readonly lock: LockHealthIndicator,
    private readonly database: Database,
  ) {}

  @Get()
  @HealthCheck()
  check(): Promise<HealthCheckResult> {
    return this.health.check([() => this.lock.isHealthy('lock'), () => this.pingDatabase()]);
  }

  private pingDatabase(): Promise<HealthIndicatorResult> {
    const indicator = this.indicators.check('database');
    return this.database.query('SELECT 1').then(
      () => indicator.up(),
      () => indicator.down(),
    );
  }
}
