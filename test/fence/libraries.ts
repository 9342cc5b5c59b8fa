import { Kysely, MysqlDialect, PostgresDialect, sql } from 'kysely';
import mysql from 'mysql2';
import pg from 'pg';
import { load } from './manual.js';
import { generatePrisma } from './prisma.js';

// Each library opens a pool of one connection, so that a test sees what an earlier transaction left
// on it. `root` is what a user might pass for a transaction by mistake. `fence` takes the
// transaction itself where `isKnown` is set, and otherwise a function that calls `run`.

const poolOf = (dialect, url) =>
  dialect === 'postgres'
    ? new pg.Pool({ connectionString: url, max: 1 })
    : mysql.createPool({ uri: url, connectionLimit: 1 });

function driver(pool, connect) {
  return {
    root: pool,
    isKnown: true,
    async transaction(work) {
      const connection = await connect();
      try {
        await connection.query('BEGIN');
        await work(connection);
        await connection.query('COMMIT');
      } catch (error) {
        await connection.query('ROLLBACK');
        throw error;
      } finally {
        connection.release();
      }
    },
    run: (tx, text) => tx.query(text),
    close: () => pool.end(),
  };
}

async function typeorm(dialect, url, folder) {
  const { DataSource } = await load(`export { DataSource } from 'typeorm';`, folder);
  const options =
    dialect === 'postgres'
      ? { type: 'postgres' }
      : { type: 'mariadb', driver: mysql, connectorPackage: 'mysql2' };
  const source = await new DataSource({ ...options, url, poolSize: 1 }).initialize();
  return {
    root: source.manager,
    isKnown: true,
    transaction: (work) => source.transaction(work),
    nested: (tx, work) => tx.transaction(work),
    run: (tx, text) => tx.query(text),
    close: () => source.destroy(),
  };
}

const PRISMA_MODEL = `model Account {
  id BigInt @id
  @@map("accounts")
}`;

export const LIBRARIES = [
  {
    name: 'pg',
    only: 'postgres',
    open: (dialect, url) => {
      const pool: any = poolOf(dialect, url);
      return driver(pool, () => pool.connect());
    },
  },
  {
    name: 'mysql2',
    only: 'mysql',
    open: (dialect, url) => {
      const pool = (poolOf(dialect, url) as any).promise();
      return driver(pool, () => pool.getConnection());
    },
  },
  { name: 'TypeORM 0.3', open: (dialect, url) => typeorm(dialect, url, '.') },
  { name: 'TypeORM 1', open: (dialect, url) => typeorm(dialect, url, '../..') },
  {
    name: 'Prisma',
    open: async (dialect, url) => {
      const PrismaClient = await generatePrisma('prisma', dialect, PRISMA_MODEL);
      const adapter =
        dialect === 'postgres'
          ? new (await import('@prisma/adapter-pg')).PrismaPg({ connectionString: url, max: 1 })
          : new (await import('@prisma/adapter-mariadb')).PrismaMariaDb(
              `${url}?connectionLimit=1`,
              {
                // MariaDB can prepare every statement, and MySQL cannot.
                useTextProtocol: Boolean(process.env.MYSQL_SERVER),
              },
            );
      const prisma = new PrismaClient({ adapter });
      return {
        root: prisma,
        transaction: (work) => prisma.$transaction(work, { maxWait: 20_000, timeout: 20_000 }),
        run: (tx, text) => tx.$executeRawUnsafe(text),
        close: () => prisma.$disconnect(),
      };
    },
  },
  {
    name: 'Drizzle',
    open: async (dialect, url) => {
      const entry = dialect === 'postgres' ? 'node-postgres' : 'mysql2';
      const pool: any = poolOf(dialect, url);
      const db = (await import(`drizzle-orm/${entry}`)).drizzle({ client: pool });
      return {
        root: db,
        transaction: (work) => db.transaction(work),
        nested: (tx, work) => tx.transaction(work),
        run: (tx, text) => tx.execute(text),
        close: () => new Promise((resolve) => pool.end(resolve)),
      };
    },
  },
  {
    name: 'Kysely',
    open: (dialect, url) => {
      const Dialect = dialect === 'postgres' ? PostgresDialect : MysqlDialect;
      const db = new Kysely({ dialect: new Dialect({ pool: poolOf(dialect, url) as any }) });
      return {
        root: db,
        transaction: (work) => db.transaction().execute(work),
        run: (tx, text) => sql.raw(text).execute(tx),
        close: () => db.destroy(),
      };
    },
  },
  {
    name: 'Knex',
    open: async (dialect, url) => {
      const { default: knex } = await import('knex');
      const client = dialect === 'postgres' ? 'pg' : 'mysql2';
      const db = knex({ client, connection: url, pool: { min: 0, max: 1 }, log: { warn() {} } });
      return {
        root: db,
        transaction: (work) => db.transaction(work),
        nested: (tx, work) => tx.transaction(work),
        run: (tx, text) => tx.raw(text),
        close: () => db.destroy(),
      };
    },
  },
  {
    name: 'Sequelize',
    open: async (_dialect, url) => {
      const { Sequelize } = await import('sequelize');
      const db = new Sequelize(url, { pool: { max: 1 }, logging: false });
      return {
        root: null,
        transaction: (work) => db.transaction(work),
        run: (transaction, text) => db.query(text, { transaction }),
        close: () => db.close(),
      };
    },
  },
  {
    name: 'MikroORM',
    open: async (dialect, url) => {
      const entry = dialect === 'postgres' ? 'postgresql' : 'mariadb';
      const { MikroORM } = await import(`@mikro-orm/${entry}`);
      const orm = await MikroORM.init({
        clientUrl: url,
        discovery: { warnWhenNoEntities: false },
        pool: { min: 0, max: 1 },
      });
      return {
        root: orm.em.fork(),
        transaction: (work) => orm.em.fork().transactional(work, { clear: true }),
        nested: (tx, work) => tx.transactional(work),
        run: (tx, text) => tx.execute(text),
        close: () => orm.close(),
      };
    },
  },
];
