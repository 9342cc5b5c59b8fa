import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import { WithUserAssetLock, attachLocks } from 'nestjs-distributed-lock';
import { createLocks } from 'nestjs-distributed-lock/core';
import {
  defer,
  first as firstOnly,
  firstValueFrom,
  Observable,
  Subject,
  switchMap,
  takeUntil,
} from 'rxjs';
import { hashOf } from '../../../lib/fencing/table.js';
import { gate, until } from '../../support/wait.mjs';
import { CLIENTS } from './clients.js';
import { outcomeOf, stop, useInstances } from './stage.js';

const ADD = 'UPDATE accounts SET cents = cents + 1 WHERE id = 1';
const ROW = `key_hash = '${hashOf('lock:asset:1')}'`;

/** What does not depend on the library, through the plain driver. */
export function describeDriver(stage, dialect) {
  const isPostgres = dialect === 'postgres';
  const open = CLIENTS[isPostgres ? 'pg' : 'mysql2'];
  const rowsOf = (result) => (isPostgres ? result.rows : result[0]);

  describe('on the driver', () => {
    const { a, b, overtake } = useInstances(stage, isPostgres ? 'pg' : 'mysql2', { size: 6 });

    /** Runs `work` on one connection of an instance, and leaves it with no transaction. */
    async function connected(app, work) {
      const connection = await (app.root.connect ?? app.root.getConnection).call(app.root);
      try {
        return await work(connection);
      } finally {
        await connection.query('ROLLBACK');
        connection.release();
      }
    }
    async function begin(connection, mode) {
      if (isPostgres) return connection.query(`BEGIN ${mode}`);
      await connection.query(`SET TRANSACTION ${mode}`);
      return connection.query('START TRANSACTION');
    }

    const WRITES = [
      `SELECT 1; ${ADD}`,
      `/* SELECT */ -- ; \n ${ADD.toLowerCase()};`,
      `SELECT ';', '--'; ${ADD}`,
      `BEGIN; ${ADD}; COMMIT`,
      `SELECT * FROM (SELECT add_cents (1)) AS added`,
      ...(isPostgres
        ? [
            `WITH added AS (${ADD} RETURNING cents) SELECT * FROM added`,
            `SELECT "add_cents"(1)`,
            `SELECT $x$'$x$, E'\\''; ${ADD}`,
            `DO $$ BEGIN ${ADD}; END $$`,
            `DO $$ BEGIN ${ADD}; COMMIT; END $$`,
            `EXPLAIN ANALYZE ${ADD}`,
            `BEGIN ISOLATION LEVEL SERIALIZABLE; ${ADD}; COMMIT`,
            `INSERT INTO accounts VALUES (1, 0) ON CONFLICT (id) DO UPDATE SET cents = accounts.cents + 1`,
          ]
        : [
            `DO add_cents(1)`,
            `SET @added = add_cents(1)`,
            `/*!50000 ${ADD} */`,
            `INSERT INTO accounts VALUES (1, 0) ON DUPLICATE KEY UPDATE cents = cents + 1`,
          ]),
    ];
    it.each(WRITES)('stores %j for the holder, and not for one that is overtaken', async (sql) => {
      await a.locked(() => a.root.query(sql));
      expect(await stage.cents()).toBe(1);
      const late = a.locked(async () => {
        await a.root.query(sql);
        await overtake();
        await a.root.query(sql);
      });
      // The first write is known to be stored.
      expect([await outcomeOf(late), await stage.cents()]).toEqual(['LOCK_LOST', 12]);
    });

    it("gives the same results and the database's own errors", async () => {
      const statements = [
        'SELECT id, cents FROM accounts WHERE id < 3 ORDER BY id',
        'UPDATE accounts SET cents = cents + 1 WHERE id < 4',
        'DELETE FROM accounts WHERE id = 99',
        'INSERT INTO accounts VALUES (1, 0)',
        'UPDATE accounts SET cents = cents + 1 WHERE id = 8; INSERT INTO accounts VALUES (1, 0)',
        'SELECT nothing FROM accounts',
        'UPDAT accounts',
        'BEGIN',
        'SAVEPOINT one',
        'INSERT INTO accounts VALUES (1, 0)',
        'ROLLBACK TO SAVEPOINT one',
        ADD,
        'COMMIT',
        'COMMIT',
        'SELECT sum(cents) AS total FROM accounts',
        'UPDATE accounts SET cents = 0',
      ];
      const run = () =>
        connected(a, async (connection) => {
          const answers: unknown[] = [];
          for (const sql of statements) {
            const answer = await connection.query(sql).catch(({ code }) => code);
            const { command, rowCount, rows } = answer;
            const [first] = isPostgres || typeof answer === 'string' ? [answer] : answer;
            answers.push(command ? { command, rowCount, rows } : (first.info ?? first));
          }
          return answers;
        });
      const unlocked = await run();
      expect(await a.locked(run)).toEqual(unlocked);
    });

    it.each(['REPEATABLE READ', 'SERIALIZABLE'])(
      "runs a holder's overlapping transactions at %s",
      async (level) => {
        await a.locked(() =>
          connected(a, async (outer) => {
            await begin(outer, `ISOLATION LEVEL ${level}`);
            await outer.query(ADD);
            await a.transaction((inner) => a.add(inner, 1, { id: 2 }));
            await a.add(a.root, 1, { id: 2 });
            await outer.query('COMMIT');
          }),
        );
        expect([await stage.cents(1), await stage.cents(2)]).toEqual([1, 2]);
      },
    );

    it.each([
      ['before the last holder began', false],
      ["between the last holder's claim and its commit", true],
    ])('refuses a snapshot from %s', async (_, isBetween) => {
      await connected(a, async (late) => {
        await begin(late, 'ISOLATION LEVEL REPEATABLE READ');
        const snapshot = () => b.locks.detached(() => a.read(late, 1));
        if (!isBetween) await snapshot();
        await b.locked(() =>
          b.add(b.root, 10, { at: (step) => isBetween && step === 'after its read' && snapshot() }),
        );
        const call = a.locked(() => a.add(late, 1));
        await expect(call).rejects.toMatchObject({
          code: 'LOCK_STALE',
          message: expect.stringContaining('snapshot'),
        });
      });
      expect(await stage.cents()).toBe(10);
    });

    it('refuses a snapshot from before a commit that overlapped a rolled-back one', async () => {
      await connected(a, async (late) => {
        await begin(late, 'ISOLATION LEVEL REPEATABLE READ');
        await b.locked(() =>
          connected(b, async (other) => {
            await other.query('BEGIN');
            await b.locks.detached(() => a.read(late, 1));
            await b.add(b.root, 10, { id: 2 });
          }),
        );
        expect(await outcomeOf(a.locked(() => a.read(late, 2)))).toBe('LOCK_STALE');
      });
    });

    it.each([
      ['a string that commits', () => a.locked(() => a.root.query(`BEGIN; ${ADD}; COMMIT`))],
      [
        'a write beside a transaction that was rolled back',
        () =>
          connected(a, async (own) => {
            await own.query('BEGIN');
            await a.locked(() => a.read(own, 1).then(() => a.root.query(ADD)));
          }),
      ],
    ])('refuses a snapshot from before %s', async (_, write) => {
      await a.locked(() => a.read(a.root, 1));
      await connected(b, async (late) => {
        await begin(late, 'ISOLATION LEVEL REPEATABLE READ');
        await b.read(late, 2);
        await write();
        expect(await outcomeOf(b.locked(() => b.read(late, 1)))).toBe('LOCK_STALE');
      });
    });

    it('accepts a snapshot that no holder has outdated', async () => {
      await b.locked(() => b.add(b.root, 10));
      await connected(a, async (tx) => {
        await begin(tx, 'ISOLATION LEVEL REPEATABLE READ');
        await a.read(tx, 2);
        await a.locked(() => a.add(tx, 1));
        await a.locked(() => a.add(tx, 1));
        await tx.query('COMMIT');
      });
      expect(await stage.cents()).toBe(12);
    });

    it('refuses a holder whose claim a rollback undid while an earlier one committed', async () => {
      const { here, reached, resume } = stop();
      const first = b.locked(() =>
        b.add(b.root, 10, { at: (step) => step === 'after its read' && here() }),
      );
      await reached;
      await a.locks.forceUnlock('asset:1');
      const second = connected(a, async (tx) => {
        await tx.query('BEGIN');
        await a.locked(async () => {
          const account = await a.read(tx, 1);
          await tx.query('ROLLBACK');
          resume();
          await first;
          await a.write(tx, { ...account, cents: account.cents + 1 });
        });
      });
      expect([await outcomeOf(second), await stage.cents()]).toEqual(['LOCK_STALE', 10]);
    });

    it('runs read-only transactions, inside the lock and around it', async () => {
      await connected(a, async (tx) => {
        const report = async (around) => {
          await begin(tx, 'READ ONLY');
          const { cents } = await around(() => a.read(tx, 1));
          await expect(around(() => tx.query(ADD))).rejects.toThrow(/read.only/i);
          await tx.query('ROLLBACK');
          await begin(tx, 'READ ONLY');
          await around(() => tx.query(`SELECT ascii('a')`));
          await tx.query('COMMIT');
          return cents;
        };
        expect(await a.locked(() => report((work) => work()))).toBe(0);
        expect(await report(a.locked)).toBe(0);
      });
    });

    it('runs a migration', async () => {
      const steps = [
        'CREATE TABLE notes (id int PRIMARY KEY)',
        'INSERT INTO notes VALUES (1)',
        ...(isPostgres
          ? ['CREATE INDEX CONCURRENTLY ON notes (id)', 'VACUUM notes']
          : ['LOCK TABLES notes WRITE', 'INSERT INTO notes VALUES (2)', 'UNLOCK TABLES']),
        'BEGIN',
        ADD,
        'ALTER TABLE notes ADD note int',
        ADD,
        'COMMIT',
        'DROP TABLE notes',
      ];
      await a.locked(() =>
        connected(a, async (db) => {
          for (const step of steps) await db.query(step);
        }),
      );
      expect(await stage.cents()).toBe(2);
    });

    describe('work that goes on after its call', () => {
      /** The call reads, and ends as `end` says. After the next holder's deposit, `late` runs. */
      async function afterwards(end, late) {
        const [resumed, left] = [gate(), gate()];
        await outcomeOf(
          a.locked(async () => {
            await a.read(a.root, 1);
            left.open([outcomeOf(resumed.promise.then(late))]);
            return end();
          }),
        );
        await b.locked(() => b.add(b.root, 10));
        resumed.open();
        return (await left.promise)[0];
      }
      const fail = () => Promise.reject(new Error('failed'));

      it('is stored if the call returned', async () => {
        expect(
          await afterwards(
            () => {},
            () => a.root.query(ADD),
          ),
        ).toBe('done');
      });

      it('may add a row but change none if the call threw', async () => {
        const insert = () => a.transaction((tx) => tx.query('INSERT INTO accounts VALUES (9, 0)'));
        expect(await afterwards(fail, insert)).toBe('done');
        expect(await afterwards(fail, () => a.root.query(ADD))).toBe('LOCK_STALE');
        expect(await afterwards(fail, () => a.locked(() => a.root.query(ADD)))).toBe('done');
      });

      it('is stored if it was on its way when the call returned', async () => {
        const writes: Promise<unknown>[] = [];
        const call = () =>
          a.locked(() =>
            connected(a, async (db) => {
              await a.read(db, 1);
            }).then(async () => {
              writes.push(a.root.query(ADD));
              await new Promise(setImmediate);
            }),
          );
        await Promise.all(Array.from({ length: 20 }, call));
        await Promise.all(writes);
        expect(await stage.cents()).toBe(20);
      });

      it('is stored if it is slower than the call waits for', async () => {
        let write: any;
        await connected(b, async (blocker) => {
          await blocker.query('BEGIN');
          await blocker.query('UPDATE accounts SET cents = 1 WHERE id = 2');
          await a.locked(async () => {
            write = outcomeOf(a.root.query('UPDATE accounts SET cents = 2 WHERE id = 2'));
            await a.read(a.root, 1);
          });
          await b.locked(() => b.add(b.root, 10));
        });
        expect([await write, await stage.cents(2)]).toEqual(['done', 2]);
      });

      it('can take a lock of its own later, if the call was refused', async () => {
        const resumed = gate();
        let later: any;
        const refused = a.locked(async () => {
          later = resumed.promise.then(() => a.locked(() => a.add(a.root, 1, { id: 2 }), 2));
          await overtake();
          await a.add(a.root, 1);
        });
        expect(await outcomeOf(refused)).toBe('LOCK_STALE');
        resumed.open();
        expect(await outcomeOf(later)).toBe('done');
      });

      it('is refused if the call has said that nothing is stored', async () => {
        const { here, reached, resume } = stop();
        const refused = () =>
          reached.then(() => b.locks.detached(overtake)).then(() => a.add(a.root, 1));
        let sibling: any;
        const batch = a.locks.withLock('batch', () => {
          sibling = a.locked(
            () => a.add(a.root, 1, { id: 2, at: (step) => step === 'after its read' && here() }),
            2,
          );
          return Promise.all([a.locked(refused), sibling]);
        });
        expect(await outcomeOf(batch)).toBe('LOCK_STALE');
        resume();
        expect([await outcomeOf(sibling), await stage.cents(2)]).toEqual(['LOCK_STALE', 0]);
      });

      it('has the next holder wait if it has a transaction open', async () => {
        const { here, reached, resume } = stop();
        let background: any;
        await a.locked(() => {
          background = a.transaction((tx) =>
            a.add(tx, 1, { at: (step) => step === 'after its read' && here() }),
          );
          return reached;
        });
        const next = b.transaction((tx) => b.locked(() => b.add(tx, 10)));
        await until(stage.server.isBlocked);
        resume();
        await background;
        await next;
        expect(await stage.cents()).toBe(11);
      });

      it('is checked if its Observable was unsubscribed', async () => {
        const { here, reached, resume } = stop();
        let work;
        class Streaming {
          @WithUserAssetLock('userId')
          deposit(userId: number): Observable<unknown> {
            const at = (step) => step === 'after its read' && here();
            return defer(() => (work = a.add(a.root, 1, { id: userId, at })));
          }
        }
        const timedOut = new Subject<void>();
        const streaming = attachLocks(new Streaming(), a.locks);
        const deposit = streaming.deposit(1).pipe(takeUntil(timedOut));
        const answer = firstValueFrom(deposit, { defaultValue: 'timed out' });
        await reached;
        timedOut.next();
        await b.locked(() => b.add(b.root, 10));
        resume();
        expect([await answer, await outcomeOf(work)]).toEqual(['timed out', 'LOCK_STALE']);
        expect(await stage.cents()).toBe(10);

        const afterwards = () => b.locked(() => b.add(b.root, 10)).then(() => a.root.query(ADD));
        await firstValueFrom(streaming.deposit(1).pipe(firstOnly(), switchMap(afterwards)));
        expect(await stage.cents()).toBe(22);
      });
    });

    describe('the answer of a call whose lock is lost', () => {
      const lose = () => a.locks.forceUnlock('asset:1');

      it('is its result if no later holder has claimed', async () => {
        expect(await a.locked(() => a.read(a.root, 1).then(lose))).toBe(true);
        await a.locked(() => a.add(a.root, 1, { at: lose }));
        expect(await stage.cents()).toBe(1);
      });

      it('is LOCK_STALE if it stored nothing and was overtaken', async () => {
        const nothing = 'UPDATE accounts SET cents = 1 WHERE id = 99';
        const call = a.locked(() => a.root.query(nothing).then(() => overtake()));
        expect(await outcomeOf(call)).toBe('LOCK_STALE');
      });

      it('is LOCK_STALE if it stored nothing and asserted its lock', async () => {
        const call = a.locks.withLock('asset:1', async (lock) => {
          await a.read(a.root, 1);
          await lose();
          lock.assertHeld();
        });
        expect(await outcomeOf(call)).toBe('LOCK_STALE');
      });

      it('is LOCK_LOST if it stored something and caught the error of a nested call', async () => {
        const call = a.locked(async () => {
          await a.add(a.root, 1).then(lose);
          await a.locked(() => a.add(a.root, 1)).catch(() => {});
        });
        expect([await outcomeOf(call), await stage.cents()]).toEqual(['LOCK_LOST', 1]);
      });

      it('is LOCK_LOST if it touched no database', async () => {
        expect(await outcomeOf(a.locked(lose))).toBe('LOCK_LOST');
      });

      it('is LOCK_LOST if it stored something before a call on another key was refused', async () => {
        const inner = () => a.locked(() => overtake().then(() => a.add(a.root, 1)));
        const outer = a.locked(() => a.add(a.root, 1, { id: 2 }).then(inner), 2);
        expect(await outcomeOf(outer)).toBe('LOCK_LOST');
      });
    });

    it('refuses a call on several keys if one is overtaken, and not the job around it', async () => {
      const transfer = () =>
        a.locks.withLocks(['asset:2', 'asset:1'], async () => {
          await a.read(a.root, 2);
          await b.locks.detached(overtake);
          await a.add(a.root, 1, { id: 2 });
        });
      const job = async () => [await outcomeOf(transfer()), await a.add(a.root, 1, { id: 3 })][0];
      expect(await a.locks.runOnce('job', job, { windowMs: 1 })).toBe('LOCK_STALE');
      expect([await stage.cents(2), await stage.cents(3)]).toEqual([0, 1]);
    });

    it("takes any number of keys, and no other user's row", async () => {
      await stage.server.query(`DELETE FROM ${stage.server.fences}`);
      const transfer = (keys, db = a.root) => a.locks.withLocks(keys, () => a.add(db, 1));
      await transfer(['asset:1', 'asset:2', 'asset:3', 'asset:4']);
      await b.transaction(async (tx) => {
        await b.locked(() => b.read(tx, 3), 3);
        await transfer(['asset:1', 'asset:2', 'asset:4']);
        await a.transaction((own) => transfer(['asset:1', 'asset:2', 'asset:4'], own));
      });
      const many = Array.from({ length: 1000 }, (_, i) => `order:${i}`);
      await transfer(many);
      await a.transaction((own) => transfer(many, own));
      expect(await stage.cents()).toBe(5);
    });

    it('tells those who wait behind a waiting holder of the stalled one', async () => {
      let waiting: any;
      await b.transaction(async (tx) => {
        await b.locked(() => b.read(tx, 1));
        waiting = a.locks.withLock('asset:1', () => a.add(a.root, 1), { waitMs: 30_000 });
        await until(async () =>
          /earlier holder/.test((await b.locks.inspect('asset:1'))?.holders[0].label),
        );
        for (const { locks } of [a, b]) {
          await expect(locks.acquire('asset:1', { waitMs: 0 })).rejects.toThrow(
            "held by 'an earlier holder",
          );
        }
      });
      await waiting;
    });

    it('lets half of the pool wait for a stalled holder, until waitMs', async () => {
      const keys = [1, 2, 3, 4, 5, 6].map((id) => `asset:${id}`);
      await b.transaction(async (tx) => {
        await b.locks.withLocks(keys, () => b.read(tx, 1));
        const errors: any[] = [];
        const calls = keys.map((key) =>
          a.locks.withLock(key, () => a.read(a.root, 1)).catch((error) => errors.push(error)),
        );
        await until(() => errors.length >= 3);
        await a.locked(() => a.add(a.root, 1, { id: 7 }), 7);
        expect(errors).toHaveLength(3);
        await Promise.all(calls);
        expect(errors.map(({ code }) => code)).toEqual(Array(6).fill('LOCK_TIMEOUT'));
        if (isPostgres) {
          const [{ pid }] = rowsOf(await tx.query('SELECT pg_backend_pid() AS pid'));
          expect(errors[5].message).toContain(
            `process ${process.pid}, in PostgreSQL session ${pid} `,
          );
        }
        const inside = a.transaction((other) =>
          a.locks.withLock(keys[0], () => a.read(other, 1), { waitMs: 1 }),
        );
        expect(await outcomeOf(inside)).toBe('LOCK_TIMEOUT');
      });
    });

    describe('a row', () => {
      const update = (set) =>
        stage.server.query(`UPDATE ${stage.server.fences} SET ${set} WHERE ${ROW}`);
      const now = isPostgres ? 'now()' : 'UTC_TIMESTAMP()';
      const deposit = () => outcomeOf(a.locked(() => a.add(a.root, 1)));

      it('with a higher token keeps the user out for one lease', async () => {
        await deposit();
        await update('token = token + 1000000000000');
        expect(await deposit()).toBe('LOCK_STALE');
        await update(`fenced_at = ${now} - INTERVAL '21' SECOND`);
        expect([await deposit(), await deposit(), await stage.cents()]).toEqual([
          'done',
          'done',
          3,
        ]);
      });

      it('that is old still refuses a holder that has lost its lock', async () => {
        const call = a.locked(async () => {
          await overtake();
          await update(`fenced_at = ${now} - INTERVAL '1' DAY`);
          await a.add(a.root, 1);
        });
        expect(await outcomeOf(call)).toBe('LOCK_STALE');
      });

      it('is pruned after 30 days, without harm to a holder', async () => {
        const values = Array.from({ length: 150 }, (_, i) => {
          return `('${hashOf(`old:${i}`)}', 1, ${now} - INTERVAL '${i < 140 ? 31 : 29}' DAY)`;
        });
        const { fences, query } = stage.server;
        await query(`INSERT INTO ${fences} (key_hash, token, fenced_at) VALUES ${values.join()}`);
        const left = async () => (await query(`SELECT 1 FROM ${fences} WHERE token = 1`)).length;
        await a.locked(async () => {
          await a.read(a.root, 1);
          await update(`fenced_at = ${now} - INTERVAL '31' DAY`);
          const other = await stage.boot(b.provider);
          await until(async () => (await left()) === 10);
          await other.close();
          await a.add(a.root, 1);
        });
        expect([await left(), await stage.cents()]).toEqual([10, 1]);
      });
    });

    it("works under OpenTelemetry's instrumentation", async () => {
      const program = fileURLToPath(new URL('traced.mjs', import.meta.url));
      const { stdout } = await promisify(execFile)(process.execPath, [
        program,
        stage.redis.url,
        stage.server.url,
      ]);
      expect(JSON.parse(stdout)).toEqual({ code: 'LOCK_STALE', isTraced: true, open: 0 });
      expect(await stage.cents()).toBe(1);
    }, 60_000);

    it('creates a table that is missing, when several instances start at once or later', async () => {
      await stage.server.query(
        isPostgres ? 'DROP SCHEMA nest_lock_fencing CASCADE' : 'DROP TABLE nest_lock_fences',
      );
      const clients = await Promise.all([1, 2, 3, 4].map(() => open(stage.server, 1)));
      const apps = await Promise.all(clients.map(({ provider }) => stage.boot(provider)));
      // Nest has one logger in a process.
      expect(apps.flatMap(({ logs }) => logs).filter((line) => /fence/.test(line))).toEqual(
        Array(4).fill(expect.stringContaining('nest_lock_fences')),
      );
      await Promise.all([...apps, ...clients].map((one) => one.close()));
      for (const call of [a.locked, (work) => a.transaction((tx) => a.locked(() => work(tx)))]) {
        await stage.server.query(`DROP TABLE ${stage.server.fences}`);
        await call((db = a.root) => a.add(db, 1));
      }
      expect(await stage.cents()).toBe(2);
    });

    it('fences what createLocks or addDatabase is given, and nothing with database: false', async () => {
      const client = await open(stage.server, 2);
      const redis = stage.redis.url;
      async function lateDeposit(locks) {
        const call = locks.withLock('asset:1', async () => {
          const { cents } = await client.read(client.root, 1);
          await overtake();
          await client.write(client.root, { id: 1, cents: cents + 1 });
        });
        const outcome = await outcomeOf(call);
        await locks.close?.();
        return [outcome, await stage.cents()];
      }
      const given = createLocks({
        redis,
        database: [client.provider],
        logger: { warn() {}, error() {} },
      });
      expect(await lateDeposit(given)).toEqual(['LOCK_STALE', 10]);
      const app = await stage.boot(client.provider, { database: false });
      expect(await lateDeposit(app.locks)).toEqual(['LOCK_LOST', 11]);
      await app.locks.addDatabase(client.provider);
      expect(await lateDeposit(app.locks)).toEqual(['LOCK_STALE', 21]);
      await app.close();

      const pool = client.provider.pool ?? client.provider;
      await connected(client, async (one) => {
        const patched = [pool, one.connection?.addCommand ? one.connection : one].flatMap(
          Object.getOwnPropertyNames,
        );
        expect(
          patched.filter((name) => /^(connect|getConnection|query|addCommand)$/.test(name)),
        ).toEqual([]);
      });
      await client.close();
    });
  });
}
