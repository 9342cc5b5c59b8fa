// One instance of a Nest app that books money through the bare decorator, on default settings.
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { Pool } from 'pg';
import { DistributedLockModule, WithUserAssetLock } from '../../../dist/esm/index.js';
import { seeded } from './random.mjs';
import { DEFAULT_LEASE_MS } from './settings.mjs';

const LOOPS = 4;

const { name, seed, address, options, databaseUrl } = JSON.parse(process.argv[2]);
const random = seeded(`${seed}:${name}`);
const pool = new Pool({ connectionString: databaseUrl });

/** Reads a balance, and later writes the sum and its entry. Only a lock and a fence keep it right. */
async function add(database, id, userId, amount) {
  const { rows } = await database.query('SELECT balance FROM accounts WHERE id = $1', [userId]);
  await sleep(random.pick([0, 0, 2, 5, 20, 60]));
  await database.query(
    `WITH entry AS (INSERT INTO entries VALUES ($1, $2, $3))
     INSERT INTO accounts VALUES ($2, $4) ON CONFLICT (id) DO UPDATE SET balance = $4`,
    [id, userId, amount, (rows[0]?.balance ?? 0) + amount],
  );
}

async function transaction(work) {
  const client = await pool.connect();
  try {
    await client.query('BEGIN');
    await work(client);
    await client.query('COMMIT');
  } catch (error) {
    await client.query('ROLLBACK');
    throw error;
  } finally {
    client.release();
  }
}

class Ledger {
  deposit(id, userId, database) {
    return add(database, id, userId, 1);
  }

  async depositTwice(id, userId) {
    await add(pool, id, userId, 1);
    await add(pool, id, userId, 1);
  }

  transfer(id, from, to) {
    return transaction(async (tx) => {
      // Overtaken holders write side by side, so they take the rows in one order.
      const changes = [
        [from, -1],
        [to, 1],
      ].sort(([a], [b]) => a - b);
      for (const [userId, amount] of changes) await add(tx, id, userId, amount);
    });
  }
}

// What `@WithUserAssetLock(…)` compiles to.
const LOCKED = { deposit: 'userId', depositTwice: 'userId', transfer: ['from', 'to'] };
for (const [method, users] of Object.entries(LOCKED)) {
  const { prototype } = Ledger;
  const plain = Object.getOwnPropertyDescriptor(prototype, method);
  const locked = Reflect.decorate([WithUserAssetLock(users)], prototype, method, plain);
  Object.defineProperty(prototype, method, locked);
}

/** For each kind of booking: how many entries it makes, and the call. */
const BOOKINGS = {
  'no transaction': [1, (id, user) => ledger.deposit(id, user, pool)],
  'two writes': [2, (id, user) => ledger.depositTwice(id, user)],
  'transaction in the lock': [2, (id, user) => ledger.transfer(id, user, user ^ 1)],
  'lock in a transaction': [1, (id, user) => transaction((tx) => ledger.deposit(id, user, tx))],
};

/**
 * A killed holder keeps its account for a whole lease, so each second has accounts of its own. Some
 * calls go back by a lease, and overtake a holder that has been stopped for that long.
 */
function pickUser() {
  const agoMs = random.chance(0.25) ? DEFAULT_LEASE_MS + 2000 : 0;
  return (Math.floor((Date.now() - agoMs) / 1000) % 1e6) * 10 + random.between(0, 5);
}

let running = true;
let calls = 0;

async function book() {
  while (running) {
    const kind = random.pick(Object.keys(BOOKINGS));
    const [entries, call] = BOOKINGS[kind];
    const id = `${name}:${++calls}`;
    const ending = await call(id, pickUser()).then(
      () => ({ outcome: 'ok' }),
      (error) => ({ outcome: error.code ?? error.stack, message: error.message }),
    );
    process.send({ type: 'booking', id, kind, entries, ...ending });
    await sleep(random.between(1, 10));
  }
}

const app = await NestFactory.createApplicationContext(
  {
    module: class App {},
    imports: [DistributedLockModule.forRoot({ ...address, ...options })],
    providers: [Ledger, { provide: Pool, useValue: pool }],
  },
  { logger: false, abortOnError: false },
);
const ledger = app.get(Ledger);
process.once('message', () => (running = false));
process.send({ type: 'state', state: 'running' });
await Promise.all(Array.from({ length: LOOPS }, book));
await app.close();
await pool.end();
process.disconnect();
