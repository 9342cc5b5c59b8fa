import { inspect } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import { Injectable, Module } from '@nestjs/common';
import { ConfigModule, ConfigService } from '@nestjs/config';
import { Test } from '@nestjs/testing';
import {
  DistributedLockModule,
  LockConfigError,
  lockOptionsFromConfig,
  LockService,
  LockTimeoutError,
  LockUnavailableError,
  MemoryLockStore,
  WithLock,
} from 'nestjs-distributed-lock';
import { startRedis } from '../support/redis-server.mjs';
import { freePort, until } from '../support/wait.mjs';
import { rejection, useApps } from './apps.js';

const apps = useApps();
const heldUnder = (locks) => locks.withLock('k', () => apps.held());

function configured(variables, useFactory) {
  const config = ConfigModule.forRoot({
    ignoreEnvFile: true,
    skipProcessEnv: true,
    load: [() => variables],
  });
  return apps.start({
    lockModule: DistributedLockModule.forRootAsync({
      imports: [config],
      inject: [ConfigService],
      useFactory,
    }),
  });
}

describe('DistributedLockModule', () => {
  it('takes a host, a port as text and an empty password from ConfigService', async () => {
    const { host, port } = apps.server;
    const variables = { REDIS_HOST: host, REDIS_PORT: String(port), REDIS_PASSWORD: '' };
    const { locks } = await configured(variables, (config) => ({
      redis: {
        host: config.get('REDIS_HOST'),
        port: config.get('REDIS_PORT'),
        password: config.get('REDIS_PASSWORD'),
      },
    }));
    expect(await heldUnder(locks)).toEqual(['k']);
  });

  it('takes lockOptionsFromConfig as its factory', async () => {
    const variables = { REDIS_URL: apps.server.url, LOCK_KEY_PREFIX: 'a:', LOCK_LEASE_MS: '90000' };
    const { locks } = await configured(variables, lockOptionsFromConfig);
    const ttl = await locks.withLock('k', () => apps.server.client.pttl('a:k'));
    expect(ttl).toBeGreaterThan(60_000);
  });

  it.each(['useClass', 'useExisting'])('takes its options through %s', async (how) => {
    class Options {
      create = async () => ({ redis: apps.server.url });
    }
    @Module({ providers: [Options], exports: [Options] })
    class OptionsModule {}
    const lockModule = DistributedLockModule.forRootAsync({
      imports: [OptionsModule],
      [how]: Options,
    });
    expect(await heldUnder((await apps.start({ lockModule })).locks)).toEqual(['k']);
  });

  it('is global', async () => {
    @Injectable()
    class Feature {
      constructor(readonly locks: LockService) {}
    }
    @Module({ providers: [Feature] })
    class FeatureModule {}
    const { app, locks } = await apps.start({ imports: [FeatureModule] });
    expect(app.get(Feature).locks).toBe(locks);
  });

  it('reads numbers and booleans that arrive as text', async () => {
    const options = { maxWaiters: '1', commandTimeoutMs: '', defaults: { waitMs: '50' } };
    const { locks } = await apps.start({ options });
    await apps.occupy(locks, 'k');
    const errors = await Promise.all([locks.acquire('k'), locks.acquire('k')].map(rejection));
    expect(errors[0]).toBeInstanceOf(LockTimeoutError);
    expect(errors[1]).toBeInstanceOf(LockUnavailableError);
  });

  it('excludes with the memory store in a testing module, without Redis', async () => {
    class Service {
      @WithLock('k', { waitMs: 0 })
      async run() {}
    }
    const options = { ...lockOptionsFromConfig(new Map()), store: new MemoryLockStore() };
    const imports = [DistributedLockModule.forRoot(options)];
    const module = await Test.createTestingModule({ imports, providers: [Service] }).compile();
    apps.later(() => module.close());
    await apps.occupy(module.get(LockService), 'k');
    await expect(module.get(Service).run()).rejects.toThrow(LockTimeoutError);
  });
});

describe('boot fails', () => {
  it.each<any>([
    [{ redis: undefined }, /REDIS_URL, REDIS_HOST.*MemoryLockStore/],
    [{ redis: '' }, /No Redis address/],
    [{ store: new MemoryLockStore() }, /not both/],
    [{ redis: undefined, store: 'memory' }, /store must be/],
    [{ redis: { host: '127.0.0.1', port: 'abc' } }, /port/],
    [{ keyPrefix: 5 }, /keyPrefix/],
    [{ commandTimeoutMs: 'abc' }, /commandTimeoutMs/],
    [{ shutdownTimeoutMs: -1 }, /shutdownTimeoutMs/],
    [{ maxWaiters: 0 }, /maxWaiters/],
    [{ replicas: 1.5 }, /replicas/],
    [{ lazyConnect: 'maybe' }, /lazyConnect/],
    [{ mapErrors: 'abc' }, /mapErrors/],
    [{ defaults: { leaseMs: 0 } }, /leaseMs/],
    [{ defaults: { mode: 'read' } }, /defaults has no 'mode'/],
    [{ waitMs: 5 }, /has no 'waitMs'/],
  ])('on the options %j', async (options, message) => {
    const error = await rejection(apps.start({ options }));
    expect(error).toBeInstanceOf(LockConfigError);
    expect(error.message).toMatch(message);
  });

  it.each([undefined, 'redis://:hunter2@127.0.0.1'])('on %p in place of options', async (given) => {
    const lockModule = DistributedLockModule.forRootAsync({ useFactory: () => given });
    const error = await rejection(apps.start({ lockModule }));
    expect(error.message).toBe('DistributedLockModule takes an object, such as { redis: url }.');
  });

  it('when Redis cannot be reached, unless lazyConnect is on', async () => {
    const port = await freePort();
    const redis = { host: '127.0.0.1', port };
    const error = await rejection(apps.start({ options: { redis } }));
    expect(error).toBeInstanceOf(LockUnavailableError);
    expect(error.message).toMatch(new RegExp(`127.0.0.1:${port}.*ECONNREFUSED`));

    const { locks } = await apps.start({ options: { redis, lazyConnect: 'true' } });
    const late = await startRedis({ port });
    expect(
      await locks.withLock('k', () => late.client.exists('lock:k')).finally(() => late.stop()),
    ).toBe(1);
  });

  it('on a wrong password, without showing it or leaving a connection', async () => {
    const redis = { ...apps.server.redis, username: 'nobody', password: 'hunter2' };
    const error = await rejection(apps.start({ options: { redis } }));
    expect(error.message).toMatch(/WRONGPASS/);
    expect(inspect(error, { depth: 10 })).not.toContain('hunter2');
    await until(async () => (await apps.connections()) === 0);
  });

  const fail = () => Promise.reject(new Error('broken'));

  it.each([
    ['factory', fail],
    ['onModuleInit', () => ({ onModuleInit: fail })],
    ['onApplicationBootstrap', () => ({ onApplicationBootstrap: fail })],
  ])("in a provider's %s, without leaving a connection", async (_where, useFactory) => {
    const providers = [{ provide: 'broken', inject: [LockService], useFactory }];
    await expect(apps.start({ providers })).rejects.toThrow('broken');
    await until(async () => (await apps.connections()) === 0);
  });

  it("before the app's own hooks have started anything", async () => {
    let started = false;
    const providers = [{ provide: 'job', useValue: { onModuleInit: () => (started = true) } }];
    const redis = { ...apps.server.redis, username: 'nobody', password: 'wrong' };
    await expect(apps.start({ providers, options: { redis } })).rejects.toThrow(/WRONGPASS/);
    expect(started).toBe(false);
  });
});
