import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { LockKeyError, RunOnce, WithLock, WithUserAssetLock } from 'nestjs-distributed-lock';
import { catchError, concatMap, defer, lastValueFrom, Observable, of, timer } from 'rxjs';
import { until } from '../support/wait.mjs';
import { rejection, useApps } from './apps.js';

const apps = useApps();
const once = { waitMs: 0 };
const codeOf = (call) => call.catch((error) => error.code);

/** Waits for the method as a decorator does that was compiled without native `await`. */
const Compiled = (_prototype, _name, descriptor) => {
  const method = descriptor.value;
  descriptor.value = function (...args) {
    return new Promise((resolve, reject) => {
      setImmediate(() => method.apply(this, args).then((value) => resolve(value), reject));
    });
  };
};

@Injectable()
class Service {
  @WithLock('k', once)
  async inner() {
    return 'joined';
  }

  @WithLock('k')
  @Compiled
  async wrapped(work) {
    await Promise.resolve();
    return work();
  }

  @RunOnce('k', { windowMs: 1 })
  @Compiled
  async job() {
    return this.inner();
  }

  @WithLock('k')
  @Compiled
  @WithLock('k', once)
  async stacked() {
    return this.inner();
  }

  @WithLock('k')
  outerStream(source: Observable<unknown>): Observable<unknown> {
    return source;
  }

  @WithLock('k', once)
  innerStream(): Observable<unknown> {
    return of('joined');
  }
}

describe('under a decorator that hides its await', () => {
  it('a call that the body awaits joins, and no other', async () => {
    const { service } = await apps.build(Service);
    expect(await service.wrapped(() => service.inner())).toBe('joined');
    expect([await service.job(), await service.stacked()]).toEqual(['joined', 'joined']);
    let outcome;
    await service.wrapped(() => {
      void codeOf(service.inner()).then((code) => (outcome = code));
      return until(() => outcome);
    });
    expect(outcome).toBe('LOCK_TIMEOUT');
  });
});

describe('a locked Observable', () => {
  const later = (source) =>
    timer(1).pipe(
      concatMap(source),
      catchError(({ code }) => of(code)),
    );

  it.each([
    [false, 'joined'],
    [true, 'LOCK_TIMEOUT'],
  ])("that is piped into a holder's, with strict %s: %s", async (strict, expected) => {
    const { service } = await apps.build(Service, { strict });
    const source = later(() => service.innerStream());
    expect(await lastValueFrom(service.outerStream(source))).toBe(expected);
  });

  it('does not join when the holder subscribes to it on the side', async () => {
    const { service } = await apps.build(Service);
    let outcome;
    const source = defer(() => {
      later(() => service.innerStream()).subscribe((value) => (outcome = value));
      return until(() => outcome);
    });
    await lastValueFrom(service.outerStream(source));
    expect(outcome).toBe('LOCK_TIMEOUT');
  });

  it('and a promise join each other inside reenter', async () => {
    const { service, locks } = await apps.build(Service);
    const source = later(() => locks.reenter(() => service.inner()));
    expect(await lastValueFrom(service.outerStream(source))).toBe('joined');
    const read = () => locks.reenter(() => lastValueFrom(service.innerStream()));
    expect(await service.wrapped(read)).toBe('joined');
  });
});

describe('keys', () => {
  const Checked = (_prototype, _name) => {};
  class Order {
    @Checked userId!: number;
  }

  @Injectable()
  class Wallet {
    @WithUserAssetLock('userId')
    async byId(userId: number) {
      return userId;
    }

    @WithUserAssetLock('order.userId')
    async byOrder(order: Order) {
      return order.userId;
    }

    @WithLock('order:#{id}')
    async byTemplate(id: bigint) {
      return id;
    }

    @WithUserAssetLock((order) => order.buyer.id)
    async byFunction(_order) {}
  }

  it("refuse '42abc' for what is declared as a number", async () => {
    const { service } = await apps.build(Wallet);
    const calls = (id) => [
      service.byId(id),
      service.byOrder({ userId: id }),
      service.byTemplate(id),
    ];
    expect(await Promise.all(calls('042'))).toEqual(['042', '042', '042']);
    expect(await Promise.all(calls('42abc').map(codeOf))).toEqual(Array(3).fill('LOCK_KEY'));
  });

  it("log a key function's TypeError, but not for every request", async () => {
    const { service, logs } = await apps.build(Wallet);
    for (let i = 0; i < 3; i++) {
      expect(await rejection(service.byFunction({}))).toBeInstanceOf(LockKeyError);
    }
    expect(logs).toEqual([expect.stringMatching(/Wallet\.byFunction.*key function.*reading 'id'/)]);
  });
});
