import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { aborted, times } from '../contract/suite/helpers.js';
import { startPgBouncer } from '../support/pgbouncer.mjs';
import { startProxy } from '../support/proxy.mjs';
import { until } from '../support/wait.mjs';
import { usePostgres } from './fixture.js';

const pg = usePostgres();
const backendsOf = (name) =>
  pg.query(`SELECT pid, wait_event FROM pg_stat_activity WHERE application_name = '${name}'`);

async function proxied() {
  const proxy = await startProxy(pg.server.port);
  pg.afterTest(() => proxy.stop());
  return { proxy, connectionString: pg.urlOn(proxy.port) };
}

async function pooled(options?) {
  const pgBouncer = await startPgBouncer(pg.server, options);
  pg.afterTest(() => pgBouncer.stop());
  return pgBouncer;
}

describe('while a synchronous standby is down', () => {
  const stuck = async () =>
    (await pg.query(`SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)).map(
      ({ pid }) => pid,
    );
  const setStandbys = async (names) => {
    await pg.query(`ALTER SYSTEM SET synchronous_standby_names = '${names}'`);
    await pg.query('SELECT pg_reload_conf()');
  };

  /** Resolves with an app whose grant has timed out. */
  async function stuckApp(storeOptions) {
    const locks = pg.open(storeOptions, { commandTimeoutMs: 200 });
    await locks.connect();
    await setStandbys('absent');
    pg.afterTest(() => setStandbys('').then(() => until(async () => !(await stuck()).length)));
    // The server applies the setting a moment later.
    await until(() => locks.tryAcquire(randomUUID()).then(() => false, Boolean));
    return locks;
  }

  test.each(['directly', 'through PgBouncer'])('timeouts add no backends, %s', async (way) => {
    const connectionString =
      way === 'directly' ? pg.database.url : (await pooled()).urlOf(pg.database);
    const locks = await stuckApp({ connectionString });
    const seen = new Set();
    const outcomes: unknown[] = [];
    await until(async () => {
      outcomes.push(await locks.tryAcquire(randomUUID()).catch(({ code }) => code));
      const pids = await stuck();
      expect(pids.length).toBeLessThanOrEqual(1);
      for (const pid of pids) seen.add(pid);
      return seen.size >= 4;
    });
    expect(new Set(outcomes)).toEqual(new Set(['LOCK_UNAVAILABLE']));
    expect(pg.logs.join()).toMatch('synchronous_standby_names');
    await setStandbys('');
    await locks.acquire(randomUUID());
  });

  test("what an app left at its exit is ended by the next, and the user's commits are not", async () => {
    const session = await pg.session();
    const locks = await stuckApp({});
    void session.query('CREATE TABLE orders ()').catch(() => {});
    void locks.acquire(randomUUID()).catch(() => {});
    await until(async () => (await stuck()).length === 2 && locks.close().then(() => true));
    await until(async () => {
      await pg.open().connect();
      return (await stuck()).length === 1;
    });
    expect(await stuck()).toEqual([(session as any).processID]);
  });
});

test('sweeping keeps no connection, however long the sweep', async () => {
  const [schema, name] = [pg.newSchema(), randomUUID()];
  const apps = await times(4, async () => pg.open({ schema, application_name: name }));
  await times(4, (i) => apps[i]!.withLock(`key:${i}`, () => {}));
  await pg.query(
    `INSERT INTO ${schema}.nest_locks (key) SELECT int4send(n) FROM generate_series(1, 30000) n`,
  );
  const left = `SELECT FROM ${schema}.nest_locks LIMIT 1`;
  await until(async () => (await pg.query(left)).length === 0, { everyMs: 200 });
  await until(async () => (await backendsOf(name)).length === 4, { timeoutMs: 3000 });
});

describe('after a load balancer has forgotten an idle connection', () => {
  test.each(['resets', 'drops'])('and %s what is sent, single attempts succeed', async (way) => {
    const { proxy, connectionString } = await proxied();
    const name = randomUUID();
    const locks = pg.open({ connectionString, application_name: name }, { commandTimeoutMs: 1500 });
    await locks.connect();
    for (const call of [
      () => locks.tryAcquire(name).then((lock) => lock!.release()),
      () => locks.runOnce(name, () => true, { windowMs: 60_000 }),
    ]) {
      await sleep(600);
      const forgotten = proxy.holdRequest(/./).then(() => way === 'resets' && proxy.cut());
      expect(await call()).toBe(true);
      await forgotten;
    }
    // The server was never told of the connections that were dropped.
    await until(async () => (await backendsOf(name)).length === 1, { timeoutMs: 3000 });
    expect(pg.logs).toEqual([]);
  });

  test('a waiting app listens on a new one', async () => {
    const { proxy, connectionString } = await proxied();
    const lock = await pg.open().acquire('awaited');
    const next = pg.open({ connectionString }, { commandTimeoutMs: 600 }).acquire('awaited');
    const listens = `SELECT FROM nest_lock.nest_locks, unnest(queue) place WHERE place.listens`;
    await until(async () => (await pg.query(listens)).length > 0);
    // The connection for requests polls, so only the other can be idle for long enough.
    await proxy.holdRequest(/\*\/ SELECT\W$/);
    (await proxy.holdRequest(/LISTEN/))();
    await lock.release();
    await next;
  });
});

describe('the boot', () => {
  test('waits by default for a server that is silent, or refuses, for seven seconds', async () => {
    await times(2, async (i) => {
      const { proxy, connectionString } = await proxied();
      if (i === 0) proxy.silence();
      else proxy.refuse();
      const locks = pg.open({ connectionString }, { commandTimeoutMs: undefined });
      await Promise.all([locks.connect(), sleep(7000).then(() => proxy.heal())]);
      expect(await locks.tryAcquire(`woken:${i}`)).not.toBeNull();
    });
  });

  test.each([
    ['', 300, 100, 300],
    ['', 100, 400, 400],
    ['?connect_timeout=1', 300, 100, 1000],
  ])('gives up when the options say (%#)', async (query, ms, commandTimeoutMs, expected) => {
    const { proxy, connectionString } = await proxied();
    proxy.silence();
    const options = { connectionString: connectionString + query, connectionTimeoutMillis: ms };
    await expect(pg.open(options, { commandTimeoutMs }).connect()).rejects.toThrow(
      `No answer within ${expected} ms`,
    );
  });
});

test("a pool of the store's own keeps a lock that the app's full pool loses", async () => {
  const pgBouncer = await pooled({ poolSize: 1, aliases: { locks: pg.database } });
  const [shared, own] = await times(2, async (i) => {
    const connectionString = pgBouncer.urlOf(i === 0 ? pg.database : { name: 'locks' });
    const locks = pg.open({ connectionString });
    await locks.connect();
    return locks;
  });
  const kept = await own!.acquire('own pool', { leaseMs: 1500 });
  const lost = await shared!.acquire('shared pool', { leaseMs: 2000 });
  await (await pg.session(pgBouncer.urlOf(pg.database))).query('BEGIN');
  await aborted(lost.signal);
  expect(await kept.release()).toBe(true);
});

describe('settings beside a URL', () => {
  const connect = (connectionString, others = {}) =>
    pg.open({ connectionString, ...others }).connect();

  test('fill in what it leaves out, and change nothing that it says', async () => {
    await pg.query(`CREATE USER "a b" SUPERUSER PASSWORD 'p@ss/1%'`);
    const { port } = pg.server;
    const all = { host: '127.0.0.1', port, user: 'a b', database: pg.database.name };
    const urlAs = (login) => pg.database.url.replace('wallet@', `${login}@`);
    await connect(urlAs('a%20b'), { password: 'p@ss/1%' });
    await connect(urlAs('a%20b'), { password: async () => 'p@ss/1%' });
    await connect('postgresql://', { ...all, password: 'p@ss/1%' });
    await connect(urlAs('a%20b:p%40ss%2F1%25'), { user: 'no', password: 'no', database: 'no' });
    const name = randomUUID();
    await connect(
      `postgresql:///${all.database}?host=127.0.0.1&port=${port}&user=wallet&application_name=${name}`,
      { application_name: 'no' },
    );
    expect(await backendsOf(name)).toHaveLength(1);
  });

  test('give TLS its authority, and a refusal of TLS names the cure', async () => {
    const { url } = pg.database;
    await expect(connect(`${url}?sslmode=verify-full`)).rejects.toThrow('use sslmode=disable');

    const [{ data_directory: data }] = await pg.query('SHOW data_directory');
    const [key, certificate] = ['server.key', 'server.crt'].map((file) => join(data, file));
    const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=locks';
    const names = ['-addext', 'subjectAltName=IP:127.0.0.1,DNS:localhost'];
    const files = ['-keyout', key!, '-out', certificate!];
    execFileSync('openssl', [...request.split(' '), ...names, ...files], { stdio: 'ignore' });
    execFileSync('chown', ['--reference', data, key!]);
    await pg.query('ALTER SYSTEM SET ssl = on');
    await pg.query('SELECT pg_reload_conf()');
    await until(async () => (await pg.query('SHOW ssl'))[0].ssl === 'on');

    for (const query of ['sslmode=verify-full', 'sslrootcert=system']) {
      await expect(connect(`${url}?${query}`)).rejects.toThrow('sslrootcert or ssl.ca');
      await connect(`${url}?${query}`, { ssl: { ca: readFileSync(certificate!) } });
    }
    await expect(
      connect(`${url}?sslmode=verify-full`, { ssl: { rejectUnauthorized: false } }),
    ).rejects.toThrow('certificate');
    await connect(`${url}?sslmode=verify-full&sslrootcert=${certificate}`);
    await connect(`${url}?sslmode=no-verify`);
  });
});
