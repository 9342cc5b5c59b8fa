import {
  type BeforeApplicationShutdown,
  Inject,
  Injectable,
  Logger,
  Module,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
  type OnModuleDestroy,
  type OnModuleInit,
} from '@nestjs/common';
import { LazyModuleLoader, ModulesContainer } from '@nestjs/core';
import type { Locker } from '../core/locker.js';
import { engineOn, type LockEngine, SILENT } from '../setup/lock-engine.js';
import { attachToCustomProviders } from './decorators/attach-locks.js';
import { idempotentMethodsOf } from './decorators/locked-method.js';
import { LockConnections } from './lock-connections.js';
import {
  hookTargetsIn,
  instancesIn,
  type ModuleRecord,
  setDistance,
  watchLazyModules,
} from './nest-internals.js';

/** Starts every connection before the app's own hooks, and stops it around them. */
@Injectable()
export class LockLifecycle {
  /** Our two modules, in the order in which Nest stops them. */
  private readonly stopping: object[] = [];

  constructor(
    @Inject(LockConnections) private readonly connections: LockConnections,
    @Inject(ModulesContainer) private readonly modules: ModulesContainer,
    @Inject(LazyModuleLoader) private readonly loader: LazyModuleLoader,
  ) {}

  get isClosing(): boolean {
    return this.stopping.length > 0;
  }

  /**
   * Checks the stores before the app's own hooks start anything. Nest calls no shutdown hook when one
   * of them fails, so each check has a connection of its own, and closes it.
   */
  async beginStartUp(): Promise<void> {
    this.adopt(this.modules.values());
    watchLazyModules(this.modules, this.loader, (lazy) => {
      for (const module of lazy) this.connections.checkNames(module);
      this.adopt(lazy);
    });
    await Promise.all(
      this.eagerEngines.map(async ({ store, settings }) => {
        const { locker } = engineOn(store, { ...settings, database: false }, SILENT);
        await locker.connect();
        await locker.close();
      }),
    );
  }

  /** Every hook has succeeded. Connects now, so that the first request need not. */
  async finishStartUp(): Promise<void> {
    try {
      await Promise.all(this.eagerEngines.map(({ locker }) => locker.connect()));
      // Only now, so that a fence table from the app's own migrations is there to be found.
      const lines = await Promise.all(
        this.connections.engines.map(({ fencing }) => fencing.start()),
      );
      for (const line of new Set(lines)) new Logger('DistributedLock').log(line);
      await this.prepareIdempotency();
    } catch (error) {
      await this.onAll((locker) => locker.close());
      throw error;
    }
  }

  beginShutdown(module: object): void {
    this.stopping.push(module);
    for (const { locker } of this.connections.engines) locker.shutdown.begin();
  }

  /**
   * Nest stops accepting requests after the last `beforeApplicationShutdown`, which is our last
   * module's. The hooks before it may take long on purpose, as Terminus's graceful delay does.
   */
  startClock(module: object): void {
    if (module === this.stopping[0]) return;
    for (const { locker } of this.connections.engines) locker.shutdown.startClock();
  }

  /** Our first module calls this before the app's `onApplicationShutdown` hooks, and our last after. */
  async finishShutdown(module: object): Promise<void> {
    const isFirst = module === this.stopping[0];
    // Those hooks close what holders need, and a holder on one connection may need another.
    if (isFirst ? this.appHasShutdownHooks() : this.connections.engines.length > 1) {
      await this.onAll((locker) => locker.shutdown.finishEarlierCalls());
    }
    // The hooks may still take locks, as a queue does while it drains.
    if (!isFirst) await this.onAll((locker) => locker.close());
  }

  /** Gives the modules' providers their locks, and fences their database clients. */
  private adopt(modules: Iterable<ModuleRecord>): void {
    for (const module of modules) attachToCustomProviders(module, this.connections);
    for (const { fencing } of this.connections.engines) fencing.search();
  }

  private async prepareIdempotency(): Promise<void> {
    for (const { connection, label } of instancesIn(this.modules).flatMap(idempotentMethodsOf)) {
      // A test may have put a stub in the service's place.
      await this.connections.service(connection, label).idempotency?.prepare(label);
    }
  }

  private get eagerEngines(): LockEngine[] {
    return this.connections.engines.filter(({ settings }) => !settings.lazyConnect);
  }

  private async onAll(action: (locker: Locker) => Promise<void>): Promise<void> {
    await Promise.all(this.connections.engines.map(({ locker }) => action(locker)));
  }

  /** Without any, new calls can be refused at once, which lets their clients try another instance. */
  private appHasShutdownHooks(): boolean {
    return hookTargetsIn(this.modules).some(
      (instance) => instance?.onApplicationShutdown && !this.stopping.includes(instance),
    );
  }
}

/**
 * Nest runs hooks module by module, sorted by each module's distance from the root. Start-up goes
 * from the farthest to the nearest. Shutdown goes the same way on Nest 10 and the other way from 11
 * on. With one module at the greatest distance and one at the least, one of ours is first and
 * one is last in every phase.
 */
abstract class ShutdownHooks
  implements OnModuleDestroy, BeforeApplicationShutdown, OnApplicationShutdown
{
  constructor(
    protected readonly lifecycle: LockLifecycle,
    modules: ModulesContainer,
    distance: number,
  ) {
    setDistance(modules, new.target, distance);
  }

  onModuleDestroy(): void {
    this.lifecycle.beginShutdown(this);
  }

  beforeApplicationShutdown(): void {
    this.lifecycle.startClock(this);
  }

  onApplicationShutdown(): Promise<void> {
    return this.lifecycle.finishShutdown(this);
  }
}

@Module({})
export class LockStartsFirstModule extends ShutdownHooks implements OnModuleInit {
  constructor(
    @Inject(LockLifecycle) lifecycle: LockLifecycle,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    super(lifecycle, modules, Infinity);
  }

  onModuleInit(): Promise<void> {
    return this.lifecycle.beginStartUp();
  }
}

@Module({})
export class LockStartsLastModule extends ShutdownHooks implements OnApplicationBootstrap {
  constructor(
    @Inject(LockLifecycle) lifecycle: LockLifecycle,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    super(lifecycle, modules, -Infinity);
  }

  onApplicationBootstrap(): Promise<void> {
    return this.lifecycle.finishStartUp();
  }
}
