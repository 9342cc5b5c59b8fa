import { once } from 'node:events';
import { describe, expect, it } from '@jest/globals';
import { Injectable, Module } from '@nestjs/common';
import { LazyModuleLoader, NestFactory } from '@nestjs/core';
import { HealthIndicatorService, TerminusModule } from '@nestjs/terminus';
import {
  DistributedLockModule,
  getLockServiceToken,
  InjectLocks,
  LockConfigError,
  LockService,
  LockUnavailableError,
  MemoryLockStore,
  RunOnce,
  WithLock,
  WithUserAssetLock,
} from 'nestjs-distributed-lock';
import { createLocks } from 'nestjs-distributed-lock/core';
import { LockHealthIndicator } from 'nestjs-distributed-lock/health';
import { until } from '../support/wait.mjs';
import { rejection, useApps } from './apps.js';

const apps = useApps();
const inMemory = (options = {}) =>
  DistributedLockModule.forRoot({ store: new MemoryLockStore(), ...options });
const billingOf = (app): LockService => app.get(getLockServiceToken('billing'));

@Injectable()
class Billing {
  constructor(@InjectLocks('billing') readonly locks: LockService) {}

  @WithUserAssetLock('userId', { connection: 'billing' })
  async charge(userId, work) {
    return work(userId);
  }

  @WithUserAssetLock('userId')
  async withdraw(userId, work) {
    return work(userId);
  }

  @RunOnce('report', { windowMs: 1000, connection: 'billing' })
  async report() {
    return [this.locks.current().key, await apps.held()];
  }
}

describe('a named connection', () => {
  const useFactory = async () => ({ store: new MemoryLockStore() });

  it.each([
    ['forRoot', () => inMemory({ name: 'billing' })],
    ['forRootAsync', () => DistributedLockModule.forRootAsync({ name: 'billing', useFactory })],
  ])('from %s has its own store, service and events', async (_how, module) => {
    const { app, locks } = await apps.start({ imports: [module()], providers: [Billing] });
    const [service, events] = [app.get(Billing), apps.events('acquire')];
    const where = () => Promise.all([locks.isLocked('asset:1'), service.locks.isLocked('asset:1')]);
    expect(service.locks).toBe(billingOf(app));
    expect(await service.charge(1, where)).toEqual([false, true]);
    expect(await service.withdraw(1, where)).toEqual([true, false]);
    expect(events.map((event) => event.connection)).toEqual(['billing', undefined]);
    expect(await service.report()).toEqual(['report', []]);
  });

  it('never joins a lock of another connection, even on the same store', async () => {
    const options = { name: 'billing', redis: apps.server.url, defaults: { waitMs: 0 } };
    const imports = [DistributedLockModule.forRoot(options)];
    const service = (await apps.start({ imports, providers: [Billing] })).app.get(Billing);
    const nested = service.withdraw(1, () => service.charge(1, () => 'ran'));
    await expect(nested).rejects.toMatchObject({ code: 'LOCK_TIMEOUT' });
  });

  it('needs no default connection beside it', async () => {
    @Module({
      imports: [inMemory({ name: 'billing' }), TerminusModule],
      providers: [LockHealthIndicator],
    })
    class AppModule {}
    const app = await NestFactory.createApplicationContext(AppModule, { logger: false });
    apps.later(() => app.close());
    expect(await app.get(LockHealthIndicator).isHealthy()).toEqual({ lock: { status: 'up' } });
  });

  it('reaches what useFactory and useValue provide, also in a lazy module', async () => {
    const providers = () => [
      { provide: 'made', useFactory: () => new Billing(undefined) },
      { provide: 'given', useValue: new Billing(undefined) },
    ];
    @Module({ providers: providers() })
    class Imported {}
    @Module({ imports: [Imported] })
    class Lazy {}
    const imports = [inMemory({ name: 'billing' })];
    const { app } = await apps.start({ imports, providers: providers() });
    const services = [app.get('made'), app.get('given')];
    const loader = app.get(LazyModuleLoader);
    await loader.load(() => Lazy);
    const imported = await loader.load(() => Imported);
    for (const service of [...services, imported.get('made'), imported.get('given')]) {
      expect(await service.charge(1, () => billingOf(app).current().key)).toBe('asset:1');
      expect(await service.withdraw(1, () => apps.held())).toEqual(['asset:1']);
    }
  });

  it('is not taken for the default one where another module calls it LockService', async () => {
    const alias = { provide: LockService, useExisting: getLockServiceToken('billing') };
    const made = { provide: 'made', useFactory: () => new Billing(undefined) };
    const imports = [inMemory({ name: 'billing' })];
    @Module({ providers: [made] })
    class Feature {}
    const { app } = await apps.start({ imports: [...imports, Feature], providers: [alias] });
    expect(await app.get('made').withdraw(1, () => apps.held())).toEqual(['asset:1']);
  });

  it('is checked at start-up, and by the health indicator', async () => {
    const redis = { ...apps.server.redis, username: 'nobody', password: 'wrong' };
    const down = { name: 'billing', redis };
    const eager = apps.start({ imports: [DistributedLockModule.forRoot(down)] });
    await expect(eager).rejects.toThrow(LockUnavailableError);
    await until(async () => (await apps.connections()) === 0);

    const { app, locks } = await apps.start({
      options: { inTransaction: () => true },
      imports: [DistributedLockModule.forRoot({ ...down, lazyConnect: true }), TerminusModule],
      providers: [LockHealthIndicator],
    });
    const indicator = app.get(LockHealthIndicator);
    expect(await indicator.isHealthy()).toEqual({
      lock: { status: 'down', code: 'LOCK_UNAVAILABLE', connections: ['billing'] },
    });
    const up = { lock: { status: 'up' } };
    expect(await indicator.isHealthy('lock', { connection: 'default' })).toEqual(up);
    const byHand = new LockHealthIndicator(locks, await app.resolve(HealthIndicatorService));
    expect(await byHand.isHealthy()).toEqual(up);
  });

  it('stays open for a holder on another connection, and then closes', async () => {
    const { app, locks, close } = await apps.start({ imports: [inMemory({ name: 'billing' })] });
    const [billing, started] = [billingOf(app), apps.gate()];
    const holder = locks.withLock('k', async () => {
      await started.promise;
      await apps.held();
      return billing.withLock('k', () => 'finished');
    });
    const leader = billing.lead('leader', ({ signal }) => once(signal, 'abort').then(started.open));
    await until(async () => leader.isLeader && (await locks.isLocked('k')));
    await close();
    expect(await holder).toBe('finished');
    await expect(billing.acquire('k')).rejects.toThrow(/closing/);
  });

  it('labels the events of createLocks too', async () => {
    const [locks, events] = [
      createLocks({ name: 'a', redis: apps.server.url }),
      apps.events('wait'),
    ];
    apps.later(() => locks.close());
    await locks.withLock('k', () => {});
    expect(events).toMatchObject([{ connection: 'a' }]);
  });
});

describe('boot fails, and lists the connections,', () => {
  class Decorated {
    @WithLock('k', { connection: 'biling' })
    async run() {}
  }
  class Injected {
    constructor(@InjectLocks('biling') readonly locks) {}
  }

  it.each<any>([
    ['a decorator', { providers: [Decorated] }],
    ["a controller's decorator", { controllers: [Decorated] }],
    ['a decorator on a value', { providers: [{ provide: 'given', useValue: new Decorated() }] }],
    ['@InjectLocks', { providers: [Injected] }],
  ])('on an unknown name in %s', async (_where, metadata: any) => {
    const imports = [inMemory({ name: 'billing' })];
    const error = await rejection(apps.start({ imports, ...metadata }));
    expect(error).toBeInstanceOf(LockConfigError);
    expect(error.message).toMatch(/needs the lock connection 'biling'.*: 'default', 'billing'\.$/);
  });

  it('as does the loading of a lazy module with one', async () => {
    @Module({ providers: [Injected] })
    class Lazy {}
    const loader = (await apps.start()).app.get(LazyModuleLoader);
    await expect(loader.load(() => Lazy)).rejects.toThrow(/'biling'.*: 'default'\.$/);
  });

  it('on a repeated name', async () => {
    const imports = [inMemory({ name: 'billing' }), inMemory({ name: 'billing' })];
    await expect(apps.start({ imports })).rejects.toThrow(/named 'billing'.*'default', 'billing'/);
  });
});

it("refuses a blank name, and one that only a factory's result has", async () => {
  expect(() => inMemory({ name: '' })).toThrow(LockConfigError);
  const useFactory = () => ({ name: 'billing', store: new MemoryLockStore() });
  const lockModule = DistributedLockModule.forRootAsync({ useFactory });
  await expect(apps.start({ lockModule })).rejects.toThrow(/forRootAsync\(\{ name: 'billing'/);
});

it('refuses a second import without a name, even one that is alike', async () => {
  @Module({ imports: [DistributedLockModule.forRoot({ redis: apps.server.url })] })
  class Feature {}
  const error = await rejection(apps.start({ imports: [Feature] }));
  expect(error).toBeInstanceOf(LockConfigError);
  expect(error.message).toMatch(/imported twice.*Import it once.*give its import a name/);
});
