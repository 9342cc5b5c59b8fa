import type { ExceptionFilter, ExecutionContext } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import type { ApplicationConfig, LazyModuleLoader, ModulesContainer } from '@nestjs/core';

// Every use of what Nest does not document is here, so that a new major version breaks one file.
// test/package/app/internals.ts depends on each of them, on every version that is supported.

/** Where Nest keeps what `@Param()`, `@Query()`, `@Body()`, `@Args()` and their like were given. */
const ROUTE_ARGUMENTS = '__routeArguments__';
/** Where Nest keeps what `@Catch()` and `@UseFilters()` were given. */
const CAUGHT_TYPES = '__filterCatchExceptions__';
const FILTERS = '__exceptionFilters__';
/** Nest's mark on an `@Sse()` handler. */
const EVENT_STREAM = '__sse__';

interface RouteArgument {
  index: number;
  data?: unknown;
  /** Set by custom decorators, whose `data` need not be a name. */
  factory?: unknown;
}

/** The parameters that a decorator names, as `@Param('id')` does. */
export function namedRouteArguments(
  Class: object,
  method: string | symbol,
): { name: string; index: number }[] {
  const all: Record<string, RouteArgument> =
    Reflect.getMetadata(ROUTE_ARGUMENTS, Class, method) ?? {};
  return Object.values(all).flatMap(({ index, data, factory }) =>
    typeof data === 'string' && !factory ? [{ name: data, index }] : [],
  );
}

export function isEventStream(context: ExecutionContext): boolean {
  return Reflect.hasMetadata(EVENT_STREAM, context.getHandler());
}

/** What a filter, as a class or an instance, catches. None means everything. */
export function typesCaughtBy(filter: object): Function[] {
  const Class = typeof filter === 'function' ? filter : filter.constructor;
  return Reflect.getMetadata(CAUGHT_TYPES, Class) ?? [];
}

/** A handler's exception filters, as classes or instances, in the order of their registration. */
export function filtersOf(context: ExecutionContext, config: ApplicationConfig): object[] {
  return [
    ...globalFilters(config),
    ...config.getGlobalRequestFilters().flatMap(({ metatype }) => metatype ?? []),
    ...(Reflect.getMetadata(FILTERS, context.getClass()) ?? []),
    ...(Reflect.getMetadata(FILTERS, context.getHandler()) ?? []),
  ];
}

/** Nest's own list, oldest first and without the request-scoped ones. A change to it counts. */
export function globalFilters(config: ApplicationConfig): ExceptionFilter[] {
  return config.getGlobalFilters();
}

/** One of the app's modules, as Nest keeps it. */
export type ModuleRecord = NonNullable<ReturnType<ModulesContainer['get']>>;

/** Nest measures distances from the root before it builds any module, and sorts by them after. */
export function setDistance(modules: ModulesContainer, Class: object, distance: number): void {
  for (const module of modules.values()) {
    if (module.metatype === Class) module.distance = distance;
  }
}

export function modulesProviding(modules: ModulesContainer, token: symbol): ModuleRecord[] {
  return [...modules.values()].filter(({ providers }) => providers.has(token));
}

export function tokensOf({ providers }: ModuleRecord): unknown[] {
  return [...providers.keys()];
}

export function providedBy<T>(module: ModuleRecord, token: string | Function): T {
  return module.getProviderByKey<T>(token).instance;
}

/** The classes and factories of its providers, controllers, and guards and their like. */
export function classesOf({ providers, controllers, injectables }: ModuleRecord): Function[] {
  return [...providers.values(), ...controllers.values(), ...injectables.values()].flatMap(
    ({ metatype }) => metatype ?? [],
  );
}

/** Every provider and controller. A request-scoped class has an object that was never constructed. */
export function instancesIn(modules: ModulesContainer): unknown[] {
  return wrappersIn(modules).map(({ instance }) => instance);
}

/** The providers and controllers that do not depend on a request. */
export function singletonsIn(modules: ModulesContainer): unknown[] {
  return wrappersIn(modules)
    .filter((wrapper) => wrapper.isDependencyTreeStatic())
    .map(({ instance }) => instance);
}

function wrappersIn(modules: ModulesContainer): ReturnType<ModuleRecord['getProviderByKey']>[] {
  return [...modules.values()].flatMap(({ providers, controllers }) => [
    ...providers.values(),
    ...controllers.values(),
  ]);
}

/** Every object on which Nest looks for lifecycle hooks. */
export function hookTargetsIn(modules: ModulesContainer): any[] {
  return [...modules.values()]
    .flatMap(({ providers, controllers, injectables, middlewares }) =>
      [providers, controllers, injectables, middlewares].flatMap((map) => [...map.values()]),
    )
    .flatMap((wrapper) => [wrapper, ...wrapper.getStaticTransientInstances()])
    .map((host) => host?.instance);
}

type Factory = (...dependencies: unknown[]) => unknown;

const watchedFactories = new WeakSet<Factory>();

/** Calls `visit` with all that the module's `useValue` and `useFactory` provide, now and later. */
export function watchCustomProviders(module: ModuleRecord, visit: (value: unknown) => void): void {
  for (const provider of module.providers.values()) {
    if (!provider.isNotMetatype) continue;
    visit(provider.instance);
    for (const transient of provider.getStaticTransientInstances()) visit(transient?.instance);
    const factory = provider.metatype as Factory;
    if (!provider.isFactory || watchedFactories.has(factory)) continue;
    if (provider.isTransient || !provider.isDependencyTreeStatic()) {
      // This factory runs again, for each request or each consumer.
      const watched: Factory = async (...dependencies) => {
        const value = await factory(...dependencies);
        visit(value);
        return value;
      };
      watchedFactories.add(watched);
      provider.metatype = watched;
    }
  }
}

/**
 * Nest calls no hook for a module that is loaded later, so this patches the app's loader. After each
 * load, `onLoad` gets the module and all that it imports, less the modules that are there already.
 */
export function watchLazyModules(
  modules: ModulesContainer,
  loader: LazyModuleLoader,
  onLoad: (lazy: ModuleRecord[]) => void,
): void {
  const eager = new Set(modules.values());
  const load = loader.load.bind(loader);
  loader.load = async (...args) => {
    const loaded = await load(...args);
    const isLoaded = (module: ModuleRecord): boolean =>
      module.providers.get(ModuleRef)?.instance === loaded;
    // A set's iterator also visits what is added on the way.
    const reached = new Set([...modules.values()].filter(isLoaded));
    for (const module of reached) {
      if (!eager.has(module)) for (const imported of module.imports) reached.add(imported);
    }
    onLoad([...reached].filter((module) => !eager.has(module)));
    return loaded;
  };
}
