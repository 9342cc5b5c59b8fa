import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cluster, Redis } from 'ioredis';
import { LEASE_MS, POLL_MS, WAIT_MS } from './workloads.mjs';

export const OURS = 'nestjs-distributed-lock';
export const DECORATOR = 'decorator';

const PIPELINING = [{ enableAutoPipelining: false }, { enableAutoPipelining: true }];
const RELEASE = `if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end`;

/**
 * `open(address, variant, workload)` gives `call(key, body)`, which runs `body` under the lock. A call
 * that timed out returns without running it, or throws an error that `isTimeout` knows.
 *
 * Every variant is tried on every workload, and the fastest counts. Each contender is imported only
 * in its own processes, since one's `AsyncLocalStorage` would slow another's promises. A peer is
 * called in its cheapest way, even where that gives no renewal. An `optional` one runs only when named,
 * and a `postgres` one only where the locks are in PostgreSQL.
 */
export const CONTENDERS = {
  [OURS]: {
    isTimeout: (error) => error.code === 'LOCK_TIMEOUT',
    async open(address, _variant, { limit, options = limit && { limit } }) {
      const { locks } = await startApp(address);
      return (key, body) => locks.withLock(key, body, options);
    },
  },

  [DECORATOR]: {
    isTimeout: (error) => error.code === 'LOCK_TIMEOUT',
    async open(address) {
      const { wallet } = await startApp(address);
      return (key, body) => wallet.update(key, body);
    },
  },

  'redis-semaphore': {
    peer: true,
    variants: PIPELINING,
    async open(address, variant, { limit }) {
      const { Mutex, Semaphore } = await import('redis-semaphore');
      const redis = connect(address, variant);
      const options = { acquireTimeout: WAIT_MS, lockTimeout: LEASE_MS, retryInterval: POLL_MS };
      return async (key, body) => {
        const lock = limit
          ? new Semaphore(redis, key, limit, options)
          : new Mutex(redis, key, options);
        if (!(await lock.tryAcquire())) return;
        await body();
        await lock.release();
      };
    },
  },

  '@verrou/core': {
    peer: true,
    variants: PIPELINING,
    async open(address, variant) {
      const { LockFactory } = await import('@verrou/core');
      const { RedisStore } = await import('@verrou/core/drivers/redis');
      const store = new RedisStore({ connection: connect(address, variant) });
      const factory = new LockFactory(store, { retry: { delay: POLL_MS, timeout: WAIT_MS } });
      return (key, body) => factory.createLock(key, LEASE_MS).run(body);
    },
  },

  // redlock and murlock count attempts instead of time, so they may wait a little over WAIT_MS.
  redlock: {
    peer: true,
    variants: PIPELINING,
    isTimeout: (error) => error.name === 'ExecutionError',
    async open(address, variant) {
      const { default: Redlock } = await import('redlock');
      const redlock = new Redlock([connect(address, variant)], {
        retryCount: WAIT_MS / POLL_MS,
        retryDelay: POLL_MS,
        retryJitter: 0,
      });
      return async (key, body) => {
        const lock = await redlock.acquire([key], LEASE_MS);
        await body();
        await lock.release();
      };
    },
  },

  // Its client, node-redis, always pipelines. Only a wait given per call keeps it from backing off.
  murlock: {
    peer: true,
    isTimeout: (error) => /after \d+ attempts/.test(error.message),
    async open(address) {
      const { NestFactory } = await import('@nestjs/core');
      const { MurLockModule, MurLockService } = await import('murlock');
      const module = MurLockModule.forRoot({
        redisOptions: { socket: address },
        wait: POLL_MS,
        maxAttempts: WAIT_MS / POLL_MS,
        logLevel: 'error',
      });
      const app = await NestFactory.createApplicationContext(module, { logger: ['error'] });
      const service = app.get(MurLockService);
      return (key, body) => service.runWithLock(key, LEASE_MS, POLL_MS, body);
    },
  },

  'node-redisson': {
    peer: true,
    variants: ['pubsub', 'streams'].flatMap((eventAdapter) =>
      PIPELINING.map((variant) => ({ ...variant, eventAdapter })),
    ),
    async open(address, { eventAdapter, ...variant }) {
      const { Redisson } = await import('node-redisson');
      const client = new Redisson({ redis: { options: { ...address, ...variant } }, eventAdapter });
      return async (key, body) => {
        const lock = client.getLock(key);
        if (!(await lock.tryLock(WAIT_MS, LEASE_MS))) return;
        await body();
        await lock.unlock();
      };
    },
  },

  // The least that a Redis lock can do: SET NX, and a script that checks the owner.
  floor: {
    optional: true,
    variants: PIPELINING,
    async open(address, variant) {
      const redis = connect(address, variant);
      const release = await redis.script('LOAD', RELEASE);
      return async (key, body) => {
        const owner = randomUUID();
        const deadline = performance.now() + WAIT_MS;
        while (!(await redis.set(key, owner, 'PX', LEASE_MS, 'NX'))) {
          if (performance.now() > deadline) return;
          await sleep(POLL_MS);
        }
        await body();
        await redis.evalsha(release, 1, key, owner);
      };
    },
  },

  // The Java client, one thread a caller. It needs a JDK and Maven, and alone gets a warm-up.
  redisson: { optional: true, java: true, warmUp: { ms: 10_000 } },

  'verrou on Knex': {
    postgres: true,
    peer: true,
    variants: [{ pool: 10 }, { pool: 32 }],
    async open({ postgres }, { pool }) {
      const { LockFactory } = await import('@verrou/core');
      const { knexStore } = await import('@verrou/core/drivers/knex');
      const { default: knex } = await import('knex');
      const connection = knex({ client: 'pg', connection: postgres, pool: { max: pool } });
      const factory = new LockFactory(knexStore({ connection }).factory(), {
        retry: { delay: POLL_MS, timeout: WAIT_MS },
      });
      return (key, body) => factory.createLock(key, LEASE_MS).run(body);
    },
  },

  // It opens a connection for each call.
  'advisory-lock': {
    postgres: true,
    async open({ postgres }) {
      const { default: library } = await import('advisory-lock');
      const mutex = library.default(postgres);
      return (key, body) => mutex(key).withLock(body);
    },
  },

  'pg_advisory_xact_lock (pool of 10)': {
    postgres: true,
    async open({ postgres }) {
      const { default: pg } = await import('pg');
      const pool = new pg.Pool({ connectionString: postgres, max: 10 });
      return async (key, body) => {
        const client = await pool.connect();
        const id = `hashtextextended(${pg.escapeLiteral(key)}, 0)`;
        await client.query(`BEGIN; SELECT pg_advisory_xact_lock(${id})`);
        await body();
        await client.query('COMMIT');
        client.release();
      };
    },
  },
};

function connect({ cluster, ...address }, variant) {
  return cluster ? new Cluster(cluster, variant) : new Redis({ ...address, ...variant });
}

async function startApp(address) {
  return (await import('./nest-app.mjs')).startApp(address);
}
