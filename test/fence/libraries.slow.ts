import { afterAll, beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { sql } from 'kysely';
import { LockConfigError, StaleTokenError } from 'nestjs-distributed-lock';
import { DATABASES } from './databases.js';
import { LIBRARIES } from './libraries.js';
import { balances, describeProtocol, holder, reset } from './protocol.suite.js';

const DEPOSIT = 'UPDATE accounts SET balance = balance + 1';

describe.each(DATABASES)('on $name', ({ dialect, start }) => {
  let database;
  beforeAll(async () => void (database = await start()), 300_000);
  afterAll(() => database.stop());

  // fence.spec.ts runs this on PostgreSQL.
  if (dialect === 'mysql') describe('a fence', () => describeProtocol(dialect, () => database));

  const libraries = LIBRARIES.filter(({ only = dialect }) => only === dialect);
  describe.each(libraries)('fence(tx) with $name', ({ name, open }) => {
    let library;
    beforeAll(async () => void (library = await open(dialect, database.url)), 120_000);
    beforeEach(() => reset(database, dialect));
    afterAll(() => library.close());

    const fence = (tx, token) =>
      holder({ a: token })(library.isKnown ? tx : { [dialect]: (text) => library.run(tx, text) });
    const deposit = (token) =>
      library.transaction(async (tx) => {
        await fence(tx, token);
        await library.run(tx, DEPOSIT);
      });

    it('commits rising tokens, and refuses a lower one', async () => {
      await deposit(1);
      await deposit(3);
      await expect(deposit(2)).rejects.toThrow(StaleTokenError);
      await deposit(3);
      expect(await balances(database)).toEqual([103]);
    });

    it('keeps nothing of a transaction that swallows the refusal', async () => {
      await deposit(2);
      const swallowed: unknown[] = [];
      const stale = library.transaction(async (tx) => {
        await library.run(tx, 'INSERT INTO accounts (id) VALUES (2)');
        await fence(tx, 1).catch((error) => swallowed.push(error));
        await Promise.resolve(library.run(tx, DEPOSIT)).catch((error) => swallowed.push(error));
      });
      // Some libraries report the commit as failed, and most don't.
      await Promise.allSettled([stale]);
      expect(swallowed).toEqual([expect.any(StaleTokenError), expect.anything()]);
      await library.run(library.root, DEPOSIT);
      expect(await balances(database)).toEqual([102]);
    });

    if (!/pg|mysql2|Prisma|Kysely|Sequelize/.test(name)) {
      it('leaves its connection usable after a refusal in a nested transaction', async () => {
        await deposit(2);
        const stale = library.transaction((tx) => library.nested(tx, (inner) => fence(inner, 1)));
        const masked = name === 'Drizzle' && dialect === 'mysql';
        await expect(stale).rejects.toThrow(masked ? 'rollback to savepoint' : StaleTokenError);
        await library.run(library.root, DEPOSIT);
        expect(await balances(database)).toEqual([102]);
      });
    }

    const unrun = {
      Drizzle: (tx) => async (text) => void tx.execute(text),
      Kysely: () => async (text) => sql.raw(text),
    }[name];
    if (unrun) {
      it('refuses an async function that only builds the statement', async () => {
        const lazy = library.transaction((tx) => holder({ a: 1 })({ [dialect]: unrun(tx) }));
        await expect(lazy).rejects.toThrow('must run the statement');
      });
    }

    it('takes an async function that awaits the statement and returns nothing', async () => {
      const fence = (token) =>
        library.transaction((tx) =>
          holder({ a: token })({
            [dialect]: async (sql) => {
              await library.run(tx, sql);
            },
          }),
        );
      await fence(2);
      await expect(fence(1)).rejects.toMatchObject({ code: 'LOCK_STALE' });
    });

    if (dialect === 'mysql' && name === 'Prisma') {
      it('leaves no prepared statement behind for each fence', async () => {
        const prepared = () => database.query(`SHOW GLOBAL STATUS LIKE 'Prepared_stmt_count'`);
        await deposit(1);
        const [before] = await prepared();
        for (let token = 2; token < 12; token++) await deposit(token);
        const [after] = await prepared();
        expect(after.Value - before.Value).toBeLessThan(5);
      });
    }

    it('refuses a fence after a read that is out of date', async () => {
      await deposit(1);
      const late = library.transaction(async (tx) => {
        await library.run(tx, 'SELECT balance FROM accounts');
        await database.query('UPDATE nest_lock_fences SET token = 2');
        await fence(tx, 3);
      });
      await expect(late).rejects.toThrow('the first statement of the transaction');
    });

    it('refuses what is no transaction, and records nothing', async () => {
      const refusal = fence(library.root, 1);
      await expect(refusal).rejects.toThrow(LockConfigError);
      await expect(refusal).rejects.toThrow(/not (a|the) pool/);
      expect(await database.query('SELECT * FROM nest_lock_fences')).toEqual([]);
    });

    it('names the migration when the table is missing', async () => {
      await database.query('DROP TABLE nest_lock_fences');
      await expect(deposit(1)).rejects.toThrow(`fenceSchema('${dialect}')`);
    });
  });
});
