import { type LazyModuleLoader, ModuleRef, type ModulesContainer } from '@nestjs/core';
import type { LockConnections, ModuleRecord } from '../connections/lock-connections.js';
import { attachLocks, connectionsUsedBy } from '../decorators/attach-locks.js';

type Factory = (...dependencies: unknown[]) => unknown;

/** Nest injects no properties into what `useValue` and `useFactory` provide, so this does. */
export function attachToCustomProviders(
  modules: ModulesContainer,
  loader: LazyModuleLoader,
  connections: LockConnections,
): void {
  const attachingFactories = new WeakSet<object>();

  function attach(value: any): unknown {
    for (const connection of connectionsUsedBy(value)) {
      attachLocks(value, connections.service(connection, value.constructor.name), { connection });
    }
    return value;
  }

  function attachIn(module: ModuleRecord): void {
    for (const provider of module.providers.values()) {
      if (!provider.isNotMetatype) continue;
      attach(provider.instance);
      for (const transient of provider.getStaticTransientInstances()) attach(transient?.instance);
      const factory = provider.metatype as Factory;
      if (!provider.isFactory || attachingFactories.has(factory)) continue;
      if (provider.isTransient || !provider.isDependencyTreeStatic()) {
        // This factory runs again, for each request or each consumer.
        provider.metatype = async (...dependencies: unknown[]) =>
          attach(await factory(...dependencies));
        attachingFactories.add(provider.metatype);
      }
    }
  }

  const eager = new Set(modules.values());
  for (const module of eager) attachIn(module);

  // Nest calls no hook for a module that is loaded later, so the app's loader has to do it.
  const load = loader.load.bind(loader);
  loader.load = async (...args) => {
    const loaded = await load(...args);
    const isLoaded = (module: ModuleRecord): boolean =>
      module.providers.get(ModuleRef)?.instance === loaded;
    // A set's iterator also visits what is added on the way.
    const lazy = new Set([...modules.values()].filter(isLoaded));
    for (const module of lazy) {
      if (eager.has(module)) continue;
      connections.checkNames(module);
      attachIn(module);
      for (const imported of module.imports) lazy.add(imported);
    }
    for (const { fencing } of connections.engines) fencing.search();
    return loaded;
  };
}
