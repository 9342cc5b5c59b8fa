import mysql from 'mysql2';
import pg from 'pg';
import { load } from '../manual.js';
import { generatePrisma } from '../prisma.js';

// Each library, used as its own manual says. `provider` is what an app gives to Nest, `root` runs
// statements outside a transaction, and `read` and `write` take `root` or a transaction.

const poolOf = ({ dialect, url }, size): any =>
  dialect === 'postgres'
    ? new pg.Pool({ connectionString: url, max: size })
    : mysql.createPool({ uri: url, connectionLimit: size, multipleStatements: true });

function driver(pool, connect, rowsOf, send = 'query') {
  return {
    provider: pool,
    root: pool,
    run: (db, sql) => db.query(sql),
    read: async (db, id) =>
      rowsOf(await db[send](`SELECT * FROM accounts WHERE id = ${id}`, []))[0],
    write: (db, { id, cents }) => db[send](`UPDATE accounts SET cents = ${cents} WHERE id = ${id}`),
    async transaction(work) {
      const connection = await connect();
      try {
        await connection.query('BEGIN');
        const result = await work(connection);
        await connection.query('COMMIT');
        return result;
      } catch (error) {
        await connection.query('ROLLBACK');
        throw error;
      } finally {
        connection.release();
      }
    },
    close: () => pool.end(),
  };
}

async function typeorm({ product, url }, poolSize, folder) {
  const { DataSource, EntitySchema } = await load(
    `export { DataSource, EntitySchema } from 'typeorm';`,
    folder,
  );
  const columns = { id: { type: 'int', primary: true }, cents: { type: 'int' } };
  const Account = new EntitySchema({ name: 'accounts', columns });
  const options = { type: product, driver: product === 'postgres' ? pg : mysql };
  const source = new DataSource({ ...options, url, poolSize, entities: [Account] });
  await source.initialize();
  return {
    provider: source,
    root: source.manager,
    run: (db, sql) => db.query(sql),
    read: (db, id) => db.getRepository(Account).findOneByOrFail({ id }),
    write: (db, account) => db.getRepository(Account).save(account),
    transaction: (work) => source.transaction(work),
    nested: (tx, work) => tx.transaction(work),
    close: () => source.destroy(),
  };
}

const generated = new Map();

const PRISMA_MODEL = `model accounts {
  id    Int @id
  cents Int
}`;

let prismaClients = 0;

export const CLIENTS = {
  async pg(server, size) {
    const pool = poolOf(server, size);
    return driver(
      pool,
      () => pool.connect(),
      ({ rows }) => rows,
    );
  },
  async mysql2(server, size) {
    const pool = poolOf(server, size).promise();
    return driver(
      pool,
      () => pool.getConnection(),
      ([rows]) => rows,
      'execute',
    );
  },
  'TypeORM 0.3': (server, size) => typeorm(server, size, '.'),
  'TypeORM 1': (server, size) => typeorm(server, size, '../..'),

  async Prisma({ dialect, url }, size) {
    if (!generated.has(dialect))
      generated.set(dialect, generatePrisma(`accounts-${process.pid}`, dialect, PRISMA_MODEL));
    class PrismaService extends (await generated.get(dialect)) {}
    const adapter =
      dialect === 'postgres'
        ? new (await import('@prisma/adapter-pg')).PrismaPg({ connectionString: url, max: size })
        : new (await import('@prisma/adapter-mariadb')).PrismaMariaDb(
            `${url}?connectionLimit=${size}`,
          );
    const prisma = new (PrismaService as any)({ adapter });
    // Every second client has connected before the module finds it.
    if (prismaClients++ % 2) await prisma.$connect();
    return {
      provider: prisma,
      root: prisma,
      run: (db, sql) => db.$executeRawUnsafe(sql),
      read: (db, id) => db.accounts.findUnique({ where: { id } }),
      write: (db, { id, cents }) => db.accounts.update({ where: { id }, data: { cents } }),
      transaction: (work) => prisma.$transaction(work, { maxWait: 20_000, timeout: 20_000 }),
      close: () => prisma.$disconnect(),
    };
  },

  async Drizzle(server, size) {
    const { eq } = await import('drizzle-orm');
    const isPostgres = server.dialect === 'postgres';
    const core = await import(`drizzle-orm/${isPostgres ? 'pg' : 'mysql'}-core`);
    const int = core.integer ?? core.int;
    const table = (core.pgTable ?? core.mysqlTable)('accounts', { id: int(), cents: int() });
    const pool = poolOf(server, size);
    const { drizzle } = await import(`drizzle-orm/${isPostgres ? 'node-postgres' : 'mysql2'}`);
    const root = drizzle({ client: pool });
    return {
      provider: root,
      root,
      run: (db, sql) => db.execute(sql),
      read: async (db, id) => (await db.select().from(table).where(eq(table.id, id)))[0],
      write: (db, { id, cents }) => db.update(table).set({ cents }).where(eq(table.id, id)),
      transaction: (work) => root.transaction(work),
      nested: (tx, work) => tx.transaction(work),
      close: () => new Promise((resolve) => pool.end(resolve)),
    };
  },

  async Kysely(server, size) {
    const { Kysely, MysqlDialect, PostgresDialect, sql } = await import('kysely');
    const Dialect = server.dialect === 'postgres' ? PostgresDialect : MysqlDialect;
    const provider = new Kysely({ dialect: new Dialect({ pool: poolOf(server, size) }) });
    const root = provider.withoutPlugins();
    return {
      provider,
      root,
      run: (db, text) => sql.raw(text).execute(db),
      read: (db, id) =>
        db.selectFrom('accounts').selectAll().where('id', '=', id).executeTakeFirst(),
      write: (db, { id, cents }) =>
        db.updateTable('accounts').set({ cents }).where('id', '=', id).execute(),
      transaction: (work) => root.transaction().execute(work),
      close: () => provider.destroy(),
    };
  },

  async Knex({ dialect, url }, max) {
    const { default: knex } = await import('knex');
    const client = dialect === 'postgres' ? 'pg' : 'mysql2';
    const provider = knex({ client, connection: url, pool: { min: 0, max }, log: { warn() {} } });
    const root = provider.withUserParams({});
    return {
      provider,
      root,
      run: (db, sql) => db.raw(sql),
      read: (db, id) => db('accounts').where({ id }).first(),
      write: (db, { id, cents }) => db('accounts').where({ id }).update({ cents }),
      transaction: (work) => provider.transaction(work),
      nested: (tx, work) => tx.transaction(work),
      close: () => provider.destroy(),
    };
  },

  async Sequelize({ product, url }, max) {
    const { Sequelize, DataTypes } = await import('sequelize');
    const options = { logging: false, pool: { max }, define: { timestamps: false } } as const;
    const provider = new Sequelize(url.replace(/^\w+/, product), options);
    const Account = provider.define('accounts', { cents: DataTypes.INTEGER });
    return {
      provider,
      root: undefined,
      run: (transaction, sql) =>
        provider.query(sql, { transaction, type: sql.startsWith('SELECT') ? 'SELECT' : 'RAW' }),
      read: (transaction, id) => Account.findByPk(id, { transaction }),
      write: (transaction, account) => account.save({ transaction }),
      transaction: (work) => provider.transaction(work),
      nested: (transaction, work) => provider.transaction({ transaction }, work),
      close: () => provider.close(),
    };
  },

  async MikroORM({ product, url }, max) {
    const { MikroORM, EntitySchema } = await import(
      `@mikro-orm/${product === 'postgres' ? 'postgresql' : 'mariadb'}`
    );
    const properties = { id: { type: 'number', primary: true }, cents: { type: 'number' } };
    const entities = [new EntitySchema({ name: 'accounts', properties })];
    const orm = await MikroORM.init({ clientUrl: url, entities, pool: { min: 0, max } });
    return {
      provider: orm,
      get root() {
        return orm.em.fork();
      },
      run: (em, sql) => em.execute(sql),
      read: (em, id) => em.findOneOrFail('accounts', id),
      write: (em, account) => em.persist(account).flush(),
      transaction: (work) => orm.em.fork().transactional(work),
      nested: (tx, work) => tx.transactional(work),
      close: () => orm.close(),
    };
  },
};
