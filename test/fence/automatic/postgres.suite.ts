import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { describe, expect, it } from '@jest/globals';
import { fenceSchema } from 'nestjs-distributed-lock';
import pg from 'pg';
import copy from 'pg-copy-streams';
import Cursor from 'pg-cursor';
import QueryStream from 'pg-query-stream';
import { hashOf } from '../../../lib/fencing/table.js';
import { freePort, gate, until } from '../../support/wait.mjs';

import { outcomeOf, useInstances } from './stage.js';

/** What only PostgreSQL has. */
export function describePostgres(stage) {
  describe('on pg', () => {
    const { a, b, overtake } = useInstances(stage, 'pg');
    async function connected(work) {
      const client = await a.root.connect();
      return work(client).finally(() => client.release());
    }

    const STREAMS = {
      'a cursor': async (client) => {
        await client.query(new Cursor('SELECT 1')).close();
        const cursor = client.query(new Cursor('SELECT id FROM accounts'));
        return (await cursor.read(3).finally(() => cursor.close())).length;
      },
      'a stream': async (client) =>
        (
          await client
            .query(new QueryStream('SELECT md5(id::text) FROM accounts LIMIT 3'))
            .toArray()
        ).length,
      COPY: async (client) => {
        await pipeline(
          Readable.from(['9\t3\n']),
          client.query(copy.from('COPY accounts FROM STDIN')),
        );
        return stage.cents(9);
      },
      callbacks: (client) =>
        new Promise((resolve, reject) => {
          client.query('SELECT 1', () =>
            client.query('UPDATE accounts SET cents = $1 WHERE id < 4', [1], (error, result) =>
              error ? reject(error) : resolve(result.rowCount),
            ),
          );
        }),
    };
    it.each(Object.entries(STREAMS))('runs %s, unless the holder is overtaken', async (_, use) => {
      expect(await a.locked(() => connected(use))).toBe(3);
      const late = a.locked(() => overtake().then(() => connected(use)));
      expect(await outcomeOf(late)).toBe('LOCK_STALE');
    });

    it("keeps the transaction's role and lock_timeout", async () => {
      await stage.server.query(
        'CREATE ROLE customer; GRANT SELECT, UPDATE ON accounts TO customer',
      );
      const asCustomer = (around) =>
        a.transaction(async (tx) => {
          await tx.query(`SET LOCAL ROLE customer; SET LOCAL lock_timeout = '7s'`);
          await around(() => a.add(tx, 1));
          return (await tx.query(`SELECT current_user, current_setting('lock_timeout')`)).rows;
        });
      const settings = [{ current_user: 'customer', current_setting: '7s' }];
      expect(await asCustomer(a.locked)).toEqual(settings);
      expect(await a.locked(() => asCustomer((work) => work()))).toEqual(settings);
      await connected(async (client) => {
        await a.locked(async () => {
          await a.add(client, 1);
          await a.locks.detached(() => client.query('SET ROLE customer'));
          await a.add(client, 1);
        });
        await a.locked(() => a.add(client, 1));
        await client.query('RESET ROLE');
      });
      expect(await stage.cents()).toBe(5);
    });

    it('reports a deferred constraint, a serialization failure and a timeout as they are', async () => {
      await stage.server.query(
        'CREATE TABLE codes (code int UNIQUE DEFERRABLE INITIALLY DEFERRED)',
      );
      await a.locked(() =>
        connected(async (client) => {
          expect(await outcomeOf(client.query('INSERT INTO codes VALUES (1), (1)'))).toBe('23505');
          const slow = { text: 'INSERT INTO codes SELECT 1 FROM pg_sleep(0.3)', query_timeout: 50 };
          expect(await outcomeOf(client.query(slow))).toBe('Query read timeout');
          await client.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
          await stage.server.query('UPDATE accounts SET cents = 5');
          expect(await outcomeOf(a.add(client, 1))).toBe('40001');
          expect((await client.query('COMMIT')).command).toBe('ROLLBACK');
        }),
      );
    });

    describe('refuses a snapshot from before a commit that was made beside another transaction,', () => {
      const STUCK = 'UPDATE accounts SET cents = 1 FROM pg_advisory_xact_lock(7) WHERE id = 3';

      it.each([
        'a third connection',
        'that transaction',
        'that transaction, while another commits later,',
      ])('though a statement on %s outlasts the call', async (where) => {
        const [sibling, next] = [await a.root.connect(), await b.root.connect()];
        const takeSnapshot = () => next.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
        await stage.server.query('SELECT pg_advisory_lock(7)');
        const other = where.includes('later') ? await a.root.connect() : undefined;
        let stuck = Promise.resolve();
        const call = a.locked(async () => {
          await sibling.query('BEGIN');
          await a.write(sibling, { id: 2, cents: 1 });
          if (other) await other.query('BEGIN').then(() => a.write(other, { id: 4, cents: 1 }));
          else await a.locks.detached(takeSnapshot);
          await a.write(a.root, { id: 1, cents: 70 });
          stuck = outcomeOf((where.includes('third') ? a.root : sibling).query(STUCK));
          await until(stage.server.isBlocked);
          throw new Error('failed');
        });
        expect(await outcomeOf(call)).toBe('failed');
        if (other) await takeSnapshot().then(() => other.query('COMMIT'));
        // Its commit frees the row, if the call's end has locked that.
        if (where.includes('third')) await sibling.query('COMMIT');

        const outcome = await outcomeOf(b.locked(() => b.read(next, 1)));
        await stage.server.query('SELECT pg_advisory_unlock(7)');
        await stuck;
        for (const client of [sibling, next, other]) client?.release(true);
        expect(outcome).toBe('LOCK_STALE');
      });
    });

    describe('at the end of a hold with a transaction left open,', () => {
      const BEGIN = 'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1';

      /** The next holder has its snapshot before `work`, and then reads. */
      async function outcomeOfNextAfter(work) {
        const [sibling, next] = [await a.root.connect(), await b.root.connect()];
        await work(sibling, () => a.locks.detached(() => next.query(BEGIN)));
        sibling.release(true);
        const outcome = await outcomeOf(b.locked(() => b.read(next, 1)));
        next.release(true);
        return outcome;
      }

      it('records an earlier commit, though that transaction never ends', async () => {
        const outcome = await outcomeOfNextAfter((sibling, takeSnapshot) =>
          a.locked(async () => {
            await sibling.query('BEGIN').then(takeSnapshot);
            await a.write(a.root, { id: 1, cents: 70 });
          }),
        );
        expect(outcome).toBe('LOCK_STALE');
      });

      it('records a commit that was still under way', async () => {
        await stage.server.query(`CREATE TABLE slow (id int);
          CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
          CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON slow INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION wait();
          SELECT pg_advisory_lock(7)`);
        const outcome = await outcomeOfNextAfter(async (sibling, takeSnapshot) => {
          let write = Promise.resolve();
          const call = a.locked(async () => {
            await sibling.query('BEGIN').then(takeSnapshot);
            write = a.root.query('INSERT INTO slow VALUES (1)');
            await until(stage.server.isBlocked);
            await sibling.query('ROLLBACK');
            throw new Error('failed');
          });
          expect(await outcomeOf(call)).toBe('failed');
          await stage.server.query('SELECT pg_advisory_unlock(7)');
          await write;
        });
        expect(outcome).toBe('LOCK_STALE');
      });
    });

    it('runs parallel transactions in a joined call that starts after its holder has ended', async () => {
      const [firstMayEnd, bothBegun] = [gate(), gate()];
      let begun = 0;
      const deposit = (id) =>
        connected(async (client) => {
          await client.query('BEGIN ISOLATION LEVEL REPEATABLE READ');
          await a.add(client, 1, { id });
          if (++begun === 2) bothBegun.open();
          await bothBegun.promise;
          if (id === 2) await until(async () => (await stage.cents(1)) === 1);
          await client.query('COMMIT');
        });
      let calls: Promise<string>[] = [];
      await a.locked(() =>
        a.locks.reenter(async () => {
          const works = [() => firstMayEnd.promise, () => Promise.all([1, 2].map(deposit))];
          calls = works.map((work) => outcomeOf(a.locked(work)));
        }),
      );
      firstMayEnd.open();
      expect(await Promise.all(calls)).toEqual(['done', 'done']);
    });

    it('logs that a full pool kept it from looking up an idempotency key', async () => {
      const clients = await Promise.all([1, 2, 3, 4].map(() => a.root.connect()));
      const call = a.locks.withLock('asset:1', () => {}, { idempotencyKey: 'full', waitMs: 0 });
      const outcome = await outcomeOf(call);
      for (const client of clients) client.release();
      // Nest has one logger for the process, which is that of the last app.
      expect([outcome, b.logs.at(-1)]).toEqual([
        'LOCK_UNAVAILABLE',
        expect.stringContaining('No connection of pg was free'),
      ]);
    });

    it("checks a write beside the holder's own transaction, once the database has ended that", async () => {
      const client = (await a.root.connect()).on('error', () => {});
      const { rows } = await client
        .query('BEGIN; SELECT pg_backend_pid() AS pid')
        .then((all) => all[1]);
      const call = a.locked(async () => {
        const { cents } = await a.read(client, 1);
        await stage.server.query(`SELECT pg_terminate_backend(${rows[0].pid}, 5000)`);
        await overtake();
        await a.write(a.root, { id: 1, cents: cents + 1 });
      });
      expect([await outcomeOf(call), await stage.cents()]).toEqual(['LOCK_STALE', 10]);
      client.release(true);
    });

    it("commits a holder's transactions when one commit waits for the other", async () => {
      await stage.server.query(
        'CREATE TABLE cards (owner int REFERENCES accounts DEFERRABLE INITIALLY DEFERRED)',
      );
      await a.locked(() =>
        connected(async (first) => {
          await first.query('BEGIN; SELECT FROM accounts FOR UPDATE');
          const second = a.root.query('INSERT INTO cards VALUES (1)');
          await until(stage.server.isBlocked);
          await Promise.all([first.query('COMMIT'), second]);
        }),
      );
      expect(await stage.server.query('DELETE FROM cards RETURNING owner')).toEqual([{ owner: 1 }]);
    });

    it('fails a write whose session ends at its commit, with no error event to crash on', async () => {
      await stage.server.query(`CREATE TABLE doomed (id int);
        CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql
          AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(5); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER dies AFTER INSERT ON doomed INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION die()`);
      const insert = () => connected((client) => client.query('INSERT INTO doomed VALUES (1)'));
      expect(await outcomeOf(a.locked(insert))).toBe('57P01');
    });

    it("takes few of the server's locks, however many users one transaction has", async () => {
      await a.transaction(async (tx) => {
        for (let id = 1; id <= 30; id++) await a.locked(() => a.read(tx, 1), id);
        expect(
          await stage.server.query(`SELECT FROM pg_locks WHERE locktype = 'advisory'`),
        ).toHaveLength(8);
      });
    });

    it('takes two pools on one database for one', async () => {
      const app = await stage.boot({ first: a.provider, second: b.provider });
      await a.transaction((tx) =>
        app.locked(() => a.add(tx, 1).then(() => b.add(b.root, 1, { id: 2 }))),
      );
      await app.close();
      expect([await stage.cents(1), await stage.cents(2)]).toEqual([1, 1]);
    });
  });

  describe('with a read replica', () => {
    // The "replica" is an empty database, so a query that goes there fails.
    const REPLICATED = {
      async TypeORM(master, slave) {
        const { DataSource } = await import('typeorm');
        const replication = { master: { url: master }, slaves: [{ url: slave }] };
        const provider = await new DataSource({
          type: 'postgres',
          driver: pg,
          replication,
        }).initialize();
        const read = () =>
          provider.createQueryBuilder().select().from('accounts', 'a').getRawMany();
        return { provider, read, close: () => provider.destroy() };
      },
      async Drizzle(...urls) {
        const { drizzle } = await import('drizzle-orm/node-postgres');
        const { pgTable, integer, withReplicas } = await import('drizzle-orm/pg-core');
        const pools = urls.map((connectionString) => new pg.Pool({ connectionString }));
        const [primary, replica] = pools.map((client) => drizzle({ client }));
        const provider = withReplicas(primary, [replica]);
        const read = async () => provider.select().from(pgTable('accounts', { id: integer() }));
        return { provider, read, close: () => Promise.all(pools.map((pool) => pool.end())) };
      },
      async Sequelize(...urls) {
        const { Sequelize } = await import('sequelize');
        const [write, replica] = urls
          .map((url) => new URL(url))
          .map(({ port, pathname }) => {
            return { host: '127.0.0.1', port, username: 'wallet', database: pathname.slice(1) };
          });
        const replication = { write, read: [replica] };
        const provider = new Sequelize({ dialect: 'postgres', logging: false, replication });
        const read = () => provider.query('SELECT * FROM accounts', { type: 'SELECT' });
        return { provider, read, close: () => provider.close() };
      },
      async MikroORM(clientUrl, replica) {
        const { MikroORM, EntitySchema } = await import('@mikro-orm/postgresql');
        const properties = { id: { type: 'number', primary: true } };
        const entities = [new EntitySchema({ name: 'accounts', properties })];
        const replicas = [{ clientUrl: replica, dbName: replica.split('/').pop() }];
        const provider = await MikroORM.init({ clientUrl, entities, replicas });
        return {
          provider,
          read: () => provider.em.fork().findAll('accounts'),
          close: () => provider.close(),
        };
      },
    };
    it.each(Object.entries(REPLICATED))(
      '%s reads from the primary under a lock',
      async (_, open) => {
        const { provider, read, close } = await open(
          stage.server.url,
          (await stage.server.server.createDatabase()).url,
        );
        const app = await stage.boot(provider);
        const outcomes = [await outcomeOf(app.locked(read)), await outcomeOf(read())];
        await app.close().then(close);
        expect(outcomes).toEqual(['done', expect.not.stringMatching('done')]);
      },
    );
  });

  describe('at boot', () => {
    async function boot(config, work = async (_app, _pool) => {}) {
      const pool = new pg.Pool(config);
      try {
        const app = await stage.boot(pool);
        await work(app, pool).finally(app.close);
        return app.logs;
      } finally {
        await pool.end();
      }
    }
    const write = (app, pool) => app.locked(() => pool.query('CREATE TEMP TABLE scratch ()'));

    it("uses the app's own table, whatever each tenant's search_path", async () => {
      const { url, query } = await stage.server.server.createDatabase();
      await query(`CREATE SCHEMA "one's"; CREATE SCHEMA two; SET search_path = "one's";
        ${fenceSchema('postgres')}; SET search_path = two; ${fenceSchema('postgres')}`);
      const logs = await boot({ connectionString: url, options: '-c search_path=two' }, write);
      expect(logs).toContainEqual(expect.stringContaining('and not two.nest_lock_fences'));
      expect(await query(`SELECT key_hash FROM "one's".nest_lock_fences`)).toEqual([
        { key_hash: hashOf('lock:asset:1') },
      ]);
      expect(await query(`SELECT FROM pg_namespace WHERE nspname LIKE 'nest_lock%'`)).toEqual([]);
    });

    it('gives a role that may not create the table the SQL that cures it', async () => {
      const { url, query } = await stage.server.server.createDatabase();
      await query(`CREATE ROLE clerk LOGIN PASSWORD 'secret'`);
      const config = { connectionString: url.replace('wallet@', 'clerk:secret@') };
      const error = await boot(config).catch((cause) => cause);
      expect(error).toMatchObject({
        code: 'LOCK_CONFIG',
        message: expect.stringContaining('permission denied'),
      });
      await query(
        error.message.slice(error.message.indexOf('\n')).replaceAll('your_role', 'clerk'),
      );
      expect(await boot(config, write)).toContainEqual(
        expect.stringContaining('nest_lock_fencing.'),
      );
    });

    it('goes on while the database is down, and fences it when it is back', async () => {
      const { url, query } = await stage.server.server.createDatabase();
      const config = {
        host: '127.0.0.1',
        port: await freePort(),
        user: 'wallet',
        database: url.split('/').pop(),
      };
      const logs = await boot(config, (app, pool) => {
        pool.options.port = stage.server.server.port;
        return write(app, pool);
      });
      expect(logs).toContainEqual(expect.stringContaining('pg (not checked yet)'));
      expect(await query('SELECT FROM nest_lock_fencing.nest_lock_fences')).toHaveLength(1);
    });

    it.each([false, true])(
      "reads through a replica's pool, which has a table: %s",
      async (hasTable) => {
        const { url, query } = await stage.server.server.createDatabase();
        if (hasTable) await query(fenceSchema('postgres'));
        await boot(
          { connectionString: url, options: '-c default_transaction_read_only=on' },
          async (app, pool) => {
            await app.locked(async () => {
              expect((await pool.query(`SELECT md5('a')`)).rowCount).toBe(1);
              await pool.query('BEGIN');
              expect((await pool.query('SELECT 1')).rowCount).toBe(1);
              expect((await pool.query('COMMIT')).command).toBe('COMMIT');
            });
          },
        );
      },
    );

    it('names a library that it cannot reach, and takes no mock for a database', async () => {
      const { DataSource } = await import('typeorm');
      const { MongoClient } = await import('mongodb');
      const moved = new DataSource({ type: 'postgres', driver: pg });
      Object.assign(moved.driver, { obtainMasterConnection: undefined });
      const mock: any = new Proxy(() => mock, {
        get: (_, name) => (name === 'then' ? undefined : mock),
      });
      const strict = new Proxy(
        {},
        {
          get: () => {
            throw new Error('unknown');
          },
        },
      );
      const app = await stage.boot({
        moved,
        mock,
        strict,
        mongo: new MongoClient('mongodb://127.0.0.1:1'),
      });
      await app.close();
      expect(app.logs.filter((line) => /fence/.test(line))).toEqual([
        expect.stringMatching(/MongoDB are not fenced.*fence\(session\)/),
        expect.stringMatching(/TypeORM are not fenced.*obtainMasterConnection.*fence\(tx\)/),
        expect.stringMatching(/^Locks fence no database/),
      ]);
      await expect(stage.boot({}, { database: moved })).rejects.toThrow('TypeORM are not fenced');
      await expect(stage.boot({}, { database: 'postgres://me:secret@db' })).rejects.toThrow(
        /^database takes a pool/,
      );
    });
  });
}
