// How often a call waits for its database and for Redis, counted on the wire.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { startMariadb } from '../support/mariadb.mjs';
import { startPostgres } from '../support/postgres.mjs';
import { startProxy } from '../support/proxy.mjs';
import { figure, print, table } from './markdown.mjs';
import { median } from './race.mjs';

const CALLS = 15;

const read = (db, id) => db.query(`SELECT cents FROM accounts WHERE id = ${id}`);
const write = (db, id) => db.query(`UPDATE accounts SET cents = cents - 1 WHERE id = ${id}`);

const WORK = {
  async 'begin, read, write, commit'({ checkOut }, id) {
    const connection = await checkOut();
    await connection.query('BEGIN');
    await read(connection, id);
    await write(connection, id);
    await connection.query('COMMIT');
    connection.release();
  },
  'a write outside a transaction': ({ pool }, id) => write(pool, id),
  async 'a read and a write outside a transaction'({ pool }, id) {
    await read(pool, id);
    await write(pool, id);
  },
};

const DATABASES = {
  PostgreSQL: {
    async start() {
      const server = await startPostgres();
      return { url: (await server.createDatabase()).url, stop: () => server.stop() };
    },
    async open(url) {
      const { default: pg } = await import('pg');
      const pool = new pg.Pool({ connectionString: url });
      return { pool, checkOut: () => pool.connect() };
    },
  },
  MariaDB: {
    start: () => startMariadb(''),
    async open(url) {
      const { createConnection, createPool } = await import('mysql2/promise');
      const admin = await createConnection(url);
      await admin.query('CREATE DATABASE wallet');
      await admin.end();
      const pool = createPool(new URL('wallet', url).href);
      return { pool, checkOut: () => pool.getConnection() };
    },
  },
};

/** Prints its table. It has no targets. */
export async function roundTrips({ address }) {
  const rows = [];
  for (const [name, kind] of Object.entries(DATABASES)) {
    const server = await kind.start();
    const url = new URL(server.url);
    const meters = await Promise.all([Number(url.port), address.port].map(startMeter));
    try {
      url.port = meters[0].port;
      const counts = await count(
        await kind.open(url.href),
        { ...address, port: meters[1].port },
        meters,
      );
      rows.push(...counts.map((row) => ({ name, ...row })));
    } finally {
      await Promise.all(meters.map((meter) => meter.stop()));
      await server.stop();
    }
  }
  print(
    '## Round trips a call, through pg and mysql2',
    table(rows, {
      Call: (row) => `${row.name}: ${row.work}`,
      'Database, with no lock': (row) => figure(row.bare.database),
      'Database, with the decorator': (row) => figure(row.locked.database),
      Redis: (row) => figure(row.locked.redis),
    }),
  );
  return [];
}

async function count(database, redis, meters) {
  const { pool } = database;
  const ids = Array.from({ length: CALLS }, (_, i) => i + 1);
  await pool.query('CREATE TABLE accounts (id int PRIMARY KEY, cents int NOT NULL)');
  await pool.query(`INSERT INTO accounts VALUES ${ids.map((id) => `(${id}, 1000)`).join()}`);
  const { startApp } = await import('./nest-app.mjs');
  const { app, wallet } = await startApp(redis, { pool });

  // The median leaves out the first call, which may open a connection or load a script.
  async function perCall(call) {
    const counts = [];
    for (const id of ids) {
      const before = meters.map((meter) => meter.roundTrips);
      await call(id);
      counts.push(meters.map((meter, i) => meter.roundTrips - before[i]));
    }
    return { database: median(counts.map(([n]) => n)), redis: median(counts.map(([, n]) => n)) };
  }

  const rows = [];
  for (const [work, run] of Object.entries(WORK)) {
    const bare = await perCall((id) => run(database, id));
    const locked = await perCall((id) => wallet.update(id, () => run(database, id)));
    rows.push({ work, bare, locked });
  }
  await app.close();
  await pool.end();
  return rows;
}

/**
 * A proxy that counts the requests that follow a reply. Replies are delayed, so that requests which
 * did not wait for one are sure to count as one round trip.
 */
async function startMeter(targetPort) {
  const delayed = await startProxy(targetPort);
  delayed.delay({ replyMs: 5 });
  const meter = { roundTrips: 0 };
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ host: delayed.host, port: delayed.port, noDelay: true });
    let isWaiting = false;
    upstream.on('data', () => (isWaiting = false));
    client.on('data', () => {
      if (!isWaiting) meter.roundTrips++;
      isWaiting = true;
    });
    client.on('error', () => upstream.destroy()).pipe(upstream);
    upstream.on('error', () => client.destroy()).pipe(client);
  });
  await once(server.listen(0, delayed.host), 'listening');
  return Object.assign(meter, {
    port: server.address().port,
    async stop() {
      await Promise.all([once(server.close(), 'close'), delayed.stop()]);
    },
  });
}
