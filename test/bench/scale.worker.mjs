// One measurement of the library at scale. Each gets a fresh process, so that its heap is its own.
import { setTimeout as sleep } from 'node:timers/promises';
import { queryObjects } from 'node:v8';
import { Redis } from 'ioredis';
import { serve } from './child.mjs';
import { startApp } from './nest-app.mjs';
import { profiled } from './profile.mjs';
import { metered } from './server-stats.mjs';
import { LEASE_MS } from './workloads.mjs';

const WAVE = 1000;
/** Past every lock's first renewal. */
const HOLD_MS = LEASE_MS / 3 + 1500;
const WAITERS_WAIT_MS = 5000;
const WAITERS_WATCH_MS = 2000;
/** Past the life of a queue place and of an idle subscription. */
const SETTLE_MS = 2500;

const Timeout = setTimeout(() => {}).constructor;

let client;
let locks;
let rival;

/** Holds `count` locks across a renewal, each in a `withLock` call of its own. */
async function held(count) {
  await churn('warm', 5000);
  let finish;
  const finished = new Promise((resolve) => (finish = resolve));
  const calls = Array.from({ length: count });
  const idleBytes = heapBytes();

  const acquire = await timed(async () => {
    for (let first = 0; first < count; first += WAVE) {
      await new Promise((resolve) => {
        let missing = Math.min(WAVE, count - first);
        const hold = () => {
          if (--missing === 0) resolve();
          return finished;
        };
        for (let id = first; id < Math.min(first + WAVE, count); id++) {
          calls[id] = locks.withLock(`held:${id}`, hold);
        }
      });
    }
  });
  const bytes = (heapBytes() - idleBytes) / count;
  const { scripts } = await metered(client, () => sleep(HOLD_MS));
  const unrenewed = await countUnrenewed(count);

  finish();
  const release = await timed(() => Promise.allSettled(calls));
  const lost = release.result.filter(({ status }) => status === 'rejected').length;
  return { count, acquireMs: acquire.ms, releaseMs: release.ms, bytes, scripts, unrenewed, lost };
}

async function countUnrenewed(count) {
  let unrenewed = 0;
  for (let first = 0; first < count; first += WAVE) {
    const pipeline = client.pipeline();
    for (let id = first; id < Math.min(first + WAVE, count); id++) pipeline.pttl(`lock:held:${id}`);
    unrenewed += (await pipeline.exec()).filter(([, ttl]) => ttl <= LEASE_MS - HOLD_MS).length;
  }
  return unrenewed;
}

/** Lets `count` calls wait for a key that another app holds, until they all time out. */
async function waiters(count) {
  await churn('warm', 5000);
  const blocker = await rival.acquire('busy', { renew: false });
  const options = { waitMs: WAITERS_WAIT_MS };
  const outcome = { timeouts: 0, lateMs: 0 };

  const calls = [];
  const enqueue = await timed(() => {
    while (calls.length < count) {
      const deadline = performance.now() + WAITERS_WAIT_MS;
      const onError = (error) => {
        if (error.code === 'LOCK_TIMEOUT') outcome.timeouts++;
        outcome.lateMs = Math.max(outcome.lateMs, performance.now() - deadline);
      };
      calls.push(locks.withLock('busy', () => {}, options).catch(onError));
    }
  });
  await sleep(500);
  const { commands } = await metered(client, () => sleep(WAITERS_WATCH_MS));

  const cpuBefore = process.cpuUsage();
  await Promise.all(calls);
  const { user, system } = process.cpuUsage(cpuBefore);
  await blocker.release();
  return {
    count,
    enqueueMs: enqueue.ms,
    commandsPerSecond: commands / (WAITERS_WATCH_MS / 1000),
    expireCpuMs: (user + system) / 1000,
    ...outcome,
  };
}

/** Compares the idle footprint before and after `count` distinct ids. */
async function ids(count) {
  await churn('warm', 20_000);
  const before = await idleFootprint();
  const { ms } = await timed(() => churn('id', count));
  return { count, ms, before, after: await idleFootprint() };
}

/** Locks distinct keys, 256 at a time. One in 1,000 is contended, to bring in queues and channels. */
async function churn(prefix, count) {
  let next = 0;
  async function caller() {
    while (next < count) {
      const key = `${prefix}:${next}`;
      if (next++ % 1000 === 0) {
        await Promise.all([rival, locks].map((app) => app.withLock(key, () => sleep(5))));
      } else {
        await locks.withLock(key, () => {});
      }
    }
  }
  await Promise.all(Array.from({ length: 256 }, caller));
}

async function idleFootprint() {
  await sleep(SETTLE_MS);
  return {
    // Counted on the heap, as Node's list of active resources leaves out unref'd timers.
    timers: queryObjects(Timeout, { format: 'count' }),
    bytes: heapBytes(),
    channels: (await client.pubsub('CHANNELS')).length,
    keys: await client.dbsize(),
  };
}

function heapBytes() {
  globalThis.gc();
  globalThis.gc();
  return process.memoryUsage().heapUsed;
}

async function timed(work) {
  const start = performance.now();
  const result = await work();
  return { result, ms: performance.now() - start };
}

serve({
  async measure({ address, what, count, profile }) {
    client = new Redis(address);
    ({ locks } = await startApp(address));
    ({ locks: rival } = await startApp(address));
    return profiled(profile, () => ({ held, waiters, ids })[what](count));
  },
});
