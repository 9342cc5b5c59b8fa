import { Inject, Injectable, Logger } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { LockConfigError } from '../../core/errors.js';
import { createLockEngine, type LockEngine } from '../../setup/lock-engine.js';
import type { DistributedLockOptions } from '../../setup/module-options.js';
import type { LockService } from '../lock.service.js';
import { connectionsInjectedInto } from './inject-locks.decorator.js';
import { type ConnectionName, connectionsIn, getLockServiceToken, LOCK_ENGINE } from './tokens.js';

/** One of the app's modules, as Nest keeps it. */
export type ModuleRecord = NonNullable<ReturnType<ModulesContainer['get']>>;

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
    const tokens = this.imports().flatMap(({ providers }) => [...providers.keys()]);
    return [...new Set(connectionsIn(tokens))];
  }

  /** An error does not say which connection threw it, so this setting is the whole app's. */
  get mapsErrors(): boolean {
    return this.engines.every(({ settings }) => settings.mapErrors);
  }

  /** Throws if a class in the module uses a connection that the app lacks. */
  checkNames({ providers, controllers, injectables }: ModuleRecord): void {
    for (const { metatype } of [
      ...providers.values(),
      ...controllers.values(),
      ...injectables.values(),
    ]) {
      for (const name of connectionsInjectedInto(metatype)) this.moduleOf(name, metatype!.name);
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
    service = module.getProviderByKey<LockService>(getLockServiceToken(name)).instance;
    this.services.set(name, service);
    return service;
  }

  /** Only these count: another module may provide the same token as an alias of any connection. */
  private imports(): ModuleRecord[] {
    return [...this.modules.values()].filter(({ providers }) => providers.has(LOCK_ENGINE));
  }

  private moduleOf(name: ConnectionName, consumer: string): ModuleRecord {
    const token = getLockServiceToken(name);
    for (const module of this.imports()) if (module.providers.has(token)) return module;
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
