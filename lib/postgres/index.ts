// The entry `nestjs-distributed-lock/postgres`. Nothing else loads pg.
import { readBoolean } from '../core/options/values.js';
import type { DistributedLockOptions } from '../setup/module-options.js';
import {
  type LockConfigSource,
  lockOptionsFromConfig as commonOptions,
} from '../setup/options-from-config.js';
import { PostgresLockStore } from '../stores/postgres/postgres-lock.store.js';
import { readSchemaName } from '../stores/postgres/schema/schema.js';
import { readUrl } from '../stores/postgres/settings.js';

export { PostgresLockStore };
export { postgresLockSchema } from '../stores/postgres/schema/schema.js';
export type { PostgresLockStoreOptions } from '../stores/postgres/settings.js';

/**
 * As the main entry's function, but if `LOCK_DATABASE_URL` is set, the locks are in PostgreSQL. The
 * `REDIS_*` variables are then left to the rest of the app.
 */
export function lockOptionsFromConfig(config: LockConfigSource): DistributedLockOptions {
  const connectionString = readUrl('LOCK_DATABASE_URL', config.get('LOCK_DATABASE_URL'));
  if (connectionString === undefined) return commonOptions(config);
  const options = commonOptions({
    get: (name) => (/^(REDIS|LOCK_DATABASE)_/.test(name) ? undefined : config.get(name)),
  });
  const store = new PostgresLockStore({
    connectionString,
    schema: readSchemaName('LOCK_DATABASE_SCHEMA', config.get('LOCK_DATABASE_SCHEMA')),
    createSchema: readBoolean(
      'LOCK_DATABASE_CREATE_SCHEMA',
      config.get('LOCK_DATABASE_CREATE_SCHEMA'),
    ),
  });
  return { ...options, store };
}
