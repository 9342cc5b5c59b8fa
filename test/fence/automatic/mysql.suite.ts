import { describe, expect, it } from '@jest/globals';

import { outcomeOf, useInstances } from './stage.js';

const ADD = 'UPDATE accounts SET cents = cents + 1 WHERE id = 1';

/** What only MySQL and MariaDB have. */
export function describeMysql(stage) {
  describe('on mysql2', () => {
    const { a, b, overtake } = useInstances(stage, 'mysql2', { size: 1 });
    const one = async (sql) => (await a.root.query(sql))[0][0];

    it('keeps insert ids and ROW_COUNT()', async () => {
      await a.root.query('CREATE TABLE entries (id int AUTO_INCREMENT PRIMARY KEY)');
      await a.locked(async () => {
        const [{ insertId }] = await a.root.execute('INSERT INTO entries VALUES (NULL), (NULL)');
        expect(await one('SELECT ROW_COUNT()')).toEqual({ 'ROW_COUNT()': 2 });
        expect([insertId, await one('SELECT LAST_INSERT_ID() AS id')]).toEqual([1, { id: 1 }]);
      });
    });

    it('prepares none of its own statements, and passes on a failure to prepare', async () => {
      const prepared = () => one(`SHOW GLOBAL STATUS LIKE 'Prepared_stmt_count'`);
      await a.root.execute(ADD);
      const before = await prepared();
      await a.locked(async () => {
        await a.root.execute(ADD);
        await expect(a.root.execute('UPDATE nothing SET a = ?', [1])).rejects.toThrow('nothing');
      });
      expect([await prepared(), await stage.cents()]).toEqual([before, 2]);
    });

    it('streams rows', async () => {
      const ids = () => a.root.pool.query('SELECT id FROM accounts').stream().toArray();
      expect(await a.locked(ids)).toHaveLength(8);
      const late = a.locked(() => overtake().then(ids));
      expect(await outcomeOf(late)).toBe('LOCK_STALE');
    });

    it.each([
      ['DDL', ['BEGIN', ADD], 'CREATE TABLE IF NOT EXISTS other (id int)'],
      ['BEGIN', ['BEGIN', ADD], 'BEGIN'],
      ['LOCK TABLES', ['BEGIN', ADD], 'LOCK TABLES accounts READ'],
      ['SET autocommit', ['SELECT 1', 'SET autocommit = 0', ADD], 'SET autocommit = 1'],
      ['a procedure', ['SELECT 1'], 'CALL book()'],
    ])('checks the commit that %s makes', async (name, before, committing) => {
      await stage.server.query(
        `CREATE PROCEDURE IF NOT EXISTS book() BEGIN START TRANSACTION; ${ADD}; COMMIT; END`,
      );
      const deposit = (pause) =>
        a.locked(async () => {
          for (const sql of before) await a.root.query(sql);
          await pause();
          await a.root.query(committing);
        });
      const tidy = () => a.root.query('ROLLBACK; UNLOCK TABLES; SET autocommit = 1');
      await deposit(() => {}).finally(tidy);
      // With autocommit off, the claim is inside the transaction, and the next holder has to wait.
      const [outcome, cents] = name === 'SET autocommit' ? ['done', 2] : ['LOCK_STALE', 1];
      const late = deposit(() => outcomeOf(overtake(() => b.read(b.root, 1))));
      expect([await outcomeOf(late.finally(tidy)), await stage.cents()]).toEqual([outcome, cents]);
    });
  });
}
