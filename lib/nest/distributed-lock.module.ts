import { randomUUID } from 'node:crypto';
import { ConfigurableModuleBuilder, Global, Module } from '@nestjs/common';
import type { ConfigurableModuleAsyncOptions, DynamicModule, Provider } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { LockEngine } from '../setup/lock-engine.js';
import type { DistributedLockOptions } from '../setup/module-options.js';
import { readConnectionName } from '../setup/settings.js';
import { LockConnections } from './connections/lock-connections.js';
import { getLockServiceToken, LOCK_ENGINE } from './connections/tokens.js';
import { LockCoreModule } from './lock-core.module.js';
import { LockService } from './lock.service.js';
import { LockErrorFilter } from './transport/lock-error.filter.js';
import { UserAssetLock } from './user-asset/user-asset-lock.service.js';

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
        engine.fencing.candidates = () =>
          [...modules.values()].flatMap(({ providers, controllers }) =>
            [...providers.values(), ...controllers.values()]
              .filter((provider) => provider.isDependencyTreeStatic())
              .map(({ instance }) => instance),
          );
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
