import { randomUUID } from 'node:crypto';
import { ConfigurableModuleBuilder, Global, Inject, Module } from '@nestjs/common';
import type {
  ConfigurableModuleAsyncOptions,
  DynamicModule,
  NestModule,
  Provider,
} from '@nestjs/common';
import { APP_FILTER, APP_INTERCEPTOR, ModulesContainer } from '@nestjs/core';
import type { LockEngine } from '../setup/lock-engine.js';
import type { DistributedLockOptions } from '../setup/module-options.js';
import { readConnectionName } from '../setup/settings.js';
import { getLockServiceToken, LOCK_ENGINE, LockConnections } from './lock-connections.js';
import { LockLifecycle, LockStartsFirstModule, LockStartsLastModule } from './lock-lifecycle.js';
import { LockService } from './lock.service.js';
import { singletonsIn } from './nest-internals.js';
import { LockErrorFilter, LockExceptionFilter } from './transport/error-mapping.js';
import { LockInterceptor } from './transport/lock.interceptor.js';
import { UserAssetLock } from './user-asset-lock.service.js';

/** What an app has once, however many connections it has. */
@Global()
@Module({
  imports: [LockStartsFirstModule, LockStartsLastModule],
  providers: [
    LockConnections,
    LockLifecycle,
    LockErrorFilter,
    { provide: APP_INTERCEPTOR, useClass: LockInterceptor },
    { provide: APP_FILTER, useClass: LockExceptionFilter },
  ],
  exports: [LockConnections, LockLifecycle, LockErrorFilter],
})
class LockCoreModule implements NestModule {
  constructor(@Inject(LockErrorFilter) private readonly filter: LockErrorFilter) {}

  /** An HTTP app calls this after `useGlobalFilters`, and before it gives its routes their filters. */
  configure(): void {
    this.filter.register();
  }
}

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } =
  new ConfigurableModuleBuilder<DistributedLockOptions>().setClassMethodName('forRoot').build();

/** Import it once for each connection, with `forRoot` or `forRootAsync`. It is global. */
@Global()
@Module({ imports: [LockCoreModule] })
export class DistributedLockModule extends ConfigurableModuleClass {
  static override forRoot(options: DistributedLockOptions): DynamicModule {
    return withConnection(super.forRoot(options), options?.name);
  }

  static override forRootAsync(
    options: ConfigurableModuleAsyncOptions<DistributedLockOptions> & { name?: string },
  ): DynamicModule {
    return withConnection(super.forRootAsync(options), options.name);
  }
}

function withConnection(module: DynamicModule, givenName: unknown): DynamicModule {
  const name = readConnectionName('name', givenName);
  const token = getLockServiceToken(name);
  const providers: Provider[] = [
    {
      provide: LOCK_ENGINE,
      inject: [LockConnections, LockErrorFilter, ModulesContainer, MODULE_OPTIONS_TOKEN],
      useFactory(
        connections: LockConnections,
        filter: LockErrorFilter,
        modules: ModulesContainer,
        options: DistributedLockOptions,
      ): LockEngine {
        const engine = connections.add(name, options);
        engine.fencing.candidates = () => singletonsIn(modules);
        filter.register();
        return engine;
      },
    },
    {
      provide: token,
      inject: [LOCK_ENGINE],
      useFactory: (engine: LockEngine) => new LockService(engine),
    },
    // Nest 10 merges imports that look alike, which would hide a repeated name.
    name === undefined ? UserAssetLock : { provide: 'LOCK_IMPORT_ID', useValue: randomUUID() },
  ];
  return {
    ...module,
    providers: [...module.providers!, ...providers],
    exports: name === undefined ? [token, UserAssetLock] : [token],
  };
}
