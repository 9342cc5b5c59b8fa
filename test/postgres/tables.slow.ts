import { randomBytes, randomUUID } from 'node:crypto';
import { describe, expect, test } from '@jest/globals';
import { PostgresLockStore } from 'nestjs-distributed-lock/postgres';
import { times } from '../contract/suite/helpers.js';
import { App } from '../../lib/testing/conformance/fixture.js';
import { gate, until } from '../support/wait.mjs';
import { usePostgres } from './fixture.js';

const pg = usePostgres({ settings: { autovacuum: 'off' } });

test('an exclusive grant is stored as the manual says', async () => {
  const schema = pg.newSchema();
  const before = Date.now() * 1000;
  const { token } = await pg.open({ schema }).acquire('é\0', { label: `it's 5% é\\` });
  expect(token).toBeGreaterThanOrEqual(before);
  expect(await pg.query(`SELECT * FROM ${schema}.nest_locks`)).toEqual([
    {
      key: Buffer.from('lock:é\0'),
      last_token: String(token),
      owner: expect.stringMatching(/^[\da-f-]{36}:1$/),
      token: String(token),
      label: expect.stringMatching(/ it's 5%25 %C3%A9%5C$/),
      since: expect.anything(),
      expires_at: expect.anything(),
      shared_until: null,
      queue: '{}',
      generation: Infinity,
      changes: 0,
    },
  ]);
});

test('the longest prefix and key fit, and list pages through any number', async () => {
  const random = () => randomBytes(768).toString('base64');
  const locks = pg.open({}, { keyPrefix: random() });
  const keys = [random(), ...Array.from({ length: 2100 }, (_, i) => `page:${i}`)].sort();
  await times(keys.length, (i) => locks.acquire(keys[i]!, { mode: 'read' }));
  const listed: string[] = [];
  for await (const { key } of locks.list()) listed.push(key);
  expect(listed).toEqual(keys);
});

test("a tick's requests are one transaction", async () => {
  const schema = pg.newSchema();
  const locks = pg.open({ schema });
  await times(100, (i) => locks.acquire(`key:${i}`));
  expect(await pg.query(`SELECT DISTINCT xmin::text FROM ${schema}.nest_locks`)).toHaveLength(1);
});

test('renewals, then releases and hand-overs, go ahead of a flood of new calls', async () => {
  const store = new PostgresLockStore({ connectionString: pg.database.url });
  const app = new App(store, 'flood', 'lock:');
  pg.afterTest(() => app.store.close(0));
  await app.store.check!();
  const answered: string[] = [];
  const send = (name, count, request) =>
    times(count, (i) => request(`flood:${i}`).then(() => answered.push(name)));
  await Promise.all([
    send('acquire', 1000, (key) => app.ask(undefined, { key })),
    send('release', 200, (key) => app.store.release(key, 'earlier')),
    send('transfer', 1, (key) => app.store.transfer!(key, 'earlier', app.claim())),
    send('renew', 1, (key) => app.store.renew(key, 'earlier', 1000)),
  ]);
  expect([...new Set(answered)]).toEqual(['renew', 'release', 'transfer', 'acquire']);
  expect(answered.indexOf('acquire')).toBe(202);
});

describe('a key that changes often', () => {
  const key = Buffer.from('lock:busy').toString('hex');
  const apply = (s, app, requests) =>
    `SELECT ${s}.nest_lock_apply('${app}', '${JSON.stringify(requests.map((r) => ({ key, ...r })))}')`;
  const acquire = (kind, owner, waiting = 0) => {
    const claims = [{ owner, ms: 60_000, label: '', weight: 1 }];
    return { do: 'acquire', kind, claims, spare: 0, waiting, pollMs: 200, listens: true };
  };

  test.each(['write:1', 'write:3', 'read:0'])(
    'costs no more behind an open snapshot, as its dead rows grow (%s)',
    async (kind) => {
      const [s, report, session] = [pg.newSchema(), await pg.session(), await pg.session()];
      await pg.open({ schema: s }).connect();
      await report.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
      if (kind !== 'write:1') await session.query(apply(s, 'a', [acquire(kind, 'stays')]));
      const pagesOf = async (count) => {
        const cycles = Array.from({ length: count }, (_, i) => [
          acquire(kind, `${i}`),
          acquire('write:1', 'refused', 1),
          { do: 'renew', owner: `${i}`, ms: 60_000 },
          { do: 'inspect' },
          { do: 'release', owner: `${i}` },
          { do: 'leave' },
        ]);
        const explain = `EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) ${apply(s, 'a', cycles.flat())}`;
        const [{ Plan }] = (await session.query(explain)).rows[0]['QUERY PLAN'];
        return Plan['Shared Hit Blocks'] + Plan['Shared Read Blocks'];
      };
      await pagesOf(50);
      const early = await pagesOf(50);
      await pagesOf(1000);
      expect(await pagesOf(50)).toBeLessThan(2 * early);
    },
  );

  test.each([1, 2])(
    'gets no second row from a rival that waited for its first (limit %d)',
    async (limit) => {
      const [s, session] = [pg.newSchema(), await pg.session()];
      const rival = pg.open({ schema: s });
      await rival.connect();
      const readers = Array.from({ length: 100 }, (_, i) => acquire('read:0', `${i}`));
      await session.query(`BEGIN; ${apply(s, 'a', readers)}`);
      const asked = rival.tryAcquire('busy', { limit });
      await pg.blocked(1);
      await session.query('COMMIT');
      expect(await asked).toBeNull();
      expect((await rival.inspect('busy'))!.holders).toHaveLength(100);
      const rows = await pg.query(`SELECT isfinite(generation) AS moved FROM ${s}.nest_locks`);
      expect(rows).toEqual([{ moved: true }]);
    },
  );

  test('keeps out a rival, and is released, by requests that waited while it moved', async () => {
    const [s, session] = [pg.newSchema(), await pg.session()];
    const [holder, rival] = [pg.open({ schema: s }), pg.open({ schema: s })];
    const lock = await holder.acquire('busy');
    const whileMoving = async (call) => {
      const polls = Array.from({ length: 100 }, () => acquire('write:1', 'refused'));
      await session.query(`BEGIN; ${apply(s, 'a', polls)}`);
      const answer = call();
      await pg.blocked(1);
      await session.query('COMMIT');
      return answer;
    };
    expect(await whileMoving(() => rival.tryAcquire('busy'))).toBeNull();
    await whileMoving(() => lock.extend(90_000));
    expect(await whileMoving(() => lock.release())).toBe(true);
  });
});

test.each(['write', 'read'] as const)(
  '%s tokens rise though the clock is set back',
  async (mode) => {
    const schema = pg.newSchema();
    const locks = pg.open({ schema });
    const take = (key) => locks.withLock(key, (lock) => lock.token, { mode });
    const ahead = (await take('kept')) + 3600e6;
    await pg.query(`UPDATE ${schema}.nest_locks SET last_token = ${ahead}`);
    expect(await take('kept')).toBe(ahead + 1);
    await pg.query(`UPDATE ${schema}.nest_lock_meta SET token_floor = ${ahead}`);
    expect(await take('swept')).toBe(ahead + 1);
  },
);

test('a release wakes the app that waits, also after its connections were lost', async () => {
  const store = new PostgresLockStore({ connectionString: pg.database.url, application_name: 'w' });
  let woken = gate();
  const wake = (key) => woken.open(key);
  const waiter = new App(
    { connect: (context) => store.connect({ ...context, wake }) },
    'é',
    'lock:',
  );
  pg.afterTest(() => waiter.store.close(0));
  const holder = pg.open();
  const listens = `SELECT FROM nest_lock.nest_locks, unnest(queue) place WHERE place.listens`;
  for (let round = 0; round < 2; round++) {
    const lock = await holder.acquire('é');
    await until(async () => {
      await waiter.ask(undefined, { waiting: 1 }).catch(() => {});
      return (await pg.query(listens)).length > 0;
    });
    expect((await waiter.ask(undefined, { waiting: 1 })).refusal!.retryInMs).toBeGreaterThan(
      30_000,
    );
    await lock.release();
    expect(await woken.promise).toBe('é');
    woken = gate();
    await waiter.release(await waiter.take());
    await pg.terminate('w');
  }
});

test('an app that hears no wake-ups asks again soon behind a new holder', async () => {
  const waiter = new App(new PostgresLockStore({ connectionString: pg.database.url }), 'deaf', '');
  pg.afterTest(() => waiter.store.close(0));
  const { sentAt } = await waiter.take();
  const { refusal } = await waiter.ask();
  expect(refusal!.retryInMs).toBeLessThanOrEqual(10 + (performance.now() - sentAt) / 4);
});

test('an app that nobody waits for opens no connection to notify on', async () => {
  const name = randomUUID();
  const locks = pg.open({ application_name: name });
  await times(10, (i) => locks.withLock(`alone:${i}`, () => {}));
  await locks.isLocked('alone:0');
  const sql = `SELECT query FROM pg_stat_activity WHERE application_name = '${name}'`;
  expect(await pg.query(sql)).toEqual([{ query: expect.stringContaining('nest_lock_apply') }]);
});

describe('the sweep', () => {
  test('is not left out by an app that lives for a moment', async () => {
    const schema = pg.newSchema();
    const locks = pg.open({ schema }, { shutdownTimeoutMs: 10_000 });
    await locks.withLock('key', () => {});
    await pg.query(`UPDATE ${schema}.nest_locks SET last_token = 1`);
    await locks.close();
    expect(await pg.query(`SELECT FROM ${schema}.nest_locks`)).toEqual([]);
  });

  test('rests while a snapshot from before the last one is open', async () => {
    const [s, report] = [pg.newSchema(), await pg.session()];
    await pg.open({ schema: s }).connect();
    // Changing the row of nest_lock_meta stands for a sweep that ended a minute ago.
    await report.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
    await pg.query(`UPDATE ${s}.nest_lock_meta SET swept_at = now() - interval '1 minute';
      INSERT INTO ${s}.nest_locks (key) VALUES ('idle')`);
    const leftBySweep = async () => {
      await pg.query(`SELECT ${s}.nest_lock_sweep()`);
      return (await pg.query(`SELECT FROM ${s}.nest_locks`)).length;
    };
    expect(await leftBySweep()).toBe(1);
    await report.query('COMMIT');
    expect(await leftBySweep()).toBe(0);
  });

  test('runs unasked, removes what is idle and nothing else, and vacuums', async () => {
    const s = pg.newSchema();
    const [locks, waiter] = [pg.open({ schema: s }), pg.open({ schema: s })];
    const brief = { leaseMs: 500, renew: false };
    await locks.acquire('held');
    await locks.acquire('read', { mode: 'read' });
    await locks.acquire('renewed', { mode: 'read', leaseMs: 3000 });
    await locks.runOnce('job', () => {}, { windowMs: 60_000 });
    await locks.acquire('expired', brief);
    await locks.acquire('expired read', { ...brief, mode: 'read' });
    await locks.withLock('released read', () => {}, { mode: 'read' });
    const last = await waiter.withLock('released', (lock) => lock.token);
    await pg.query(`
      INSERT INTO ${s}.nest_locks (key) SELECT int4send(n) FROM generate_series(1, 50000) n;
      INSERT INTO ${s}.nest_locks (key, queue) VALUES
        ('lock:awaited', ARRAY[ROW('', '', 1, 1, 1, false, 'infinity')::${s}.nest_lock_place]),
        ('lock:deserted', ARRAY[ROW('', '', 1, 1, 1, false, 'epoch')::${s}.nest_lock_place])`);
    const vacuumed = `SELECT WHERE pg_stat_get_vacuum_count('${s}.nest_locks'::regclass) > 0`;
    await until(async () => (await pg.query(vacuumed)).length > 0, { everyMs: 200 });

    const keysOf = async (table) =>
      (await pg.query(`SELECT key FROM ${s}.${table} ORDER BY key`)).map(({ key }) => String(key));
    const kept = ['__nest:once:job', 'awaited', 'held', 'read', 'renewed'];
    expect(await keysOf('nest_locks')).toEqual(kept.map((key) => `lock:${key}`));
    expect(await keysOf('nest_lock_shares')).toEqual(['lock:read', 'lock:renewed']);
    expect(await pg.query(`SELECT token_floor FROM ${s}.nest_lock_meta`)).toEqual([
      { token_floor: String(last) },
    ]);
  });
});
