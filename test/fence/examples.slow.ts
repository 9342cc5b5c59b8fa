import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { TypeOrmModule } from '@nestjs/typeorm';
import { DataSource } from 'typeorm';
import { run, weaken } from '../recipes/printed.mjs';
import { startRedis } from '../support/redis-server.mjs';
import { boot, expire, outcomeOf, pauseBefore } from './apps.js';
import { DATABASES } from './databases.js';
import { examples, load } from './manual.js';

const GUIDE = 'docs/guide.md';
const [README_APP] = examples('README.md', 'class WalletService');
const [GUIDE_MODULE] = examples(GUIDE, 'class AppModule');
const [GUIDE_WALLET] = examples(GUIDE, 'class WalletService');

const withoutFencing = (code) =>
  weaken(
    code,
    'lockOptionsFromConfig(config)',
    '({ ...lockOptionsFromConfig(config), database: false })',
  );

let redis;
const apps: any[] = [];
beforeAll(async () => {
  redis = await startRedis();
  process.env.REDIS_URL = redis.url;
});
afterEach(() => Promise.all(apps.splice(0).map((app) => app.close())));
afterAll(() => redis.stop());

describe.each(DATABASES)('on $name', ({ dialect, start }) => {
  let database;
  beforeAll(async () => void (database = await start()), 300_000);
  afterAll(() => database.stop());

  /** The README prints its module beside the service, and the guide in a step of its own. */
  async function instance(id, moduleCode, walletCode?) {
    const { AppModule, ...beside } = await load(`${moduleCode}// ${id}`);
    const { WalletService, Account } = walletCode ? await load(`${walletCode}// ${id}`) : beside;
    const orm = TypeOrmModule.forRoot({
      type: dialect === 'mysql' ? 'mariadb' : 'postgres',
      url: database.url,
      entities: [Account],
      synchronize: true,
    });
    const providers = walletCode ? [WalletService] : [];
    const app = await boot({ imports: [orm, AppModule], providers });
    apps.push(app);
    return { wallet: app.get(WalletService), source: app.get(DataSource) };
  }

  /** Two instances of a printed app, and users 1 to 3 with 100 cents each. */
  async function deploy(moduleCode, walletCode?) {
    await database.query('DROP TABLE IF EXISTS account');
    const first = await instance('first', moduleCode, walletCode);
    const second = await instance('second', moduleCode, walletCode);
    const accounts = [1, 2, 3].map((userId) => ({ userId, cents: 100 }));
    await first.source.manager.insert('Account', accounts);
    return [first, second];
  }

  async function balances() {
    const rows = await database.query('SELECT * FROM account');
    return rows.toSorted((a, b) => a.userId - b.userId).map(({ cents }) => cents);
  }

  describe.each([
    { page: 'README', app: README_APP, wallet: undefined, method: 'deposit', sign: 1 },
    { page: 'guide', app: GUIDE_MODULE, wallet: GUIDE_WALLET, method: 'withdraw', sign: -1 },
  ])("the $page's $method", ({ app, wallet, method, sign }) => {
    it('keeps every call, however the id is spelt', async () => {
      const instances = await deploy(app, wallet);
      const ids = [1, '1', '01', 1, '+1', '1'];
      await Promise.all(ids.map((id, i) => instances[i % 2].wallet[method](id, 10)));
      expect((await balances())[0]).toBe(100 + sign * 60);
    });

    it.each([
      ['refuses a holder that is overtaken between its read and its write', true, 'LOCK_STALE', 30],
      ["loses the next holder's call with database: false", false, 'LOCK_LOST', 10],
    ])('%s', async (_, isFenced, outcome, booked) => {
      const [first, second] = await (isFenced
        ? deploy(app, wallet)
        : deploy(withoutFencing(app), wallet?.replaceAll(", { idempotencyKey: 'requestId' }", '')));
      const pause = pauseBefore(first.source, /^UPDATE/);
      const overtaken = outcomeOf(first.wallet[method](1, 10));
      await pause.reached;
      await expire(redis, 'asset:1');
      await second.wallet[method](1, 30);
      pause.resume();
      expect([await overtaken, (await balances())[0]]).toEqual([outcome, 100 + sign * booked]);
    });
  });

  describe("the guide's wallet", () => {
    const deployGuide = () => deploy(GUIDE_MODULE, GUIDE_WALLET);

    it('books a repeated withdrawal once, and refuses its key with another amount', async () => {
      const instances = await deployGuide();
      const repeats = [0, 1, 0, 1].map((i) => instances[i].wallet.withdraw(1, 30, 'rent'));
      expect(await Promise.all(repeats)).toEqual([70, 70, 70, 70]);
      expect(await outcomeOf(instances[0].wallet.withdraw(1, 31, 'rent'))).toBe('LOCK_REPEATED');
      expect(await balances()).toEqual([70, 100, 100]);
    });

    it('lets a locked method await another', async () => {
      const [{ wallet }] = await deployGuide();
      await wallet.withdrawAll(1);
      expect(await balances()).toEqual([0, 100, 100]);
    });

    it('refuses no rightful transfer, in any direction', async () => {
      const instances = await deployGuide();
      const caller = async ({ wallet }, step) => {
        for (let i = 0; i < 9; i++) await wallet.transfer((i % 3) + 1, ((i + step) % 3) + 1, i + 1);
      };
      await Promise.all([caller(instances[0], 1), caller(instances[1], 2)]);
      expect(await balances()).toEqual([109, 100, 91]);
    });

    it('moves no bad amount, and nothing to a missing account', async () => {
      const [{ wallet }] = await deployGuide();
      await expect(wallet.transfer(1, 9, 10)).rejects.toThrow('No such account');
      for (const amount of [101, -5, 0.5]) {
        await expect(wallet.transfer(1, 2, amount)).rejects.toThrow('Invalid amount');
        await expect(wallet.withdraw(1, amount)).rejects.toThrow('Invalid amount');
      }
      expect(await balances()).toEqual([100, 100, 100]);
    });

    it('refuses a transfer that is overtaken on one of its keys', async () => {
      const [first, second] = await deployGuide();
      const pause = pauseBefore(first.source, /^UPDATE/);
      const overtaken = outcomeOf(first.wallet.transfer(1, 2, 10));
      await pause.reached;
      await expire(redis, 'asset:2');
      await second.wallet.transfer(2, 3, 100);
      pause.resume();
      expect([await overtaken, await balances()]).toEqual(['LOCK_STALE', [100, 0, 200]]);
    });
  });
});

it("the guide's test passes, and fails without the lock", async () => {
  const [printed] = examples(GUIDE, 'fakeLocks(');
  const runAgainst = async (wallet) => {
    const { WalletService } = await load(wallet);
    const code = weaken(printed, "import { expect, it } from '@jest/globals';");
    let test;
    await run(code, { WalletService, expect, it: (_, body) => (test = body) });
    return test();
  };
  await runAgainst(GUIDE_WALLET);
  const unlocked = GUIDE_WALLET.replace(/.*@WithUserAssetLock\(.*\n/g, '');
  await expect(runAgainst(unlocked)).rejects.toThrow('toEqual');
});
