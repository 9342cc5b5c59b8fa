import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { Module } from '@nestjs/common';
import { LockService, LockUnavailableError, MemoryLockStore } from 'nestjs-distributed-lock';
import { until } from '../support/wait.mjs';
import { rejection, useApps } from './apps.js';

const apps = useApps();

/** A provider whose lifecycle hooks are `hooks(locks)`. */
const hooked = (hooks) => ({ provide: 'hooks', inject: [LockService], useFactory: hooks });

function inModule(provider, global) {
  @Module({ providers: [provider] })
  class Feature {}
  return { imports: [{ module: Feature, global }] };
}

describe.each<any>([
  ['the root module', (provider) => ({ providers: [provider] })],
  ['a feature module', (provider) => inModule(provider, false)],
  ['a global module', (provider) => inModule(provider, true)],
])('a hook in %s', (_where, place) => {
  it('can await drain() in onModuleDestroy while this instance leads', async () => {
    const order = [];
    const provider = hooked((locks) => ({
      onModuleDestroy: () => locks.drain().then(() => order.push('drained')),
    }));
    // Longer than the test may take, so only the abort of the leader's signal ends the wait.
    const options = { shutdownTimeoutMs: 120_000 };
    const { locks, close } = await apps.start({ options, ...place(provider) });
    const leadership = locks.lead('leader', async ({ signal }) => {
      await once(signal, 'abort');
      order.push('stepped down');
    });
    await until(() => leadership.isLeader);
    await close();
    expect(order).toEqual(['stepped down', 'drained']);
    expect(await apps.held()).toEqual([]);
  });

  it.each(['onModuleDestroy', 'beforeApplicationShutdown'])(
    'may outlast shutdownTimeoutMs in %s, and locks work until it ends',
    async (hook) => {
      let held;
      const provider = hooked((locks) => ({
        async [hook]() {
          await once(stuck.signal, 'abort');
          const lock = await locks.acquire('late');
          held = [await apps.held(), await lock.release()];
        },
      }));
      const options = { shutdownTimeoutMs: 200 };
      const { locks, close } = await apps.start({ options, ...place(provider) });
      const stuck = await locks.acquire('stuck');
      await close();
      expect(held).toEqual([['late', 'stuck'], true]);
    },
  );

  it('can still take a lock in onApplicationShutdown, as a draining queue does', async () => {
    let held;
    const provider = hooked((locks) => ({
      onApplicationShutdown: async () => (held = await locks.withLock('job', () => apps.held())),
    }));
    await (await apps.start(place(provider))).close();
    expect(held).toEqual(['job']);
  });

  it('runs onApplicationShutdown after the holder and the waiter behind it', async () => {
    const [order, closing] = [[], apps.gate()];
    const provider = hooked(() => ({
      beforeApplicationShutdown: closing.open,
      onApplicationShutdown: () => order.push('hook'),
    }));
    const { locks, close } = await apps.start(place(provider));
    const jobs = ['holder', 'waiter'].map((name) =>
      locks.withLock('k', async () => {
        await closing.promise;
        await apps.held();
        order.push(name);
      }),
    );
    await until(() => locks.isLocked('k'));
    await Promise.all([close(), ...jobs]);
    expect(order).toEqual(['holder', 'waiter', 'hook']);
  });
});

describe('the wait before onApplicationShutdown', () => {
  it('covers a handle that is released in time', async () => {
    const order = [];
    let lock;
    const provider = hooked(() => ({
      beforeApplicationShutdown() {
        void apps.held().then(() => order.push('released') && lock.release());
      },
      onApplicationShutdown: () => order.push('hook'),
    }));
    const { locks, close } = await apps.start({ providers: [provider] });
    lock = await locks.acquire('k');
    await close();
    expect(order).toEqual(['released', 'hook']);
  });

  it('leaves a hook the time to release a handle, and to take locks', async () => {
    let lock, results;
    const provider = hooked((locks) => ({
      async onApplicationShutdown() {
        results = [await lock.release(), await locks.withLock('job', () => 'ran')];
      },
    }));
    const options = { redis: undefined, store: new MemoryLockStore(), shutdownTimeoutMs: 1500 };
    const { locks, close } = await apps.start({ options, providers: [provider] });
    lock = await locks.acquire('k');
    await close();
    expect(results).toEqual([true, 'ran']);
  });

  it('leaves a hook the time to end work that waits for that hook', async () => {
    const stop = apps.gate();
    const provider = hooked(() => ({ onApplicationShutdown: stop.open }));
    const options = { redis: undefined, store: new MemoryLockStore(), shutdownTimeoutMs: 5000 };
    const { locks, close } = await apps.start({ options, providers: [provider] });
    const work = locks.withLock('k', () => stop.promise.then(() => 'whole'));
    await until(() => locks.isLocked('k'));
    expect(await Promise.all([work, close()])).toEqual(['whole', undefined]);
  });

  it('ends though a worker keeps starting jobs, and fails none of them', async () => {
    let [isStopped, jobs] = [false, 0];
    const provider = hooked(() => ({
      onApplicationShutdown() {
        isStopped = true;
        return worker;
      },
    }));
    // Longer than the test may take.
    const options = { shutdownTimeoutMs: 120_000 };
    const { locks, close } = await apps.start({ options, providers: [provider] });
    const work = async (key) => {
      // oxlint-disable-next-line no-unmodified-loop-condition
      while (!isStopped) await locks.withLock(key, () => apps.held().then(() => jobs++));
    };
    const worker = Promise.all(['a', 'a', 'b'].map(work));
    await until(() => jobs > 0);
    await close();
    await worker;
    expect(await apps.held()).toEqual([]);
  });
});

describe('app.close()', () => {
  it('rejects waiters, waits for holders, and leaves no connection', async () => {
    const { locks, close } = await apps.start();
    const [started, finish] = [apps.gate(), apps.gate()];
    const holder = locks.withLock('k', async () => {
      started.open();
      await finish.promise;
      return locks.withLock('further', () => apps.held());
    });
    await started.promise;
    const waiter = rejection(locks.withLock('k', () => {}, { waitMs: Infinity }));

    const closed = close();
    expect(await waiter).toBeInstanceOf(LockUnavailableError);
    finish.open();
    expect(await holder).toEqual(['further', 'k']);
    await closed;
    expect(await apps.held()).toEqual([]);
    await until(async () => (await apps.connections()) === 0);
  });

  it('gives up only the calls that have outlasted the limit, while a hook runs', async () => {
    let states;
    const provider = hooked((locks) => ({
      async onModuleDestroy() {
        await sleep(1);
        const later = await locks.acquire('later');
        const waiter = locks.withLock('later', () => 'served', { waitMs: Infinity });
        const { code } = await earlierWaiter;
        states = [code, stuck.isHeld, await later.release(), await waiter];
      },
    }));
    const options = { redis: undefined, store: new MemoryLockStore(), shutdownTimeoutMs: 300 };
    const { locks, close } = await apps.start({ options, providers: [provider] });
    const stuck = await locks.acquire('stuck');
    const earlierWaiter = rejection(locks.acquire('stuck', { waitMs: Infinity }));
    await close();
    expect(states).toEqual(['LOCK_UNAVAILABLE', false, true, 'served']);
  });

  it('gives up a stuck holder that began during the hooks', async () => {
    let reason;
    const provider = hooked((locks) => ({
      async beforeApplicationShutdown() {
        const { signal } = await locks.acquire('stuck');
        if (!signal.aborted) await once(signal, 'abort');
        reason = signal.reason;
      },
    }));
    const options = { redis: undefined, store: new MemoryLockStore(), shutdownTimeoutMs: 50 };
    await (await apps.start({ options, providers: [provider] })).close();
    expect(reason.message).toContain('outlasted shutdownTimeoutMs');
  });

  it.each(['before the shutdown', 'by a hook'])(
    'ends a drain() called %s, though a holder ignores its signal',
    async (when) => {
      const provider = hooked((locks) => ({ onModuleDestroy: () => early ?? locks.drain() }));
      const options = { shutdownTimeoutMs: 50 };
      const { locks, close } = await apps.start({ options, providers: [provider] });
      const finish = apps.gate();
      const hung = rejection(locks.withLock('hung', () => finish.promise));
      await until(() => locks.isLocked('hung'));
      const early = when === 'by a hook' ? undefined : locks.drain();
      await close();
      finish.open();
      expect((await hung).code).toBe('LOCK_LOST');
    },
  );

  it('gives up a stuck holder that a hook waits for, and leaves it its key', async () => {
    let lock;
    const provider = hooked(() => ({ onModuleDestroy: () => once(lock.signal, 'abort') }));
    const options = { shutdownTimeoutMs: 50 };
    const { locks, close } = await apps.start({ options, providers: [provider] });
    lock = await locks.acquire('stuck');
    await close();
    expect(lock.isHeld).toBe(false);
    expect(await apps.held()).toEqual(['stuck']);
  });
});
