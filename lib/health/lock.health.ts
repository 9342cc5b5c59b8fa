import { randomUUID } from 'node:crypto';
import { Injectable, Logger } from '@nestjs/common';
import { type HealthIndicatorResult, HealthIndicatorService } from '@nestjs/terminus';
import { LockError } from '../core/errors.js';
import { LockService } from '../nest/lock.service.js';

const PROBE = { waitMs: 0, leaseMs: 10_000, label: 'health check', template: 'health:#{probe}' };

/** A Terminus indicator. List it in `providers` of a module that imports `TerminusModule`. */
@Injectable()
export class LockHealthIndicator {
  private readonly logger = new Logger('DistributedLock');

  constructor(
    private readonly locks: LockService,
    private readonly indicators: HealthIndicatorService,
  ) {}

  /** Takes a lock and releases it. A PING would also pass on a full or read-only Redis. */
  async isHealthy<const Key extends string = 'lock'>(
    key: Key = 'lock' as Key,
  ): Promise<HealthIndicatorResult<Key>> {
    const indicator = this.indicators.check(key);
    try {
      // A key of its own, so that probes never wait for each other.
      await this.locks.withLock(`health:${randomUUID()}`, () => undefined, PROBE);
      return indicator.up();
    } catch (error) {
      if (!(error instanceof LockError)) throw error;
      // Health routes are often public, and the message names the server.
      this.logger.warn(error.message);
      return indicator.down({ code: error.code });
    }
  }
}
