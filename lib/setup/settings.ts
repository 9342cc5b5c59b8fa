import { LockConfigError } from '../core/errors.js';
import type { LockDefaults } from '../core/options/call-options.js';
import { badSetting, checkFunction, isUnset } from '../core/options/values.js';
import { readBoolean, readInteger, refuseUnknown } from '../core/options/values.js';
import { MemoryLockStore } from '../stores/memory/memory-lock.store.js';
import { type DistributedLockOptions, RANGES } from './module-options.js';

const REDIS_OPTIONS = ['credentials', 'replicas', 'holdOffMs', 'allowEviction', 'sharded'] as const;

/** The module's options, checked and with the defaults filled in. They are valid options again. */
export interface LockSettings extends Pick<DistributedLockOptions, 'redis' | 'store' | 'logger'> {
  name: string | undefined;
  credentials: DistributedLockOptions['credentials'];
  database: DistributedLockOptions['database'];
  idempotencyKeepMs: number;
  keyPrefix: string;
  defaults: LockDefaults | undefined;
  strict: boolean;
  inTransaction: (() => boolean) | undefined;
  commandTimeoutMs: number;
  lazyConnect: boolean;
  shutdownTimeoutMs: number;
  maxWaiters: number;
  replicas: number;
  holdOffMs: number;
  allowEviction: boolean;
  sharded: boolean;
  mapErrors: boolean;
}

/** `receiver` is what the user gave the options to, for messages. */
export function resolveSettings(options: DistributedLockOptions, receiver: string): LockSettings {
  // The value is not shown: a URL given in place of the options would carry its password.
  if (typeof options !== 'object' || options === null) {
    throw new LockConfigError(`${receiver} takes an object, such as { redis: url }.`);
  }
  const integer = (name: keyof typeof RANGES): number | undefined =>
    readInteger(name, options[name], RANGES[name]);
  const settings: LockSettings = {
    name: readConnectionName('name', options.name),
    redis: isUnset(options.redis) ? undefined : options.redis,
    credentials: options.credentials ?? undefined,
    store: options.store ?? undefined,
    database: options.database ?? undefined,
    idempotencyKeepMs: integer('idempotencyKeepMs') ?? 7 * 24 * 3_600_000,
    keyPrefix: options.keyPrefix ?? 'lock:',
    // The locker checks these, text included, by the rules of one call's options.
    defaults: (options.defaults ?? undefined) as LockDefaults | undefined,
    strict: readBoolean('strict', options.strict) ?? false,
    inTransaction: options.inTransaction ?? undefined,
    commandTimeoutMs: integer('commandTimeoutMs') ?? 1000,
    lazyConnect: readBoolean('lazyConnect', options.lazyConnect) ?? false,
    shutdownTimeoutMs: integer('shutdownTimeoutMs') ?? 10_000,
    maxWaiters: integer('maxWaiters') ?? 100_000,
    replicas: integer('replicas') ?? 0,
    holdOffMs: readHoldOff('holdOffMs', options.holdOffMs) ?? 0,
    allowEviction: readBoolean('allowEviction', options.allowEviction) ?? false,
    sharded: readBoolean('sharded', options.sharded) ?? false,
    mapErrors: readBoolean('mapErrors', options.mapErrors) ?? true,
    logger: options.logger ?? undefined,
  };
  refuseUnknown(receiver, options, Object.keys(settings));
  const { keyPrefix, inTransaction, logger } = settings;
  if (typeof keyPrefix !== 'string') throw badSetting('keyPrefix', 'a string', keyPrefix);
  if (inTransaction !== undefined) checkFunction('inTransaction', inTransaction);
  // The value is not shown, as it may be the password.
  if (settings.credentials !== undefined && typeof settings.credentials !== 'function') {
    throw new LockConfigError('credentials must be a function that gives { username, password }.');
  }
  if (logger !== undefined && !(hasMethod(logger, 'warn') && hasMethod(logger, 'error'))) {
    throw badSetting('logger', 'an object with warn and error', logger);
  }
  checkStore(settings, receiver);
  refuseRedisOptions(settings);
  return settings;
}

/** The default connection has no name, and also answers to `'default'`. */
export function readConnectionName(option: string, name: unknown): string | undefined {
  if (name === undefined || name === 'default') return undefined;
  if (typeof name === 'string' && name.trim() !== '') return name;
  throw badSetting(option, 'text that is not blank', name);
}

/** A holder must hear from Redis within every `holdOffMs`, so a tiny one would lose each lock. */
export function readHoldOff(name: string, value: unknown): number | undefined {
  const ms = readInteger(name, value, { min: 0 });
  if (!ms || ms >= 100) return ms;
  throw badSetting(name, '0, or at least 100 milliseconds', value);
}

/** They would promise what the store does not do. A single process has no such risks. */
function refuseRedisOptions(settings: LockSettings): void {
  if (settings.store === undefined || settings.store instanceof MemoryLockStore) return;
  const name = REDIS_OPTIONS.find((name) => settings[name]);
  if (name) throw new LockConfigError(`${name} is for Redis, and has no effect with this store.`);
}

function checkStore({ redis, store }: LockSettings, receiver: string): void {
  if (redis === undefined && store === undefined) {
    throw new LockConfigError(
      `No Redis address is set. Give ${receiver} the redis option (with ` +
        'lockOptionsFromConfig: REDIS_URL, REDIS_HOST, REDIS_SENTINELS or REDIS_CLUSTER_NODES), ' +
        'or store: new MemoryLockStore() for a single process.',
    );
  }
  if (redis !== undefined && store !== undefined) {
    throw new LockConfigError(`Give ${receiver} either redis or store, not both.`);
  }
  // Database clients and pools have a `connect` too, which would open a connection.
  const isClient = ['duplicate', 'query'].some((name) => hasMethod(store, name));
  if (store !== undefined && (!hasMethod(store, 'connect') || isClient)) {
    throw new LockConfigError(
      'store must be a LockStore, such as new MemoryLockStore(). Redis goes in redis.',
    );
  }
}

function hasMethod(value: unknown, name: string): boolean {
  return typeof (value as Record<string, unknown> | undefined)?.[name] === 'function';
}
