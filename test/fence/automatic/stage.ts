import 'reflect-metadata';
import { afterAll, beforeAll, beforeEach } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { DistributedLockModule, LockService, WithUserAssetLock } from 'nestjs-distributed-lock';
import { startRedis } from '../../support/redis-server.mjs';
import { gate } from '../../support/wait.mjs';
import { CLIENTS } from './clients.js';

export class Wallet {
  @WithUserAssetLock('userId')
  async locked(userId: number, work): Promise<any> {
    return work();
  }
}

/** 'done', or the code or message of the error. */
export const outcomeOf = (call) =>
  call.then(
    () => 'done',
    (error) => error.code ?? error.message,
  );

/** A place where work waits, until the test has seen it arrive and lets it go on. */
export function stop() {
  const [reached, resumed] = [gate(), gate()];
  const here = () => (reached.open(), resumed.promise);
  return { here, reached: reached.promise, resume: resumed.open };
}

/** A database server and a Redis for the tests around it. Accounts 1 to 8 start each test at 0. */
export function useStage(start) {
  const stage: any = {
    /** An app that has nothing but the module and `provider`. FENCING=off shows the tests fail. */
    async boot(provider, options = {}) {
      const logs: string[] = [];
      const record = (message) => void logs.push(String(message));
      const database = process.env.FENCING === 'off' ? false : undefined;
      const module = DistributedLockModule.forRoot({
        redis: stage.redis.url,
        database,
        ...options,
      });
      const app = await Test.createTestingModule({
        imports: [module],
        providers: [Wallet, { provide: 'DATABASE', useValue: provider }],
      })
        .setLogger({ log: record, warn: record, error: record })
        .compile();
      await app.init();
      const [wallet, locks] = [app.get(Wallet), app.get(LockService)];
      const locked = (work, userId = 1) => wallet.locked(userId, work);
      return { locks, logs, locked, close: () => app.close() };
    },
    async cents(id = 1) {
      return (await stage.server.query(`SELECT cents FROM accounts WHERE id = ${id}`))[0].cents;
    },
  };
  beforeAll(async () => {
    [stage.server, stage.redis] = await Promise.all([start(), startRedis()]);
  }, 300_000);
  beforeEach(async () => {
    const rows = Array.from({ length: 8 }, (_, i) => `(${i + 1}, 0)`);
    await stage.server.query('DELETE FROM accounts');
    await stage.server.query(`INSERT INTO accounts VALUES ${rows.join()}`);
  });
  afterAll(() => Promise.all([stage.server.stop(), stage.redis.stop()]));
  return stage;
}

/** Two instances of one service, each with a client of its own. `b` overtakes `a`. */
export function useInstances(stage, library, { size = 4, options = {} } = {}) {
  const [a, b]: any[] = [{}, {}];
  beforeAll(async () => {
    for (const instance of [a, b]) {
      const client = await CLIENTS[library](stage.server, size);
      const app = await stage.boot(client.provider, options);
      Object.setPrototypeOf(instance, client);
      Object.assign(instance, app, {
        close: () => app.close().then(client.close),
        async add(db, amount, { id = 1, at = async (_step) => {} } = {}) {
          await at('before its read');
          const account = await client.read(db, id);
          await at('after its read');
          account.cents += amount;
          await client.write(db, account);
          await at('after its write');
        },
      });
    }
  }, 120_000);
  afterAll(() => Promise.all([a.close(), b.close()]));
  return {
    a,
    b,
    /** Takes the lock from its holder, who does not notice, and deposits 10. */
    overtake: async (work = () => b.add(b.root, 10)) => {
      if (!(await b.locks.forceUnlock('asset:1'))) throw new Error('Nobody holds the lock.');
      return b.locked(work);
    },
  };
}
