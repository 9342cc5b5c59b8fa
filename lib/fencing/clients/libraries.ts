import type { Client, Database } from '../database.js';
import { contexts, currentCall, type FencedCall } from '../fenced-call.js';
import { withAsyncStack } from './knex-transactions.js';
import { KYSELY_DIALECTS, rawQuery, wrapKysely } from './kysely.js';
import { wrapMariadb, wrapMysql2 } from './mysql.js';
import { type Method, Patches } from './patches.js';
import { wrapPg } from './pg.js';

// Every use of a database library's internals is in this file, and of a driver's in that driver's.

/** A database client whose connections can't. */
export interface Unreachable {
  readonly library: string;
  readonly cure: string;
}

const BY_HAND = 'Call locks.fence(tx) first in each transaction.';
const IN_SESSION = 'Call locks.fence(session) first in each transaction.';
const NO_SQL = 'Only PostgreSQL, MySQL and MariaDB are fenced.';

/** What a provider is, if it is a database client. Mocks and proxies that answer anything are not. */
export function recognise(value: any): Client | Unreachable | undefined {
  if (Object(value) !== value) return undefined;
  if (value['@instanceof'] === Symbol.for('DataSource')) return typeorm(value);
  if (typeof value._clientVersion === 'string') return prisma(value._originalClient ?? value);
  if (typeof value.client?.driverName === 'string' && !value.isTransaction) {
    return typeof value === 'function' ? knex(value) : undefined;
  }
  if (isDrizzle(value.$primary ?? value))
    return drizzle(value.$primary ?? value, value.$replicas ?? []);
  if (inherits(value, 'getExecutor', 'selectFrom')) return kysely(value);
  if (inherits(value, 'getQueryInterface', 'getDialect')) return sequelize(value);
  if (inherits(value, 'getUnitOfWork', 'fork')) return mikroOrm(value);
  if (inherits(value, 'getMetadata', 'reconnect')) return mikroOrm(value.em);
  if (inherits(value, 'startSession', 'withSession') || inherits(value, 'openUri', 'useDb')) {
    return { library: 'MongoDB', cure: IN_SESSION };
  }
  return driver(value);
}

function driver(value: any): Client | Unreachable | undefined {
  if (inherits(value, 'connect', 'idleCount')) return pool('pg', value, value.options?.max);
  if (inherits(value.$pool, 'connect', 'idleCount')) return driver(value.$pool);
  if (inherits(value, 'getConnection', 'releaseConnection', 'execute')) {
    const base = value.pool ?? value;
    return pool('mysql2', base, base.config?.connectionLimit || undefined);
  }
  if (inherits(value, 'getConnection', 'taskQueueSize') && value.getConnection.length === 0) {
    return pool('mariadb', value);
  }
  // mysql2's promise interface keeps the one with callbacks in `connection`.
  const connection = inherits(value, 'unprepare') ? (value.connection ?? value) : value;
  if (wrapperOf(connection)) {
    const hook = (database: Database): void => wrap(database, connection);
    return { library: 'a single connection', key: connection, hook, query: queryOn(connection) };
  }
  if (inherits(value, 'getConnection', 'of')) {
    return { library: 'a pool cluster', cure: 'Pass the primary pool as database.' };
  }
  if (inherits(value, 'getConnection', 'escapeId')) return { library: 'mysql', cure: BY_HAND };
  if (inherits(value, 'execProtocol')) return { library: 'PGlite', cure: BY_HAND };
  const isPostgresJs = typeof value === 'function' && Object.hasOwn(value, 'unsafe');
  return isPostgresJs ? { library: 'postgres.js', cure: BY_HAND } : undefined;
}

function pool(library: 'pg' | 'mysql2' | 'mariadb', key: any, poolSize?: number): Client {
  function hook(database: Database): void {
    hookAcquire(database, key, library === 'pg' ? 'connect' : 'getConnection');
    if (library !== 'mariadb') return;
    // Its shortcuts take a connection in private.
    for (const name of ['query', 'execute', 'batch']) {
      database.patches.add(key, name, (original) => (...args) => {
        if (contexts.getStore() === undefined) return original.apply(key, args);
        return key.getConnection().then((connection: any) => {
          return connection[name](...args).finally(() => connection.release());
        });
      });
    }
  }
  return { library, key, poolSize, hook, query: queryOn(key) };
}

function queryOn(target: any): Client['query'] {
  return (sql) => (target.promise?.() ?? target).query(sql);
}

function typeorm(source: any): Client | Unreachable {
  const { type, poolSize, extra } = source.options;
  if (!['postgres', 'mysql', 'mariadb'].includes(type)) {
    return { library: `TypeORM on ${type}`, cure: type === 'mongodb' ? IN_SESSION : NO_SQL };
  }
  return {
    library: 'TypeORM',
    key: source.driver,
    poolSize: extra?.max ?? extra?.connectionLimit ?? poolSize,
    query: (sql) => source.query(sql),
    hook(database) {
      const { driver } = source;
      hookAcquire(database, driver, 'obtainMasterConnection');
      readFromPrimary(database, driver, 'obtainSlaveConnection', () =>
        driver.obtainMasterConnection(),
      );
      // `save` reads the row again, and sends no write if a later holder has stored the same values.
      database.patches.add(source.manager, 'save', (original) => {
        return function (...args) {
          const call = currentCall();
          const save = (): Promise<unknown> => original.apply(this, args);
          return call ? call.checkEvenIfUnchanged(save) : save();
        };
      });
    },
  };
}

function prisma(client: any): Client | Unreachable {
  const factory = client._engineConfig?.adapter;
  if (!factory) {
    const cure = `Give it @prisma/adapter-pg or @prisma/adapter-mariadb. Or else: ${BY_HAND}`;
    return { library: 'Prisma without a driver adapter', cure };
  }
  const query = (sql: string): Promise<unknown> => client.$queryRawUnsafe(sql);
  return {
    library: 'Prisma',
    key: client,
    poolSize: factory.config?.max,
    query,
    async hook(database) {
      keepContextsInBatches(database.patches, client._requestHandler?.dataloader?.options);
      const hookPool = (pool: unknown): void => void (driver(pool) as Client)?.hook?.(database);
      const connect = factory.connect.bind(factory);
      let isConnecting = false;
      database.patches.add(factory, 'connect', (original) => async (...args) => {
        isConnecting = true;
        const adapter = await original.apply(factory, args);
        hookPool(adapter.underlyingDriver?.());
        return adapter;
      });
      await contexts.run(undefined, () => client.$connect());
      if (!isConnecting) hookPool(factory.externalPool ?? (await poolInUse(connect, query)));
    },
  };
}

/** Prisma keeps a connected adapter in private. A second one shows its class, and a query the rest. */
async function poolInUse(connect: () => Promise<any>, query: Client['query']): Promise<unknown> {
  const spare = await connect();
  await spare.dispose();
  const patches = new Patches();
  const sql = `SELECT ${Math.random()}`;
  return new Promise((resolve, reject) => {
    patches.add(Object.getPrototypeOf(spare), 'queryRaw', (original) => {
      return function (request) {
        if (request.sql === sql) resolve(this.underlyingDriver());
        return original.call(this, request);
      };
    });
    Promise.resolve(query(sql)).then(() => resolve(undefined), reject);
  }).finally(() => patches.removeAll());
}

/** Prisma joins the lookups of one tick, and runs all of them in the first caller's async context. */
function keepContextsInBatches(patches: Patches, loader: unknown): void {
  const calls = new WeakMap<object, FencedCall | undefined>();
  patches.add(loader, 'batchBy', (original) => (request) => {
    const [batch, call] = [original(request), currentCall()];
    if (batch) calls.set(request, call);
    return batch && call ? `${batch} ${call.id}` : batch;
  });
  for (const name of ['singleLoader', 'batchLoader']) {
    patches.add(loader, name, (original) => (given) => {
      const first = Array.isArray(given) ? given[0] : given;
      return calls.has(first) ? contexts.run(calls.get(first), original, given) : original(given);
    });
  }
}

function knex(instance: any): Client | Unreachable {
  const { client } = instance;
  if (!['postgresql', 'mysql', 'mariadb'].includes(client.dialect)) {
    return { library: `Knex on ${client.dialect}`, cure: NO_SQL };
  }
  return {
    library: 'Knex',
    key: client,
    poolSize: client.pool?.max,
    // `withUserParams` copies the client, but not its pool.
    hook(database) {
      hookAcquire(database, client.pool, 'acquire');
      database.patches.add(client, 'transaction', withAsyncStack);
      database.patches.add(client, 'initializePool', (original) => (...args) => {
        original.apply(client, args);
        hookAcquire(database, client.pool, 'acquire');
      });
    },
    query: (sql) => instance.raw(sql),
  };
}

function isDrizzle(value: any): boolean {
  const kind = Object.getPrototypeOf(value)?.constructor?.[Symbol.for('drizzle:entityKind')];
  return typeof kind === 'string' && kind.endsWith('Database');
}

function drizzle(db: any, replicas: any[]): Client | Unreachable {
  const found = db.$client && driver(db.$client);
  if (!found || !('hook' in found))
    return { library: 'Drizzle without pg or mysql2', cure: BY_HAND };
  const primary: any = found.key;
  const name = 'getConnection' in primary ? 'getConnection' : 'connect';
  const pools = replicas.map(({ $client }) => $client.pool ?? $client);
  function hook(database: Database): void {
    void (found as Client).hook(database);
    for (const pool of pools.filter((one) => one !== primary)) {
      readFromPrimary(database, pool, name, (...args) => primary[name](...args));
    }
  }
  return { ...found, library: 'Drizzle', key: pools.length > 0 ? db : primary, hook };
}

/** `withSchema` and `withPlugin` make executors of their own, which share their class and the adapter. */
const kyselyDatabases = new WeakMap<object, Database>();
const kyselyHooks = new WeakMap<object, { patches: Patches; users: number }>();

function kysely(db: any): Client {
  const executor = db.getExecutor();
  const { adapter } = executor;
  const prototype = Object.getPrototypeOf(executor);
  function hook(database: Database): void {
    const shared = kyselyHooks.get(prototype) ?? { patches: new Patches(), users: 0 };
    if (shared.users === 0) shared.patches.add(prototype, 'provideConnection', provideWrapped);
    shared.users++;
    kyselyHooks.set(prototype, shared);
    kyselyDatabases.set(adapter, database);
    database.patches.onRemoval(adapter, () => {
      kyselyDatabases.delete(adapter);
      if (--shared.users > 0) return;
      shared.patches.removeAll();
      kyselyHooks.delete(prototype);
    });
  }
  return { library: 'Kysely', key: adapter, hook, query: (sql) => db.executeQuery(rawQuery(sql)) };
}

function provideWrapped(original: Method): Method {
  return function (consumer, ...rest) {
    const database = kyselyDatabases.get(this.adapter);
    if (!database) return original.call(this, consumer, ...rest);
    const context = contexts.getStore();
    const use = (connection: unknown): unknown => {
      wrap(database, connection);
      return contexts.run(context, consumer, connection);
    };
    return contexts.run(undefined, () => original.call(this, use, ...rest));
  };
}

function sequelize(instance: any): Client | Unreachable {
  if (!['postgres', 'mysql', 'mariadb'].includes(instance.getDialect())) {
    return { library: `Sequelize on ${instance.getDialect()}`, cure: NO_SQL };
  }
  const { pool } = instance.connectionManager;
  return {
    library: 'Sequelize',
    key: instance,
    poolSize: instance.config.pool?.max,
    hook(database) {
      hookAcquire(database, pool.write ?? pool, 'acquire');
      if (pool.write) readFromPrimary(database, pool, 'acquire', () => pool.write.acquire());
    },
    query: (sql) => instance.query(sql, { logging: false, type: 'SELECT', useMaster: true }),
  };
}

/** MikroORM 6 is built on Knex, and 7 on Kysely. */
function mikroOrm(manager: any): Client | Unreachable {
  const connection = manager.getConnection('write');
  const found = recognise(connection.getKnex?.() ?? connection.getClient?.());
  if (!found || !('hook' in found)) return { library: 'MikroORM', cure: found?.cure ?? BY_HAND };
  function hook(database: Database): void {
    void (found as Client).hook(database);
    // A lookup by id would be answered from the identity map, with what was read before the lock.
    const unitOfWork = Object.getPrototypeOf(manager.fork().getUnitOfWork(false));
    database.patches.add(unitOfWork, 'tryGetById', (original) => {
      return function (...args) {
        const entity = original.apply(this, args);
        return entity && currentCall() && this.getOriginalEntityData(entity) ? null : entity;
      };
    });
    readFromPrimary(database, manager.getDriver(), 'getConnection', () => connection);
  }
  return { ...found, library: 'MikroORM', hook };
}

/**
 * Wraps each connection that the method gives, to a callback or as a promise. A pool would go on in
 * the context of whoever freed the connection, and a new socket would keep its opener's for good.
 */
function hookAcquire(database: Database, target: unknown, name: string): void {
  database.patches.add(target, name, (original) => {
    return function (...args) {
      const context = contexts.getStore();
      const callback: unknown = args.at(-1);
      if (typeof callback === 'function') {
        args[args.length - 1] = (error: unknown, connection: unknown, ...rest: unknown[]): void => {
          wrap(database, connection);
          contexts.run(context, callback as Method, error, connection, ...rest);
        };
      }
      const result = contexts.run(undefined, () => original.apply(this, args));
      if (typeof callback === 'function') return result;
      const onAcquired = (given: unknown): unknown => {
        // TypeORM gives a client of pg together with the function that releases it.
        wrap(database, Array.isArray(given) ? given[0] : given);
        return given;
      };
      if (!result.promise) return result.then(onAcquired);
      // Knex's pool gives a request that can be aborted.
      return Object.create(result, { promise: { value: result.promise.then(onAcquired) } });
    };
  });
}

/**
 * A replica can't show whether a read is current. A holder that has a transaction open is left to read
 * where it likes, since waiting for a second connection of the primary could use up that pool.
 */
function readFromPrimary(database: Database, target: unknown, name: string, primary: Method): void {
  database.patches.add(target, name, (original) => {
    return function (...args) {
      const holds = currentCall()?.holdsFor('none') ?? [];
      const isFenced = holds.some((hold) => database.fences(hold));
      const mustMove = isFenced && !holds.at(0)!.transactions.length;
      return (mustMove ? primary : original).apply(this, args);
    };
  });
}

/** One connection can be reached through two clients, such as a pool and the ORM on top of it. */
const wrappedBy = new WeakMap<object, Database>();

function wrap(database: Database, given: any): void {
  const first = wrappedBy.get(given);
  if (first) return void first.clients.add(database);
  const wrapper = wrapperOf(given);
  if (!wrapper || !database.isHooked) return;
  wrappedBy.set(given, database);
  database.patches.onRemoval(given, () => wrappedBy.delete(given));
  wrapper(database, given);
}

function wrapperOf(connection: any): ((database: Database, connection: any) => void) | undefined {
  if (inherits(connection, 'escapeLiteral', 'query') && connection.connection) return wrapPg;
  if (inherits(connection, 'addCommand', 'unprepare')) return wrapMysql2;
  if (inherits(connection, 'batch', 'serverVersion', 'info')) return wrapMariadb;
  const isKysely = inherits(connection, 'executeQuery', 'streamQuery');
  return isKysely && KYSELY_DIALECTS[connection.constructor.name] ? wrapKysely : undefined;
}

/** By the prototype, since users subclass clients, and a mock has its methods as own properties. */
function inherits(value: unknown, ...names: string[]): boolean {
  const prototype = Object(value) === value ? Object.getPrototypeOf(value) : null;
  return prototype !== null && names.every((name) => name in prototype);
}
