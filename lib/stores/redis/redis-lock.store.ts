import type { LockStore, StoreConnection, StoreContext } from '../../core/store.js';
import { type RedisConnection, resolveConnection } from './connection/connection-settings.js';
import type { RedisCredentialsProvider } from './connection/credentials.js';
import { RedisStoreConnection } from './redis-connection.js';

/** The module's options of the same names. */
export interface RedisLockStoreOptions {
  redis: RedisConnection;
  replicas: number;
  credentials?: RedisCredentialsProvider;
  holdOffMs?: number;
  allowEviction?: boolean;
  sharded?: boolean;
  /** For the command line: the check at start-up passes on a server that refuses writes. */
  acceptsReadOnly?: boolean;
}

/** The store behind the `redis` option. */
export class RedisLockStore implements LockStore {
  readonly id: string;

  constructor(private readonly options: RedisLockStoreOptions) {
    this.id = resolveConnection(options.redis).id;
  }

  connect(context: StoreContext): StoreConnection {
    const { redis, credentials } = this.options;
    const settings = resolveConnection(redis, context.commandTimeoutMs, credentials);
    if (settings.hostIsBlank) {
      context.logger.warn(
        `redis.host is empty, so locks go to ${settings.address}. Other machines won't see them.`,
      );
    }
    return new RedisStoreConnection(context, settings, this.options);
  }
}
