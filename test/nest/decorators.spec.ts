import { describe, expect, it } from '@jest/globals';
import { BadRequestException, Injectable, Scope, SetMetadata } from '@nestjs/common';
import { applyDecorators, Module } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule, OnEvent } from '@nestjs/event-emitter';
import {
  attachLocks,
  DistributedLockModule,
  fromRequest,
  LockConfigError,
  LockLostError,
  LockParam,
  LockService,
  LockTimeoutError,
  WithLock,
  WithUserAssetLock,
} from 'nestjs-distributed-lock';
import { concat, defer, firstValueFrom, lastValueFrom, NEVER, Observable, of } from 'rxjs';
import { until } from '../support/wait.mjs';
import { overlapDetector, rejection, useApps } from './apps.js';

const apps = useApps();

class Wallet {
  @WithUserAssetLock('userId')
  async withdraw(userId, work = () => apps.held()) {
    return work(userId);
  }

  @WithUserAssetLock(['from', 'to'])
  async transfer(from, to, work) {
    return work(from, to);
  }

  @WithUserAssetLock('userId')
  watch(userId, source): Observable<unknown> {
    return source;
  }
}

describe('a decorated method', () => {
  it('never overlaps a method of another service or app for the same user', async () => {
    class Cashier {
      @WithUserAssetLock('dto.userId')
      async deposit(dto) {
        await dto.work();
      }
    }
    const [wallet, cashier] = [await apps.build(Wallet), await apps.build(Cashier)];
    const burst = async (otherUser) => {
      const detector = overlapDetector();
      const calls = Array.from({ length: 10 }, () => [
        wallet.service.withdraw(42, detector.work),
        cashier.service.deposit({ userId: otherUser, work: detector.work }),
      ]);
      await Promise.all(calls.flat());
      return detector.most;
    };
    expect(await burst('42')).toBe(1);
    expect(await burst('43')).toBe(2);
  });

  it('finishes opposite transfers and a transfer to oneself, one at a time', async () => {
    const services = [(await apps.build(Wallet)).service, (await apps.build(Wallet)).service];
    const detector = overlapDetector();
    const pairs = ['12', '21', '11', '21', '12', '21'];
    await Promise.all(pairs.map(([a, b], i) => services[i % 2].transfer(a, b, detector.work)));
    expect(detector.most).toBe(1);
  });

  it('opens a scope that current() and nested calls see', async () => {
    const { service, locks } = await apps.build(Wallet);
    const token = () => locks.current('asset:1').token;
    const [outer, inner] = await service.transfer(1, 2, async () => [
      token(),
      await service.withdraw(1, token),
    ]);
    expect(inner).toBe(outer);
  });

  it('takes its own options over the defaults', async () => {
    class Impatient {
      @WithLock('k', { waitMs: 0, leaseMs: 90_000 })
      run() {
        return apps.server.client.pttl('lock:k');
      }
    }
    const { service, locks } = await apps.build(Impatient, { defaults: { waitMs: Infinity } });
    expect(await service.run()).toBeGreaterThan(60_000);
    await apps.occupy(locks, 'k');
    await expect(service.run()).rejects.toThrow(LockTimeoutError);
  });

  it('throws its own error even when the lock was lost too', async () => {
    const { service, locks } = await apps.build(Wallet);
    const invalid = new BadRequestException();
    const work = async () => {
      await locks.forceUnlock('asset:1');
      throw invalid;
    };
    await expect(service.withdraw(1, work)).rejects.toBe(invalid);
  });

  it('with fromRequest refuses to run outside a request', async () => {
    class Me {
      @WithUserAssetLock(fromRequest((request) => request.user.id))
      async run() {}
    }
    const { service } = await apps.build(Me);
    await expect(service.run()).rejects.toThrow(/Me\.run .* only as a route handler/);
  });
});

describe('beside other decorators', () => {
  it('keeps the name, the length and all metadata, in either order', () => {
    const markPrototype = (target, key) => Reflect.defineMetadata('late', 1, target[key]);
    class Service {
      @SetMetadata('above', 1)
      @markPrototype
      @WithLock('k')
      @SetMetadata('below', 1)
      async run(_a, _b) {}
    }
    const { value: run } = Object.getOwnPropertyDescriptor(Service.prototype, 'run');
    expect([run.name, run.length]).toEqual(['run', 2]);
    expect(['above', 'below'].map((key) => Reflect.getOwnMetadata(key, run))).toEqual([1, 1]);
    expect(Reflect.getMetadata('late', run)).toBe(1);
  });

  it('locks an @OnEvent listener in either order', async () => {
    class Listener {
      @OnEvent('paid')
      @WithLock('below:#{id}')
      below(id) {
        return apps.server.client.exists(`lock:below:${id}`);
      }
      @WithLock('above:#{id}')
      @OnEvent('paid')
      above(id) {
        return apps.server.client.exists(`lock:above:${id}`);
      }
    }
    const imports = [EventEmitterModule.forRoot()];
    const { app } = await apps.start({ imports, providers: [Listener] });
    expect(await app.get(EventEmitter2).emitAsync('paid', 7)).toEqual([1, 1]);
  });

  it('stacks with another lock, also through applyDecorators', async () => {
    class Service {
      @WithLock('order:#{orderId}')
      @applyDecorators(WithUserAssetLock('userId'))
      run(userId, orderId) {
        return apps.held(userId, orderId);
      }
    }
    expect(await (await apps.build(Service)).service.run(1, 2)).toEqual(['asset:1', 'order:2']);
  });

  describe('above a wrapper that hides the signature', () => {
    const Transactional = () => (_target, _key, descriptor) => {
      const method = descriptor.value;
      descriptor.value = async function (...args) {
        await method.apply(this, args);
        return { heldAtCommit: await apps.held() };
      };
    };

    it('finds the key through @LockParam or a function, and outlasts the commit', async () => {
      class Service {
        @WithUserAssetLock('userId')
        @Transactional()
        async marked(_note, @LockParam('userId') _id) {}

        @WithUserAssetLock((_note, id) => id)
        @Transactional()
        async computed(_note, _id) {}
      }
      const { service } = await apps.build(Service);
      expect(await service.marked('x', 1)).toEqual({ heldAtCommit: ['asset:1'] });
      expect(await service.computed('x', 2)).toEqual({ heldAtCommit: ['asset:2'] });
    });
  });
});

describe('a method that returns an Observable', () => {
  it('is locked from subscription until it completes', async () => {
    const { service } = await apps.build(Wallet);
    const held = defer(() => apps.held());
    const result = service.watch(1, concat(held, held));
    expect(await apps.held()).toEqual([]);
    for (const _subscription of [1, 2]) {
      const seen = [];
      await result.forEach((keys) => seen.push(keys));
      expect(seen).toEqual([['asset:1'], ['asset:1']]);
      expect(await apps.held()).toEqual([]);
    }
  });

  it('is subscribed inside the lock scope', async () => {
    const { service, locks } = await apps.build(Wallet);
    const key = defer(() => of(locks.current().key));
    expect(await lastValueFrom(service.watch(1, key))).toBe('asset:1');
  });

  it('is released when it fails, and when it is unsubscribed', async () => {
    const { service } = await apps.build(Wallet);
    const failure = new Error('declined');
    const failing = defer(() => Promise.reject(failure));
    await expect(lastValueFrom(service.watch(1, failing))).rejects.toBe(failure);
    expect(await apps.held()).toEqual([]);

    expect(await firstValueFrom(service.watch(1, concat(of('first'), NEVER)))).toBe('first');
    expect(await service.withdraw(1, () => 'free again')).toBe('free again');
  });

  it('leaves the line, and never runs, when unsubscribed while it waits', async () => {
    const { service, locks } = await apps.build(Wallet, { defaults: { waitMs: Infinity } });
    const rival = await apps.occupy(locks, 'asset:1');
    const cancelled = apps.events('failure');
    let runs = 0;
    const counted = defer(() => of(runs++));
    service.watch(1, counted).subscribe().unsubscribe();
    await until(() => cancelled.length === 1);
    await rival.release();
    await service.withdraw(1);
    expect(runs).toBe(0);
  });

  it('ends with LockLostError if the lock was lost meanwhile', async () => {
    const { service, locks } = await apps.build(Wallet);
    const losing = defer(() => locks.forceUnlock('asset:1'));
    await expect(lastValueFrom(service.watch(1, losing))).rejects.toThrow(LockLostError);
  });

  it('is refused and never subscribed if it was not declared so', async () => {
    const { service } = await apps.build(Wallet);
    let subscriptions = 0;
    const source = new Observable(() => {
      subscriptions++;
    });
    const error = await rejection(service.withdraw(1, () => source));
    expect(error).toBeInstanceOf(LockConfigError);
    expect(error.message).toMatch(/Wallet\.withdraw' returned an Observable/);
    expect([subscriptions, await apps.held()]).toEqual([0, []]);
  });
});

describe('the decorator reaches its own app', () => {
  const useFactory = async () => new Wallet();

  it.each<any>([
    ['a request-scoped class', { useClass: Wallet, scope: Scope.REQUEST }],
    ['a transient class', { useClass: Wallet, scope: Scope.TRANSIENT }],
    ['a value', { useValue: new Wallet() }],
    ['a factory', { useFactory }],
    ['a request-scoped factory', { useFactory, scope: Scope.REQUEST }],
    ['a transient factory', { useFactory, scope: Scope.TRANSIENT }],
  ])('from %s', async (_what, provider) => {
    const consumer = { provide: 'consumer', inject: [Wallet], useFactory: (wallet) => [wallet] };
    const { app } = await apps.start({
      providers: [Object.assign({ provide: Wallet }, provider), consumer],
    });
    for (const wallet of [await app.resolve(Wallet), ...(await app.resolve('consumer'))]) {
      expect(await wallet.withdraw(1)).toEqual(['asset:1']);
    }
  });

  it('from onModuleInit, even that of a global module imported first, and from a timer', async () => {
    const seen = [];
    @Injectable()
    class Starter {
      constructor(private readonly wallet: Wallet) {}
      async onModuleInit() {
        seen.push(await this.wallet.withdraw(1));
        setTimeout(async () => seen.push(await this.wallet.withdraw(2)));
      }
    }
    @Module({ providers: [Starter, { provide: Wallet, useFactory }] })
    class Early {}
    await apps.start({
      lockModule: { module: Early, global: true },
      imports: [DistributedLockModule.forRoot({ redis: apps.server.url })],
    });
    await until(() => seen.length === 2);
    expect(seen).toEqual([['asset:1'], ['asset:2']]);
  });

  it('when two apps in one process build the same class', async () => {
    const one = await apps.build(Wallet, { keyPrefix: 'lock:one:' });
    const two = await apps.build(Wallet, { keyPrefix: 'lock:two:' });
    expect(await one.service.withdraw(1)).toContain('one:asset:1');
    expect(await two.service.withdraw(1)).toContain('two:asset:1');
  });

  it('or refuses to run, until attachLocks is called', async () => {
    const { app } = await apps.start({ providers: [Wallet] });
    const wallet = new Wallet();
    let runs = 0;
    const error = await rejection(wallet.withdraw(1, () => runs++));
    expect(error).toBeInstanceOf(LockConfigError);
    expect(error.message).toContain('attachLocks(instance, lockService)');
    expect(runs).toBe(0);
    expect(() => attachLocks(wallet, undefined)).toThrow(LockConfigError);
    expect(await attachLocks(wallet, app.get(LockService)).withdraw(1)).toEqual(['asset:1']);
  });
});
