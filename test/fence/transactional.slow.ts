import {
  afterAll,
  afterEach,
  beforeAll,
  beforeEach,
  describe,
  expect,
  it,
  jest,
} from '@jest/globals';
import { Injectable, Module } from '@nestjs/common';
import { TypeOrmModule } from '@nestjs/typeorm';
import knex from 'knex';
import { DistributedLockModule, LockService, WithUserAssetLock } from 'nestjs-distributed-lock';
import { DataSource } from 'typeorm';
import * as patched from 'typeorm-transactional';
import { withAsyncStack } from '../../lib/fencing/clients/knex-transactions.js';
import { startRedis } from '../support/redis-server.mjs';
import { gate, until } from '../support/wait.mjs';
import { boot, expire, outcomeOf, pauseBefore } from './apps.js';
import { DATABASES } from './databases.js';
import { examples, load } from './manual.js';
import { balances, reset } from './protocol.suite.js';

// These libraries require() Nest, which is ESM. Node allows that, and jest only from Node 24.9 on.
for (const name of [
  'common',
  'core',
  'core/injector/injector',
  'core/errors/exceptions/unknown-dependencies.exception',
]) {
  const exported = await import(`@nestjs/${name}`);
  jest.doMock(`@nestjs/${name}`, () => exported);
}
const { ClsModule } = await import('nestjs-cls');
const cls = await import('@nestjs-cls/transactional');
const { TransactionalAdapterTypeOrm } = await import('@nestjs-cls/transactional-adapter-typeorm');

patched.initializeTransactionalContext({ storageDriver: patched.StorageDriver.AUTO });

const LIBRARIES = [
  {
    name: 'typeorm-transactional',
    Transactional: patched.Transactional,
    injected: DataSource,
    imports: () => [],
    register: patched.addTransactionalDataSource,
    transactionOf: (source) => source.manager,
    isInTransaction: (source) => source.manager.queryRunner?.isTransactionActive === true,
  },
  {
    name: '@nestjs-cls/transactional',
    Transactional: cls.Transactional,
    injected: cls.TransactionHost,
    imports: () => {
      const adapter = new TransactionalAdapterTypeOrm({ dataSourceToken: DataSource });
      const plugins = [new cls.ClsPluginTransactional({ adapter })];
      return [ClsModule.forRoot({ global: true, plugins })];
    },
    register: (source) => source,
    transactionOf: (txHost) => txHost.tx,
    isInTransaction: (txHost) => txHost.isTransactionActive(),
  },
];

let redis, app;
beforeAll(async () => void (redis = await startRedis()));
afterEach(async () => {
  await app?.close();
  patched.deleteDataSourceByName('default');
});
afterAll(() => redis.stop());

describe.each(DATABASES)('on $name', ({ dialect, start }) => {
  let database;
  beforeAll(async () => void (database = await start()), 300_000);
  beforeEach(() => reset(database, dialect));
  afterAll(() => database.stop());

  const orm = (register = (source) => source) =>
    TypeOrmModule.forRootAsync({
      useFactory: () => ({ type: dialect === 'mysql' ? 'mariadb' : 'postgres', url: database.url }),
      dataSourceFactory: async (options) => register(new DataSource(options!)),
    });

  describe.each(LIBRARIES)('with $name', (library) => {
    const { Transactional, injected, imports, register, transactionOf, isInTransaction } = library;

    async function deploy({ guarded = true, fenced = true, strict = true } = {}) {
      async function add(amount) {
        const tx = transactionOf(app.get(injected));
        if (fenced) await app.get(LockService).fence(tx);
        const [{ balance }] = await tx.query('SELECT balance FROM accounts');
        await tx.query(`UPDATE accounts SET balance = ${Number(balance) + amount}`);
      }

      @Injectable()
      class Wallet {
        @WithUserAssetLock('userId')
        @Transactional()
        async deposit(userId: number, amount: number) {
          await add(amount);
        }

        @Transactional()
        @WithUserAssetLock('userId')
        async depositInWrongOrder(userId: number, amount: number) {
          await add(amount);
        }

        @Transactional()
        async transactionalCaller(userId: number, amount: number) {
          await this.deposit(userId, amount);
        }

        @WithUserAssetLock('userId')
        @Transactional()
        async lockedCaller(userId: number, amount: number) {
          await add(amount);
          await app.get(LockService).reenter(() => this.deposit(userId, amount));
        }

        @WithUserAssetLock('userId')
        @Transactional()
        async depositAnd(userId: number, more: () => unknown) {
          await add(1);
          await more();
        }

        @Transactional()
        async inTransaction(work: () => unknown) {
          await work();
        }

        @WithUserAssetLock('userId')
        async depositWithoutTransaction(userId: number, amount: number) {
          await add(amount);
        }
      }

      const locks = DistributedLockModule.forRootAsync({
        inject: [injected],
        useFactory: (provider) => ({
          redis: redis.url,
          strict,
          defaults: { waitMs: 20_000 },
          inTransaction: guarded ? () => isInTransaction(provider) : undefined,
        }),
      });
      app = await boot({ imports: [orm(register), ...imports(), locks], providers: [Wallet] });
      return app.get(Wallet);
    }

    it('keeps every deposit with the lock above the transaction', async () => {
      const wallet = await deploy();
      await Promise.all(Array.from({ length: 20 }, () => wallet.deposit(1, 1)));
      await wallet.lockedCaller(1, 5);
      expect(await balances(database)).toEqual([130]);
    });

    it('lets a locked, transactional method await another by default', async () => {
      const wallet = await deploy({ strict: false });
      const helper = () => database.query('SELECT 1').then(() => wallet.deposit(1, 10));
      await Promise.all([wallet.depositAnd(1, helper), wallet.depositAnd(1, helper)]);
      expect(await balances(database)).toEqual([122]);
    });

    it('does not let in a call that such a method does not await', async () => {
      const wallet = await deploy({ strict: false, guarded: false, fenced: false });
      const locks = app.get(LockService);
      let token: any, later: any;
      await wallet.depositAnd(1, async () => {
        token = locks.current().token;
        later = locks.withLock('asset:1', (lock) => lock.token);
        await until(async () => (await locks.inspect('asset:1')).waiting === 1);
      });
      expect(await later).toBeGreaterThan(token);
    });

    it('joins through a transactional method without a lock, inside reenter', async () => {
      const wallet = await deploy({ strict: false });
      const through = () => wallet.inTransaction(() => wallet.deposit(1, 10));
      await wallet.depositAnd(1, () => app.get(LockService).reenter(through));
      expect(await balances(database)).toEqual([111]);
    });

    it('refuses a fence in a method that lacks @Transactional()', async () => {
      const wallet = await deploy();
      await expect(wallet.depositWithoutTransaction(1, 1)).rejects.toThrow('outside a transaction');
    });

    describe.each(['depositInWrongOrder', 'transactionalCaller'])('%s', (method) => {
      it.each([
        ['keeps both deposits without inTransaction', false],
        ['keeps both deposits with an explicit fence too', true],
      ])('%s', async (_, fenced) => {
        const wallet = await deploy({ guarded: false, fenced });
        const pause = pauseBefore(app.get(DataSource), /^COMMIT/);
        const first = wallet[method](1, 10);
        await pause.reached;
        const second = wallet[method](1, 1);
        await until(database.isBlocked);
        pause.resume();
        await Promise.all([first, second]);
        expect(await balances(database)).toEqual([111]);
      });

      it('is refused with inTransaction, before its work runs', async () => {
        const wallet = await deploy({ fenced: false });
        await expect(wallet[method](1, 10)).rejects.toThrow('allowInTransaction');
        expect(await balances(database)).toEqual([100]);
      });
    });

    it('rolls back a stale holder', async () => {
      const wallet = await deploy({ fenced: false });
      const pause = pauseBefore(app.get(DataSource), /^UPDATE accounts/);
      const stale = outcomeOf(wallet.deposit(1, 10));
      await pause.reached;
      await expire(redis, 'asset:1');
      const rival = await boot({ imports: [DistributedLockModule.forRoot({ redis: redis.url })] });
      const lock = await rival.get(LockService).acquire('asset:1');
      await app.get(DataSource).transaction((tx) => lock.fence(tx));
      await lock.release();
      await rival.close();
      pause.resume();
      expect([await stale, await balances(database)]).toEqual(['LOCK_STALE', [100]]);
    });
  });

  if (dialect !== 'postgres') return;

  it('a call joins through a Knex transaction and its savepoint, if the holder awaits them', async () => {
    const db = knex({ client: 'pg', connection: database.url });
    db.client.transaction = withAsyncStack(db.client.transaction);
    app = await boot({ imports: [DistributedLockModule.forRoot({ redis: redis.url })] });
    const locks = app.get(LockService);
    const nested = async (trx) => {
      await trx.raw('UPDATE accounts SET balance = balance + 1');
      return outcomeOf(locks.withLock('k', () => {}, { waitMs: 0 }));
    };
    const outcomes = await locks.withLock('k', async () => {
      const ended = gate();
      void db.transaction(nested).then((outcome) => ended.open(outcome));
      return [
        await ended.promise,
        await db.transaction(nested),
        await db.transaction((trx) => trx.transaction(nested)),
        await outcomeOf(db.transaction((trx) => nested(trx).then(() => trx.raw('nonsense')))),
      ];
    });
    await db.destroy();
    expect(outcomes).toEqual(['LOCK_TIMEOUT', 'done', 'done', '42601']);
    expect(await balances(database)).toEqual([103]);
  });

  it("the fencing page's deposit is right alone, and inside a caller's transaction", async () => {
    const [service] = examples('docs/fencing.md', 'class WalletService');
    const { WalletService } = await load(
      service.replace(/^declare .*/m, `import { Transactional } from 'typeorm-transactional';`),
    );
    const locks = DistributedLockModule.forRoot({ redis: redis.url });
    const imports = [orm(patched.addTransactionalDataSource), locks];
    app = await boot({ imports, providers: [WalletService] });
    const wallet = app.get(WalletService);
    await Promise.all([
      patched.runInTransaction(() => wallet.deposit(1, 5)),
      wallet.deposit(1, 10),
      wallet.deposit('01', 1),
    ]);
    expect(await balances(database)).toEqual([116]);
  });

  it.each(['before', 'after'])(
    'app.close() lets a locked job commit, with TypeORM imported %s the locks',
    async (order) => {
      const imports = [orm(), DistributedLockModule.forRoot({ redis: redis.url })];
      @Module({ imports: order === 'before' ? imports : imports.toReversed() })
      class AppModule {}
      const closing = await boot({ imports: [AppModule] });
      app = undefined;
      const [locks, source] = [closing.get(LockService), closing.get(DataSource)];
      const [started, proceed] = [gate(), gate()];
      const job = locks.withLock('asset:1', async () => {
        started.open();
        await proceed.promise;
        await source.transaction(async (tx) => {
          await locks.fence(tx);
          await tx.query('UPDATE accounts SET balance = balance + 1');
        });
      });
      await started.promise;
      const closed = closing.close();
      // Nest's hooks need no I/O to reach TypeORM, so they are past it after one round trip.
      await database.query('SELECT 1');
      proceed.open();
      await Promise.all([job, closed]);
      expect([await balances(database), source.isInitialized]).toEqual([[101], false]);
    },
  );
});
