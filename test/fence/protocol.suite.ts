import { afterEach, beforeEach, describe, expect, it } from '@jest/globals';
import { fenceSchema, LockConfigError, StaleTokenError } from 'nestjs-distributed-lock';
import { recordTokens } from '../../lib/fencing/explicit/fence.js';
import { until } from '../support/wait.mjs';
import { examples } from './manual.js';

export const tokensOf = (byKey) =>
  Object.entries<number>(byKey).map(([key, token]) => ({ key, storeKey: `lock:${key}`, token }));

/** An empty fence table, and account 1 with a balance of 100. */
export async function reset(database, dialect) {
  await database.query('DROP TABLE IF EXISTS nest_lock_fences, accounts');
  await database.query(fenceSchema(dialect));
  await database.query(examples('docs/fencing.md', 'CREATE TABLE accounts')[0]);
  await database.query('INSERT INTO accounts (id, balance) VALUES (1, 100)');
}

export async function balances(database) {
  const rows = await database.query('SELECT balance FROM accounts ORDER BY id');
  return rows.map(({ balance }) => Number(balance));
}

/** What the database decides, on plain connections. `current()` gives the running database. */
export function describeProtocol(dialect, current) {
  let database, open;
  beforeEach(async () => {
    [database, open] = [current(), []];
    await reset(database, dialect);
  });
  afterEach(() => Promise.all(open.map((connection) => connection.end())));

  async function begin(isolation?, setUp?) {
    const connection = await database.connect();
    open.push(connection.on('error', () => {}));
    const session = dialect === 'mysql' ? 'SESSION' : 'SESSION CHARACTERISTICS AS';
    if (isolation)
      await connection.query(`SET ${session} TRANSACTION ISOLATION LEVEL ${isolation}`);
    if (setUp) await connection.query(setUp);
    await connection.query('BEGIN');
    return {
      query: (sql) => connection.query(sql),
      fence: (byKey) => recordTokens(connection, tokensOf(byKey)),
      async read() {
        const answer = await connection.query('SELECT balance FROM accounts WHERE id = 1');
        return Number(database.rowsOf(answer)[0].balance);
      },
      write: (balance) => connection.query(`UPDATE accounts SET balance = ${balance} WHERE id = 1`),
      commit: () => connection.query('COMMIT'),
    };
  }
  async function commitFence(byKey) {
    const tx = await begin();
    await tx.fence(byKey);
    await tx.commit();
  }
  const stored = async () =>
    (await database.query('SELECT token FROM nest_lock_fences ORDER BY token')).map(({ token }) =>
      Number(token),
    );

  describe.each(['READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE'])('at %s', (isolation) => {
    const seesCommit = dialect === 'mysql' || isolation === 'READ COMMITTED';

    it('refuses a lower token, even if the caller carries on and commits', async () => {
      await commitFence({ a: 2 });
      const stale = await begin(isolation);
      await stale.query('INSERT INTO accounts (id) VALUES (2)');
      const refusal = stale.fence({ a: 1 });
      await expect(refusal).rejects.toBeInstanceOf(StaleTokenError);
      await expect(refusal).rejects.toMatchObject({ code: 'LOCK_STALE', key: 'a' });
      await expect(stale.write(0)).rejects.toThrow(/aborted|READ ONLY/);
      await stale.commit();
      expect(await balances(database)).toEqual([100]);
      expect(await stored()).toEqual([2]);

      await stale.write(5);
      expect(await balances(database)).toEqual([5]);
    });

    it('makes the next holder wait for one that has fenced', async () => {
      await commitFence({ a: 1 });
      const [first, second] = [await begin(isolation), await begin(isolation)];
      await first.fence({ a: 2 });
      const outcome = second.fence({ a: 3 }).then(
        () => second.read(),
        (error) => error.code,
      );
      await until(database.isBlocked);
      await first.write(90);
      await first.commit();
      expect(await outcome).toBe(seesCommit ? 90 : '40001');
    });

    it('refuses a lower token that waited for the higher one', async () => {
      const [stale, next] = [await begin(isolation), await begin(isolation)];
      await next.fence({ a: 2 });
      const outcome = stale.fence({ a: 1 }).catch((error) => error.code);
      await until(database.isBlocked);
      await next.commit();
      expect(await outcome).toBe(seesCommit ? 'LOCK_STALE' : '40001');
    });

    it('lets a transaction fence again after its reads, with more keys too', async () => {
      await commitFence({ a: 1, b: 1 });
      const tx = await begin(isolation);
      await tx.fence({ a: 2 });
      await tx.write((await tx.read()) + 1);
      await tx.fence({ a: 2 });
      await tx.fence({ a: 2, b: 3, c: 4 });
      await tx.commit();
      expect([await balances(database), await stored()]).toEqual([[101], [2, 3, 4]]);
    });
  });

  it.each([
    ['has a row', { a: 1 }],
    ['is new', { other: 1 }],
    ["has the earlier holder's token already", { a: 2 }],
  ])('refuses a fence after a read that is out of date, if the key %s', async (_, earlier) => {
    await commitFence(earlier);
    const [first, late] = [await begin(), await begin()];
    await first.fence({ a: 2 });
    await first.write(90);
    expect(await late.read()).toBe(100);
    await first.commit();
    const refusal = late.fence({ a: 3 });
    await expect(refusal).rejects.toBeInstanceOf(LockConfigError);
    await expect(refusal).rejects.toThrow('the first statement of the transaction');
    await expect(late.write(150)).rejects.toThrow(/aborted|READ ONLY/);
  });

  it('lets the next holder in once the database ends an idle transaction', async () => {
    const paused = await begin();
    await paused.fence({ a: 1 });
    await paused.write(0);
    const mysql = process.env.MYSQL_SERVER ? 'wait_timeout' : 'idle_transaction_timeout';
    await paused.query(
      `SET ${dialect === 'mysql' ? mysql : 'idle_in_transaction_session_timeout'} = 1`,
    );
    await commitFence({ a: 2 });
    await expect(paused.commit()).rejects.toThrow();
    expect(await balances(database)).toEqual([100]);
  });

  it('lets one holder commit several transactions', async () => {
    await commitFence({ a: Number.MAX_SAFE_INTEGER });
    await commitFence({ a: Number.MAX_SAFE_INTEGER });
    await expect(commitFence({ a: Number.MAX_SAFE_INTEGER - 1 })).rejects.toThrow(StaleTokenError);
  });

  it('records none of several tokens if one is stale', async () => {
    await commitFence({ b: 5 });
    const refusal = commitFence({ a: 9, b: 4, c: 9 });
    await expect(refusal).rejects.toThrow(
      dialect === 'mysql' ? `'a', or of another lock of this call,` : `holder of 'b' has`,
    );
    expect(await stored()).toEqual([5]);
  });

  it('tells apart keys that a collation, a length limit or a quote would confuse', async () => {
    const long = 'x'.repeat(1023);
    const keys = ['a', 'A', 'a ', 'á', 'a\0', 'a\0b', `a'); --`, 'a\\', '?', '$1', '😀', '😁'];
    const all = [...keys, `${long}1`, `${long}2`];
    for (const [i, key] of all.entries()) await commitFence({ [key]: 100 - i });
    expect(await stored()).toHaveLength(all.length);
  });

  it.each([1, 3, 1000])('takes %d keys, and holds up no other key', async (length) => {
    const many = (token) =>
      Object.fromEntries(Array.from({ length }, (_, i) => [`key:${1000 + i}`, token]));
    await commitFence({ ...many(1), other: 1 });
    const tx = await begin();
    await tx.fence(many(2));
    await commitFence({ fresh: 2, other: 2 });
    await tx.commit();
    expect(await stored()).toEqual(Array(length + 2).fill(2));
  });

  it('stores the documented format', async () => {
    await commitFence({ 'asset:1': 1767225600000001 });
    const now = dialect === 'mysql' ? 'UTC_TIMESTAMP()' : 'now()';
    const rows = await database.query(`SELECT key_hash, concat(token, '') AS token
      FROM nest_lock_fences WHERE fenced_at BETWEEN ${now} - INTERVAL '1' MINUTE AND ${now}`);
    const key_hash = '35fd6d98d06a76310ab9663b79ab885604dae2bf514148c8d663f329512af5b5';
    expect(rows).toEqual([{ key_hash, token: '1767225600000001' }]);
  });

  it('prunes only the rows that no fence has touched for 30 days', async () => {
    await commitFence({ idle: 1, busy: 2 });
    await database.query(`UPDATE nest_lock_fences SET fenced_at = now() - INTERVAL '31' DAY`);
    await commitFence({ busy: 2 });
    await database.query(examples('docs/fencing.md', 'DELETE FROM')[0]);
    expect(await stored()).toEqual([2]);
  });

  if (dialect === 'postgres') {
    it('refuses every fence after a read, on a connection that has fenced before too', async () => {
      const tx = await begin();
      await tx.fence({ a: 1 });
      await tx.query('COMMIT; BEGIN');
      await tx.read();
      await expect(tx.fence({ a: 2 })).rejects.toThrow('the first statement');
    });

    it('allows a late fence after set_config, or when told to', async () => {
      const tx = await begin();
      await tx.query(`SELECT set_config('app.tenant', '7', true)`);
      await tx.fence({ a: 1 });
      await tx.query('COMMIT; BEGIN; SET LOCAL nest_lock.allow_late_fence = true');
      await tx.read();
      await tx.fence({ a: 2 });
      await tx.commit();
      expect(await stored()).toEqual([2]);
    });

    it('finds the row of a key with the documented query', async () => {
      await commitFence({ 'asset:1': 1, 'asset:2': 2 });
      const [find] = examples('docs/fencing.md', 'sha256');
      expect(await database.query(find)).toMatchObject([{ token: '1' }]);
    });
  } else {
    it.each(['', 'NO_UNSIGNED_SUBTRACTION', 'ANSI,TRADITIONAL'])(
      `refuses a lower token under sql_mode '%s'`,
      async (mode) => {
        await commitFence({ a: 2, b: 2 });
        const tx = await begin(undefined, `SET sql_mode = '${mode}'`);
        await tx.fence({ a: 2 });
        await expect(tx.fence({ a: 2, b: 1 })).rejects.toThrow(StaleTokenError);
      },
    );

    it('lets nothing be written after a fence that timed out', async () => {
      await (await begin()).fence({ a: 1 });
      const tx = await begin(undefined, 'SET innodb_lock_wait_timeout = 1');
      await expect(tx.fence({ a: 2 })).rejects.toMatchObject({ code: 'ER_LOCK_WAIT_TIMEOUT' });
      await expect(tx.write(0)).rejects.toThrow('READ ONLY');
    });
  }
}
