import { Logger } from '@nestjs/common';
import { type DistributedLockOptions, MemoryLockStore } from 'nestjs-distributed-lock';
import { startPrivateRedis } from './private-redis.js';
import type { Settings } from './settings.js';

const logger = new Logger('Locks');

/** Lets the sample run with nothing set up. The stand-in's locks are this instance's alone. */
export async function withStandInStore(
  options: DistributedLockOptions,
  { DATABASE_URL }: Settings,
): Promise<DistributedLockOptions> {
  if (options.redis ?? options.store) return options;
  if (DATABASE_URL) {
    throw new Error(
      'DATABASE_URL is set, but no lock store is. Instances that share balances must share locks: ' +
        'set REDIS_URL, or set LOCK_DATABASE_URL to the same URL as DATABASE_URL.',
    );
  }

  const redis = await startPrivateRedis();
  if (redis) {
    logger.warn(`No Redis is configured. Started a private redis-server at ${redis}`);
    return { ...options, redis };
  }
  logger.warn(
    'No Redis is configured and redis-server is not installed. ' +
      'Using the memory store, whose locks hold within this process only.',
  );
  return { ...options, store: new MemoryLockStore() };
}
