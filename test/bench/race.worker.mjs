// One process of one contender. test/interop/java/Workload.java is its twin for Redisson.
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { serve } from './child.mjs';
import { CONTENDERS } from './contenders.mjs';
import { profiled } from './profile.mjs';

let contender;
/** One way to call the lock for each of the contender's variants. */
let calls;
let data;

const BODIES = {
  empty: () => {},
  async update({ key, insideMs }, tally) {
    const start = performance.now();
    const value = Number(await data.get(`${key}-data`));
    if (insideMs) await sleep(insideMs);
    await data.set(`${key}-data`, value + 1);
    tally.bodyMs += performance.now() - start;
  },
  async visit({ key, insideMs, limit }, tally) {
    const start = performance.now();
    if ((await data.incr(`${key}-data`)) > limit) tally.overLimit++;
    await sleep(insideMs);
    await data.decr(`${key}-data`);
    tally.bodyMs += performance.now() - start;
  },
};

async function run(job) {
  const tally = { done: 0, inTime: 0, timeouts: 0, overLimit: 0, bodyMs: 0, waits: [] };
  const call = calls[job.variant];
  const work = BODIES[job.body];
  const end = performance.now() + job.ms;
  const prefix = `${job.key}-${process.pid}-`;
  let serial = 0;

  async function caller() {
    let asked;
    let entered;
    const body = () => {
      entered = true;
      tally.waits.push(performance.now() - asked);
      return work(job, tally);
    };
    while ((asked = performance.now()) < end) {
      entered = false;
      try {
        await call(job.body === 'empty' ? prefix + serial++ : job.key, body);
      } catch (error) {
        if (entered || !contender.isTimeout?.(error)) throw error;
      }
      if (entered) {
        tally.done++;
        if (performance.now() <= end) tally.inTime++;
      } else {
        tally.timeouts++;
        tally.waits.push(performance.now() - asked);
      }
      if (job.pauseMs) await sleep(job.pauseMs);
    }
  }

  await Promise.all(Array.from({ length: job.callers }, caller));
  return tally;
}

async function openRedis(address) {
  const redis = new Redis(address);
  await redis.ping();
  return redis;
}

/** The table `counters`, with Redis's `get` and `set`. */
async function openTable(url) {
  const { default: pg } = await import('pg');
  const client = new pg.Client(url);
  await client.connect();
  const upsert = 'INSERT INTO counters VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET value = $2';
  return {
    get: async (key) =>
      (await client.query('SELECT value FROM counters WHERE key = $1', [key])).rows[0]?.value ?? 0,
    set: (key, value) => client.query(upsert, [key, value]),
  };
}

serve({
  async open({ name, address, variants, workload }) {
    contender = CONTENDERS[name];
    calls = [];
    for (const variant of variants) calls.push(await contender.open(address, variant, workload));
    if (workload.body === 'empty') return;
    data = await (address.postgres ? openTable(address.postgres) : openRedis(address));
  },
  run: (job) => profiled(job.profile, () => run(job)),
});
