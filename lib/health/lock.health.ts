import { randomUUID } from 'node:crypto';
import { Inject, Injectable, Logger, Optional } from '@nestjs/common';
import { type HealthIndicatorResult, HealthIndicatorService } from '@nestjs/terminus';
import { LockError, type LockErrorCode } from '../core/errors.js';
import type { LockOptions } from '../core/options/call-options.js';
import { refuseUnknown } from '../core/options/values.js';
import { type ConnectionName, LockConnections } from '../nest/lock-connections.js';
import { LockService } from '../nest/lock.service.js';
import { readConnectionName } from '../setup/settings.js';

const PROBE: LockOptions = {
  waitMs: 0,
  leaseMs: 10_000,
  label: 'health check',
  template: 'health:#{probe}',
  allowInTransaction: true,
  // The release is part of the check, whatever the module's defaults say.
  awaitRelease: true,
  onLost: 'throw',
};

/** A Terminus indicator. List it in `providers` of a module that imports `TerminusModule`. */
@Injectable()
export class LockHealthIndicator {
  private readonly logger = new Logger('DistributedLock');

  /** Absent from an indicator that was made with `new`, which then checks the service it got. */
  @Inject(LockConnections) private readonly connections?: LockConnections;

  constructor(
    @Optional() private readonly locks: LockService,
    private readonly indicators: HealthIndicatorService,
  ) {}

  /**
   * Takes a lock on every connection, or on the one that is named, and releases it. A PING would also
   * pass on a full or read-only Redis.
   */
  async isHealthy<const Key extends string = 'lock'>(
    key: Key = 'lock' as Key,
    options: { connection?: string } = {},
  ): Promise<HealthIndicatorResult<Key>> {
    refuseUnknown('options', options, ['connection']);
    const names =
      options.connection === undefined
        ? (this.connections?.names ?? [undefined])
        : [readConnectionName('connection', options.connection)];
    const codes = await Promise.all(names.map((name) => this.probe(name)));
    const code = codes.find(Boolean);
    const indicator = this.indicators.check(key);
    if (code === undefined) return indicator.up();
    if (names.length === 1) return indicator.down({ code });
    const down = names.filter((_, index) => codes[index]).map((name) => name ?? 'default');
    return indicator.down({ code, connections: down });
  }

  private async probe(name: ConnectionName): Promise<LockErrorCode | undefined> {
    const locks = this.connections?.service(name, 'LockHealthIndicator') ?? this.locks;
    try {
      // A key of its own, so that probes never wait for each other.
      return await locks.withLock(`health:${randomUUID()}`, () => undefined, PROBE);
    } catch (error) {
      if (!(error instanceof LockError)) throw error;
      // Health routes are often public, and the message names the server.
      this.logger.warn(error.message);
      return error.code;
    }
  }
}
