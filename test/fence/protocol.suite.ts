import { afterEach, beforeEach, describe, expect, it } from '@jest/globals';
import { fenceSchema, LockConfigError, StaleTokenError } from 'nestjs-distributed-lock';
import { fenceByHand } from '../../lib/fencing/explicit/fence.js';
import { until } from '../support/wait.mjs';

export const LEASE_MS = 20_000;

/** A `fence(tx)` for one holder with these tokens, which asked for its keys `ageMs` ago. */
export function holder(tokensByKey, ageMs = 0) {
  const call = { startedAt: performance.now() - ageMs, settings: { leaseMs: LEASE_MS } };
  const holds: any[] = Object.entries(tokensByKey).map(([key, token]) => {
    return { key, token, call, root: { call } };
  });
  return (tx) => fenceByHand(tx, { keyPrefix: 'lock:', holds, adopt: async () => false });
}

/** An empty fence table, and account 1 with a balance of 100. */
export async function reset(database, dialect) {
  await database.query('DROP TABLE IF EXISTS nest_lock_fences, accounts');
  await database.query(fenceSchema(dialect));
  await database.query(`CREATE TABLE accounts (
    id bigint PRIMARY KEY, balance bigint NOT NULL DEFAULT 0, fence bigint NOT NULL DEFAULT 0)`);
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
      connection,
      fence: (byKey) => holder(byKey)(connection),
      async read() {
        const answer = await connection.query('SELECT balance FROM accounts WHERE id = 1');
        return Number(database.rowsOf(answer)[0].balance);
      },
      write: (balance) => connection.query(`UPDATE accounts SET balance = ${balance} WHERE id = 1`),
      commit: () => connection.query('COMMIT'),
    };
  }
  async function commit(fence) {
    const tx = await begin();
    await fence(tx.connection);
    await tx.commit();
  }
  const commitFence = (byKey) => commit(holder(byKey));
  const age = (seconds) =>
    database.query(
      `UPDATE nest_lock_fences SET fenced_at = fenced_at - INTERVAL '${seconds}' SECOND`,
    );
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

  it.each([1, 1000])('takes %d keys, and holds up no other key', async (length) => {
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

  describe('when tokens have fallen', () => {
    beforeEach(() => commitFence({ a: 100 }));

    it('refuses the lower token for one lease, and then records it', async () => {
      await age(LEASE_MS / 1000 - 5);
      await expect(commitFence({ a: 1 })).rejects.toThrow(StaleTokenError);
      await age(7);
      await commitFence({ a: 1 });
      expect(await stored()).toEqual([1]);
    });

    it('refuses a holder that was paused for longer than the row is old', async () => {
      await age(3600);
      await expect(commit(holder({ a: 1 }, 3700_000))).rejects.toThrow(StaleTokenError);
    });

    it('refuses a holder whose statement was held up on its way', async () => {
      const stale = holder({ a: 1 });
      await commitFence({ a: 100 });
      await age(LEASE_MS / 1000);
      const { connection } = await begin();
      const slow = async (sql) => {
        if (/WHEN '/.test(sql)) await until(() => Date.now() > heldUntil);
        return connection.query(sql);
      };
      const heldUntil = Date.now() + 1500;
      await expect(stale({ [dialect]: slow })).rejects.toThrow(StaleTokenError);
    });

    it('refuses the higher token once a lower one has replaced it', async () => {
      const paused = holder({ a: 101 });
      await commit(paused);
      await age(60);
      await commitFence({ a: 1 });
      // As if the pause had taken that minute.
      await age(-5);
      await expect(commit(paused)).rejects.toThrow(StaleTokenError);
    });

    it('takes a holder’s second try after it has rolled back its first', async () => {
      const next = holder({ a: 101 });
      const tx = await begin();
      await next(tx.connection);
      await tx.query('ROLLBACK');
      await commit(next);
      expect(await stored()).toEqual([101]);
    });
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

    it('uses the oldest fence table, whatever the search path', async () => {
      await database.query(`CREATE SCHEMA "a 'tenant'";
        CREATE TABLE "a 'tenant'".nest_lock_fences (LIKE nest_lock_fences INCLUDING ALL)`);
      const asTenant = async (token) => {
        const tx = await begin(undefined, `SET search_path = "a 'tenant'"`);
        await tx.fence({ a: token }).finally(tx.commit);
      };
      try {
        await commitFence({ a: 2 });
        await expect(asTenant(1)).rejects.toThrow(StaleTokenError);
        await database.query('DROP TABLE nest_lock_fences');
        await asTenant(3);
        await expect(commitFence({ a: 2 })).rejects.toThrow(StaleTokenError);
      } finally {
        await database.query(`DROP SCHEMA "a 'tenant'" CASCADE`);
      }
    });

    it('does not take a row-level-security policy for a read before the fence', async () => {
      await database.query(`CREATE ROLE app; GRANT ALL ON nest_lock_fences, accounts TO app;
        ALTER TABLE nest_lock_fences ENABLE ROW LEVEL SECURITY;
        CREATE POLICY members ON nest_lock_fences USING (EXISTS (SELECT FROM accounts))`);
      const tx = await begin(undefined, 'SET ROLE app');
      await tx.fence({ a: 1 });
      await tx.commit();
      expect(await stored()).toEqual([1]);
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

    it('refuses to be prepared, which would use up the server’s prepared statements', async () => {
      const { connection } = await begin();
      const fence = holder({ a: 1 })({ mysql: (sql) => connection.execute(sql) });
      await expect(fence).rejects.toThrow('use query(), not execute()');
    });

    it('lets nothing be written after a fence that timed out', async () => {
      await (await begin()).fence({ a: 1 });
      const tx = await begin(undefined, 'SET innodb_lock_wait_timeout = 1');
      await expect(tx.fence({ a: 2 })).rejects.toMatchObject({ code: 'ER_LOCK_WAIT_TIMEOUT' });
      await expect(tx.write(0)).rejects.toThrow('READ ONLY');
    });
  }
}
