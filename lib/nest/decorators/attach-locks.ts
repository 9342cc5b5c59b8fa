import { LockConfigError } from '../../core/errors.js';
import { refuseUnknown } from '../../core/options/values.js';
import { readConnectionName } from '../../setup/settings.js';
import { type ConnectionName, InjectLocks, type LockConnections } from '../lock-connections.js';
import type { LockService } from '../lock.service.js';
import { type ModuleRecord, watchCustomProviders } from '../nest-internals.js';

/** Metadata on a prototype: the connections that its lock decorators, and its ancestors', use. */
const CONNECTIONS = Symbol('LOCK_CONNECTIONS');

/** Each instance holds its own app's services, so that two apps in a process share nothing. */
function propertyFor(connection: ConnectionName): symbol {
  return Symbol.for(`nestjs-distributed-lock:${connection ?? 'default'}`);
}

/** Makes the lock decorators of one connection work on an object that Nest did not build. */
export function attachLocks<T extends object>(
  instance: T,
  locks: LockService,
  options: { connection?: string } = {},
): T {
  if (typeof locks?.withLock !== 'function') {
    throw new LockConfigError('attachLocks(instance, lockService) needs the LockService.');
  }
  refuseUnknown('options', options, ['connection']);
  const property = propertyFor(readConnectionName('connection', options.connection));
  return Object.defineProperty(instance, property, { value: locks, writable: true });
}

/**
 * Has Nest inject the connection's service into every instance that it builds of this class or a
 * subclass. The result finds the service on an instance.
 */
export function injectLocks(
  prototype: object,
  connection: ConnectionName,
  label: string,
): (instance: unknown) => LockService {
  const property = propertyFor(connection);
  const used = connectionsUsedBy(prototype);
  if (!used.includes(connection)) {
    Reflect.defineMetadata(CONNECTIONS, [...used, connection], prototype);
    InjectLocks(connection)(prototype, property);
  }
  return (instance) => {
    const locks = (instance as Record<symbol, LockService> | undefined)?.[property];
    if (locks !== undefined) return locks;
    const options = connection === undefined ? '' : `, { connection: '${connection}' }`;
    const orNoModule = connection === undefined ? '' : ', or in an app without that connection';
    throw new LockConfigError(
      `${label} was called on an object that Nest did not build, or has not finished building${orNoModule}. ` +
        `Inject it, or call attachLocks(instance, lockService${options}) first. In a unit test, ` +
        `the service can be fakeLocks(), from 'nestjs-distributed-lock/testing'.`,
    );
  };
}

function connectionsUsedBy(value: unknown): readonly ConnectionName[] {
  if (typeof value !== 'object' || value === null) return [];
  return Reflect.getMetadata(CONNECTIONS, value) ?? [];
}

/** Nest injects no properties into what `useValue` and `useFactory` provide, so this does. */
export function attachToCustomProviders(module: ModuleRecord, connections: LockConnections): void {
  watchCustomProviders(module, (value: any) => {
    for (const connection of connectionsUsedBy(value)) {
      attachLocks(value, connections.service(connection, value.constructor.name), { connection });
    }
  });
}
