import { createConnection } from 'mysql2/promise';
import { Client } from 'pg';
import { installConda } from '../../support/install.mjs';
import { startMariadb } from '../../support/mariadb.mjs';
import { startPgBouncer } from '../../support/pgbouncer.mjs';
import { startPostgres } from '../../support/postgres.mjs';

// Each server has the table `accounts`, and a function `add_cents` that writes to it.

const ACCOUNTS = 'CREATE TABLE accounts (id int PRIMARY KEY, cents int NOT NULL)';
const ADD = 'UPDATE accounts SET cents = cents + amount WHERE id = 1';

export async function postgres({ isPooled = false } = {}) {
  const server = await startPostgres();
  const database = await server.createDatabase();
  const bouncer = isPooled ? await startPgBouncer(server, { poolSize: 8 }) : undefined;
  const admin = new Client(database.url);
  await admin.connect();
  const query = async (sql) => (await admin.query(sql)).rows;
  await query(`${ACCOUNTS}; CREATE FUNCTION add_cents(amount int) RETURNS int
    AS '${ADD} RETURNING cents' LANGUAGE sql`);
  return {
    dialect: 'postgres',
    product: 'postgres',
    url: bouncer?.urlOf(database) ?? database.url,
    fences: 'nest_lock_fencing.nest_lock_fences',
    server,
    query,
    isBlocked: async () => (await query('SELECT FROM pg_locks WHERE NOT granted')).length > 0,
    async stop() {
      await admin.end();
      await bouncer?.stop();
      await server.stop();
    },
  };
}

export async function mysql(product: 'mysql' | 'mariadb') {
  const program = product === 'mysql' ? `${installConda('mysql-server')}/bin/mysqld` : undefined;
  const server = await startMariadb(program);
  const admin = await createConnection(server.url);
  const query = async (sql) => (await admin.query(sql))[0] as any;
  for (const sql of [
    // MariaDB's default from 11.6 on.
    ...(product === 'mariadb' ? ['SET GLOBAL innodb_snapshot_isolation = ON'] : []),
    'CREATE DATABASE wallet',
    'USE wallet',
    ACCOUNTS,
    `CREATE FUNCTION add_cents(amount int) RETURNS int DETERMINISTIC BEGIN ${ADD}; RETURN 1; END`,
  ]) {
    await query(sql);
  }
  return {
    dialect: 'mysql',
    product,
    url: `${server.url}/wallet`,
    fences: 'nest_lock_fences',
    query,
    async isBlocked() {
      const waiting = await query(`SELECT 1 FROM information_schema.processlist
        WHERE info LIKE 'INSERT INTO%nest_lock_fences%token = token'`);
      return waiting.length > 0;
    },
    async stop() {
      await admin.end();
      await server.stop();
    },
  };
}
