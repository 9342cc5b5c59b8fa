import { Inject, Injectable, Logger, Optional } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { LockConfigError } from '../core/errors.js';
import { createLockEngine, type LockEngine } from '../setup/lock-engine.js';
import type { DistributedLockOptions } from '../setup/module-options.js';
import { readConnectionName } from '../setup/settings.js';
import { LockService } from './lock.service.js';
import { classesOf, modulesProviding, providedBy, tokensOf } from './nest-internals.js';
import type { ModuleRecord } from './nest-internals.js';

/** The default connection has no name. */
export type ConnectionName = string | undefined;

/** Each import of the module provides its engine by this token, to itself alone. */
export const LOCK_ENGINE = Symbol('LOCK_ENGINE');

const PREFIX = 'LockService:';

/** The injection token of a connection's `LockService`. */
export function getLockServiceToken(name?: string): string | typeof LockService {
  const connection = readConnectionName(`A connection's name`, name);
  return connection === undefined ? LockService : PREFIX + connection;
}

/** The connections whose services are among these tokens. */
function connectionsIn(tokens: readonly unknown[]): ConnectionName[] {
  return tokens.flatMap((token) => {
    if (token === LockService) return [undefined];
    return typeof token === 'string' && token.startsWith(PREFIX) ? token.slice(PREFIX.length) : [];
  });
}

/** Metadata on a class: the connections that it, or an ancestor, has injected. */
const INJECTED = Symbol('INJECTED_LOCK_CONNECTIONS');

/** Injects the `LockService` of the connection with this name. */
export function InjectLocks(name?: string): PropertyDecorator & ParameterDecorator {
  const connection = readConnectionName(`@InjectLocks's name`, name);
  return (target: object, property: string | symbol | undefined, index?: number) => {
    const Class = typeof target === 'function' ? target : target.constructor;
    Reflect.defineMetadata(INJECTED, [...connectionsInjectedInto(Class), connection], Class);
    Inject(getLockServiceToken(connection))(target, property, index!);
    // `LockConnections` refuses an unknown name, and lists the known ones. Nest would fail first.
    if (connection !== undefined) Optional()(target, property, index!);
  };
}

function connectionsInjectedInto(Class: unknown): readonly ConnectionName[] {
  return (typeof Class === 'function' && Reflect.getMetadata(INJECTED, Class)) || [];
}

/** All of one app's connections. Each import of `DistributedLockModule` adds one. */
@Injectable()
export class LockConnections {
  readonly engines: LockEngine[] = [];
  private readonly logger = new Logger('DistributedLock');
  private readonly services = new Map<ConnectionName, LockService>();

  constructor(@Inject(ModulesContainer) private readonly modules: ModulesContainer) {
    for (const module of modules.values()) this.checkNames(module);
  }

  get names(): ConnectionName[] {
    return [...new Set(connectionsIn(this.imports().flatMap(tokensOf)))];
  }

  /** An error does not say which connection threw it, so this setting is the whole app's. */
  get mapsErrors(): boolean {
    return this.engines.every(({ settings }) => settings.mapErrors);
  }

  /** Throws if a class in the module uses a connection that the app lacks. */
  checkNames(module: ModuleRecord): void {
    for (const Class of classesOf(module)) {
      for (const name of connectionsInjectedInto(Class)) this.moduleOf(name, Class.name);
    }
  }

  /** The engine for one import of the module. It opens nothing yet. */
  add(name: ConnectionName, options: DistributedLockOptions): LockEngine {
    if (this.engines.some(({ settings }) => settings.name === name)) {
      throw new LockConfigError(
        name === undefined
          ? 'DistributedLockModule is imported twice without a name, so one key could have two ' +
              'holders. Import it once, in the root module, since it is global. For a second store, ' +
              'give its import a name.'
          : `Two lock connections are named '${name}'. ${this.listNames()}`,
      );
    }
    const engine = createLockEngine(withName(options, name), this.logger);
    this.engines.push(engine);
    return engine;
  }

  /** The service that Nest injects for this connection, which a test may have overridden. */
  service(name: ConnectionName, consumer: string): LockService {
    let service = this.services.get(name);
    if (service) return service;
    const module = this.moduleOf(name, consumer);
    service = providedBy<LockService>(module, getLockServiceToken(name));
    this.services.set(name, service);
    return service;
  }

  /** Only these count: another module may provide the same token as an alias of any connection. */
  private imports(): ModuleRecord[] {
    return modulesProviding(this.modules, LOCK_ENGINE);
  }

  private moduleOf(name: ConnectionName, consumer: string): ModuleRecord {
    const token = getLockServiceToken(name);
    for (const module of this.imports()) if (tokensOf(module).includes(token)) return module;
    throw new LockConfigError(
      `${consumer} needs the lock connection '${name ?? 'default'}', but no import of ` +
        `DistributedLockModule makes it. ${this.listNames()}`,
    );
  }

  private listNames(): string {
    const names = this.names.map((name) => `'${name ?? 'default'}'`);
    return `The connections are: ${names.join(', ')}.`;
  }
}

function withName(options: DistributedLockOptions, name: ConnectionName): DistributedLockOptions {
  // What is no object is left for the engine to refuse.
  if (typeof options !== 'object' || options === null) return options;
  if (options.name === undefined) {
    return name === undefined ? options : Object.create(options, { name: { value: name } });
  }
  if (options.name === (name ?? 'default')) return options;
  throw new LockConfigError(
    'Nest needs the name of a connection before any factory runs. Write ' +
      `forRootAsync({ name: '${options.name}', … }), and leave it out of the factory's result.`,
  );
}
