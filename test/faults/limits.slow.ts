import { readFileSync } from 'node:fs';
import { PGlite } from '@electric-sql/pglite';
import { afterAll, beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { LockLostError } from 'nestjs-distributed-lock';
import { startProxy } from '../support/proxy.mjs';
import { startReplica } from '../support/replication.mjs';
import { until } from '../support/wait.mjs';
import { blockEventLoop, instance, instanceBehindProxy, lossOf, own, server } from './rig.js';

// The statements under test are the ones that the manual gives.
const page = readFileSync(new URL('../../docs/fencing.md', import.meta.url), 'utf8');
const [, manual] = page.split('## A token in each row');
const [SCHEMA, READ, WRITE] = [...manual.matchAll(/```sql\n(.*?)```/gs)].map(([, sql]) => sql);
const UNFENCED_WRITE = 'UPDATE accounts SET balance = $2 WHERE id = $1';
const [FENCED, UNFENCED] = [1, 2];

let database;
beforeAll(async () => {
  database = await PGlite.create();
  await database.exec(SCHEMA);
}, 90_000);
beforeEach(() => database.exec('TRUNCATE accounts; INSERT INTO accounts (id) VALUES (1), (2)'));
afterAll(() => database.close());

async function balance(id) {
  const { rows } = await database.query('SELECT balance FROM accounts WHERE id = $1', [id]);
  return rows[0].balance;
}

/** Reads both accounts. The function it returns writes the deposit, and says if the fence let it. */
async function beginDeposit({ token }, amount) {
  const [row] = (await database.query(READ, [FENCED, token])).rows;
  const unfenced = await balance(UNFENCED);
  return async () => {
    await database.query(UNFENCED_WRITE, [UNFENCED, unfenced + amount]);
    if (!row) return false;
    return (await database.query(WRITE, [FENCED, token, row.balance + amount])).affectedRows === 1;
  };
}

/** Lets a second holder in during the first one's deposit: only the fenced account survives it. */
async function expectOnlyTheFenceToHold(first, letSecondIn) {
  const finishFirst = await beginDeposit(first, 1);
  const second = await letSecondIn();
  expect(second.token).toBeGreaterThan(first.token);
  expect(await (await beginDeposit(second, 100))()).toBe(true);

  expect(await finishFirst()).toBe(false);
  expect(await balance(FENCED)).toBe(100);
  expect(await balance(UNFENCED)).toBe(1);
  expect((await database.query(READ, [FENCED, first.token])).rows).toEqual([]);
}

/** The rival gets in while the first holder has every reason to believe that it holds. */
async function overlap(first, rival) {
  const second = await rival.locks.acquire('k', { waitMs: 10_000 });
  expect([first.isHeld, second.isHeld]).toEqual([true, true]);
  return second;
}

async function primaryWithLaggingReplica() {
  const primary = await server();
  const link = await own(startProxy(primary.port));
  const replica = await own(startReplica(primary, { through: link }));
  return { primary, link, replica };
}

async function promote(replica, primary) {
  await primary.kill();
  await replica.client.replicaof('NO', 'ONE');
  return instance(replica);
}

describe('exclusion fails, and the fence holds,', () => {
  it('when the holder is paused after its last check', async () => {
    const redis = await server();
    const [holder, rival] = await Promise.all([instance(redis), instance(redis)]);
    const first = await holder.locks.acquire('k', { leaseMs: 1500 });

    await expectOnlyTheFenceToHold(first, () => {
      first.assertHeld();
      blockEventLoop(1500);
      return rival.locks.acquire('k');
    });
  });

  it('when a failover loses the grant', async () => {
    const { primary, link, replica } = await primaryWithLaggingReplica();
    const holder = await instance(primary);
    link.silence();
    const first = await holder.locks.acquire('k');

    await expectOnlyTheFenceToHold(first, async () =>
      overlap(first, await promote(replica, primary)),
    );
  });

  it('when a failover picks a replica that did not acknowledge, despite replicas: 1', async () => {
    const { primary, link, replica } = await primaryWithLaggingReplica();
    await own(startReplica(primary));
    const holder = await instance(primary, { replicas: 1 });
    link.silence();
    const first = await holder.locks.acquire('k');

    await expectOnlyTheFenceToHold(first, async () =>
      overlap(first, await promote(replica, primary)),
    );
  });

  it('when Redis restarts empty, and the holder stays cut off beyond the hold-off', async () => {
    const redis = await server();
    const [holder, rival] = await Promise.all([instanceBehindProxy(redis), instance(redis)]);
    const first = await holder.locks.acquire('k');

    await expectOnlyTheFenceToHold(first, async () => {
      holder.proxy.refuse();
      await redis.restart({ keepData: false });
      return overlap(first, rival);
    });

    holder.proxy.heal();
    expect((await lossOf(first)).message).toContain('removed');
  });

  it('when Redis evicts the key, with allowEviction', async () => {
    const redis = await server({
      args: ['--maxmemory', '4mb', '--maxmemory-policy', 'allkeys-random'],
    });
    const [holder, rival] = await Promise.all(
      [1, 2].map(() => instance(redis, { allowEviction: true })),
    );
    const first = await holder.locks.acquire('k', { leaseMs: 60_000 });

    await expectOnlyTheFenceToHold(first, async () => {
      for (let n = 0; await redis.client.exists('lock:k'); n++) {
        await redis.client.set(`cache:${n}`, 'x'.repeat(50_000), 'EX', 3600);
      }
      return overlap(first, rival);
    });

    await expect(first.extend(1000)).rejects.toThrow(LockLostError);
  });

  it('when the key expires early, as after a forward jump of the clock', async () => {
    const redis = await server();
    const [holder, rival] = await Promise.all([instance(redis), instance(redis)]);
    const first = await holder.locks.acquire('k');

    await expectOnlyTheFenceToHold(first, async () => {
      await redis.client.pexpire('lock:k', 1);
      return overlap(first, rival);
    });

    expect(await first.release()).toBe(false);
  });
});

describe('with replicas: 1 and one replica', () => {
  it('a failover keeps the grant', async () => {
    const { primary, link, replica } = await primaryWithLaggingReplica();
    const holder = await instance(primary, { replicas: 1, commandTimeoutMs: 3000 });
    link.delay({ replyMs: 200 });
    await holder.locks.acquire('k');
    link.silence();

    const rival = await promote(replica, primary);

    expect(await rival.locks.isLocked('k')).toBe(true);
  });
});

describe('a token falls, and the fence refuses it,', () => {
  async function expectRefusal(earlier, later) {
    expect(later.token).toBeLessThan(earlier.token);
    expect(await (await beginDeposit(earlier, 100))()).toBe(true);
    expect(await (await beginDeposit(later, 1))()).toBe(false);
    expect(await balance(FENCED)).toBe(100);
  }

  it('when Redis loses its data while its clock goes back', async () => {
    const redis = await server();
    const { locks } = await instance(redis);
    // What a clock that was an hour ahead has left behind.
    await redis.client.set('lock:__nest:token', (Date.now() + 3_600_000) * 1000);
    const earlier = await locks.withLock('k', (lock) => lock);
    expect((await locks.withLock('k', (lock) => lock)).token).toBeGreaterThan(earlier.token);

    await redis.client.flushall();

    await expectRefusal(earlier, await locks.acquire('k'));
  });

  it('when the key is removed under a holder that then passes it on locally', async () => {
    const redis = await server();
    const [holder, rival] = await Promise.all([instance(redis), instance(redis)]);
    let attempts = 0;

    // A lock is passed on for 50 ms only, which a loaded machine can miss.
    const [earlier, later] = await until(async () => {
      const key = `k${attempts++}`;
      const opener = await rival.locks.acquire(key);
      const [first, next] = [1, 2].map(() => holder.locks.acquire(key, { waitMs: 10_000 }));
      await holder.locks.isLocked(key);
      await opener.release();
      const passing = await first;
      await redis.client.del(`lock:${key}`);
      const intruder = await rival.locks.withLock(key, (lock) => lock);
      await passing.release();
      return (await next).token < intruder.token && [intruder, await next];
    });

    await expectRefusal(earlier, later);
  });
});
