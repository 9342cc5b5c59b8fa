import 'reflect-metadata';
import { EventEmitter } from 'node:events';
import { describe, expect, it } from '@jest/globals';
import { Body, Controller, Post, Req } from '@nestjs/common';
import { Exclude } from 'class-transformer';
import { Test } from '@nestjs/testing';
import {
  attachLocks,
  DistributedLockModule,
  fromRequest,
  LockService,
} from 'nestjs-distributed-lock';
import { MemoryLockStore, WithUserAssetLock } from 'nestjs-distributed-lock';
import { fakeLocks } from 'nestjs-distributed-lock/testing';
import { Observable } from 'rxjs';
import { startApp } from '../support/app.js';

class Wallet {
  runs = 0;

  @WithUserAssetLock('userId', { idempotencyKey: 'requestId' })
  async deposit(userId: number, requestId?: any, ..._details: unknown[]) {
    return [userId, requestId && ++this.runs][1];
  }

  @WithUserAssetLock(['dto.from', 'dto.to'], { idempotencyKey: (dto) => dto.id })
  async transfer(dto: { from: number; to: number; id: string }) {
    return dto.id && ++this.runs;
  }
}

const newWallet = () => attachLocks(new Wallet(), fakeLocks());
const codeOf = (call) => call.catch((error) => error.code);

class Dto {
  constructor(readonly amount: unknown) {}
}
class Money {
  #cents;
  constructor(cents) {
    this.#cents = cents;
  }
  toString() {
    return `${this.#cents}`;
  }
}
class Job {
  readonly queue = new EventEmitter();
  readonly attempt = Math.random();
  constructor(readonly data: unknown) {}
}
const request = (body) => Object.assign(new EventEmitter(), { body, id: Math.random() });
function cycle(amount) {
  const order: any = { amount };
  order.lines = [{ order }];
  return order;
}

describe('idempotencyKey', () => {
  it('runs a call once for each key, user and method', async () => {
    const wallet = newWallet();
    const calls = [wallet.deposit(1, 'a'), wallet.deposit(1, 'a'), wallet.deposit(1, 'A')];
    expect(await Promise.all(calls)).toEqual([1, 1, 2]);
    expect(await wallet.deposit(2, 'a')).toBe(3);
    expect(await wallet.transfer({ from: 1, to: 2, id: 'a' })).toBe(4);
    expect(await wallet.transfer({ from: 3, to: 2, id: 'a' })).toBe(5);
    expect(await codeOf(wallet.transfer({ from: 1, to: 3, id: 'a' }))).toBe('LOCK_REPEATED');
  });

  it.each([undefined, null, ''])('just runs a call whose key is %p', async (idempotencyKey) => {
    const locks = fakeLocks();
    let runs = 0;
    const call = () => locks.withLock('a', () => ++runs, { idempotencyKey });
    expect([await call(), await call()]).toEqual([1, 2]);
  });

  it.each<[string, (amount: number) => unknown]>([
    ['a number', (amount) => amount],
    ['a bigint', BigInt],
    ['a date', (amount) => new Date(amount)],
    ['bytes', (amount) => Buffer.from([amount])],
    ['an ArrayBuffer', (amount) => Uint8Array.of(amount).buffer],
    ['a map', (amount) => new Map([['amount', amount]])],
    ['a DTO', (amount) => new Dto([{ amount }])],
    ['a value with private fields', (amount) => new Money(amount)],
    ['a cycle', cycle],
    [
      'a DTO with a callback',
      (amount) => Object.assign(new Dto(amount), { at: new Dto(() => {}) }),
    ],
    ['data beside a callback', (amount) => ({ amount, done: () => Math.random() })],
    ['a request', (amount) => request({ amount })],
    ["a queue's job", (amount) => new Job({ amount })],
  ])('tells a repeat from another call by %s', async (_, argument) => {
    const wallet = newWallet();
    const answers: unknown[] = [];
    for (const amount of [1, 1, 2])
      answers.push(await codeOf(wallet.deposit(1, 'a', argument(amount))));
    expect(answers).toEqual([1, 1, 'LOCK_REPEATED']);
  });

  it('gives one withLock no result of another, unless they have one label', async () => {
    const locks = fakeLocks();
    const send = (work, label?) =>
      codeOf(locks.withLock('a', work, { idempotencyKey: 'a', label }));
    const [deposit, charge] = [() => 'deposited', () => 'charged'];
    expect([await send(deposit), await send(charge), await send(deposit)]).toEqual([
      'deposited',
      'LOCK_REPEATED',
      'deposited',
    ]);
    expect([await send(charge, 'fee'), await send(deposit, 'fee')]).toEqual(['charged', 'charged']);
  });

  it('belongs to the subclass, and to the user however the id is spelt', async () => {
    class Euros extends Wallet {}
    const locks = fakeLocks();
    const wallets = [attachLocks(new Wallet(), locks), attachLocks(new Euros(), locks)];
    for (const wallet of wallets) await wallet.deposit(1, 'a');
    expect(wallets.map(({ runs }) => runs)).toEqual([1, 1]);
    const send = (key) => codeOf(locks.withLock(key, () => 'ran', { idempotencyKey: 'a' }));
    expect([await send('asset:Alice'), await send('asset:alice')]).toEqual([
      'ran',
      'LOCK_REPEATED',
    ]);
  });

  it("keeps what a class excludes out of a repeat's result", async () => {
    class User {
      @Exclude() passwordHash = 'secret';
      balance = { digits: [1, 5], toJSON: () => '1.5' };
    }
    const locks = fakeLocks();
    const send = () =>
      locks.withLock('a', () => ({ users: [new User()] }), { idempotencyKey: 'a' });
    await send();
    expect(await send()).toEqual({ users: [{ balance: '1.5' }] });
  });

  it('ignores the order of properties', async () => {
    const wallet = newWallet();
    await wallet.deposit(1, 'a', { x: 1, y: 2 });
    expect(await wallet.deposit(1, 'a', { y: 2, x: 1, z: undefined }, undefined)).toBe(1);
  });

  it('refuses a key or arguments beyond the limits, before the call runs', async () => {
    const wallet = newWallet();
    const deep = JSON.parse('['.repeat(5000) + ']'.repeat(5000));
    const calls = [
      wallet.deposit(1, 'x'.repeat(1025)),
      wallet.deposit(1, {}),
      wallet.deposit(1, 'a', deep),
    ];
    expect(await Promise.all(calls.map(codeOf))).toEqual(Array(3).fill('LOCK_KEY'));
    expect(wallet.runs).toBe(0);
  });

  it('refuses a shared lock and an Observable when the class is defined', () => {
    expect(() => {
      class Reader {
        @WithUserAssetLock('id', { idempotencyKey: 'id', mode: 'read' })
        async read(id: number) {
          return id;
        }
      }
      return Reader;
    }).toThrow('needs an exclusive lock');
    expect(() => {
      class Streamer {
        @WithUserAssetLock('id', { idempotencyKey: 'id' })
        stream(id: number): Observable<number> {
          return new Observable((to) => to.next(id));
        }
      }
      return Streamer;
    }).toThrow('returns an Observable');
  });

  it('needs a database: at boot, or at the call if databases come later', async () => {
    const store = new MemoryLockStore();
    const message = /Wallet.deposit has an idempotencyKey.*fenced database/;
    await expect(startApp({ store }, { providers: [Wallet] })).rejects.toThrow(message);
    const { app } = await startApp({ store, database: [] }, { providers: [Wallet] });
    await expect(app.get(Wallet).deposit(1, 'a')).rejects.toThrow(message);
    await app.close();
  });

  it('can come from a header, and answers other arguments with 409', async () => {
    let runs = 0;
    @Controller()
    class Deposits {
      @Post()
      @WithUserAssetLock(fromRequest(() => 1), {
        idempotencyKey: fromRequest((req) => req.headers['idempotency-key']),
      })
      async deposit(@Body() body: object, @Req() _req: unknown) {
        return { ...body, runs: ++runs };
      }
    }
    const module = await Test.createTestingModule({
      imports: [DistributedLockModule.forRoot({ store: new MemoryLockStore() })],
      controllers: [Deposits],
    })
      .overrideProvider(LockService)
      .useValue(fakeLocks())
      .compile();
    const app = module.createNestApplication({ logger: false });
    await app.listen(0, '127.0.0.1');
    async function post(amount) {
      const headers = { 'content-type': 'application/json', 'idempotency-key': 'a' };
      const response = await fetch(await app.getUrl(), {
        method: 'POST',
        headers,
        body: JSON.stringify({ amount }),
      });
      expect(response.headers.get('retry-after')).toBeNull();
      return [response.status, await response.json()];
    }
    const answers = [await post(1), await post(1), await post(2)];
    await app.close();
    const booked = [201, { amount: 1, runs: 1 }];
    expect(answers).toEqual([
      booked,
      booked,
      [
        409,
        expect.objectContaining({
          code: 'LOCK_REPEATED',
          message: expect.stringContaining('other arguments'),
        }),
      ],
    ]);
  });
});
