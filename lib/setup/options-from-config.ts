import { LockConfigError } from '../core/errors.js';
import { DURATIONS, ON_LOST } from '../core/options/call-settings.js';
import { ID_TYPES } from '../core/options/user-asset-key.js';
import { withoutUnset } from '../stores/redis/connection/address.js';
import { type DistributedLockOptions, RANGES } from './module-options.js';
import { readRedis } from './redis-from-config.js';
import { readHoldOff } from './settings.js';
import { type LockConfigSource, Variables } from './variables.js';

export type { LockConfigSource };

/**
 * The module's options from `REDIS_*` and `LOCK_*` variables. What is unset or blank is left out,
 * `redis` included, so the result can be spread over other options.
 */
export function lockOptionsFromConfig(config: LockConfigSource): DistributedLockOptions {
  const env = new Variables(config);
  if (env.text('LOCK_DATABASE_URL')) {
    throw new LockConfigError(
      'LOCK_DATABASE_URL is set, and this lockOptionsFromConfig reads only Redis. ' +
        "Import it from 'nestjs-distributed-lock/postgres'.",
    );
  }
  const defaults = withoutUnset({
    waitMs: env.integer('LOCK_WAIT_MS', DURATIONS.waitMs),
    leaseMs: env.integer('LOCK_LEASE_MS', DURATIONS.leaseMs),
    renew: env.boolean('LOCK_RENEW'),
    maxHoldMs: env.integer('LOCK_MAX_HOLD_MS', DURATIONS.maxHoldMs),
    onLost: env.choice('LOCK_ON_LOST', ON_LOST),
    awaitRelease: env.boolean('LOCK_AWAIT_RELEASE'),
    idType: env.choice('LOCK_ID_TYPE', ID_TYPES),
  });
  return withoutUnset({
    redis: readRedis(env),
    keyPrefix: env.text('LOCK_KEY_PREFIX'),
    defaults: Object.keys(defaults).length > 0 ? defaults : undefined,
    strict: env.boolean('LOCK_STRICT'),
    commandTimeoutMs: env.integer('LOCK_COMMAND_TIMEOUT_MS', RANGES.commandTimeoutMs),
    lazyConnect: env.boolean('LOCK_LAZY_CONNECT'),
    shutdownTimeoutMs: env.integer('LOCK_SHUTDOWN_TIMEOUT_MS', RANGES.shutdownTimeoutMs),
    maxWaiters: env.integer('LOCK_MAX_WAITERS', RANGES.maxWaiters),
    replicas: env.integer('LOCK_REPLICAS', RANGES.replicas),
    holdOffMs: readHoldOff('LOCK_HOLD_OFF_MS', config.get('LOCK_HOLD_OFF_MS')),
    allowEviction: env.boolean('LOCK_ALLOW_EVICTION'),
    sharded: env.boolean('LOCK_SHARDED'),
    idempotencyKeepMs: env.integer('LOCK_IDEMPOTENCY_KEEP_MS', RANGES.idempotencyKeepMs),
    mapErrors: env.boolean('LOCK_MAP_ERRORS'),
  });
}
