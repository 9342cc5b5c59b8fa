// One measurement of many apps on one key. They share this process, each with its own connections.
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { createLocks } from '../../dist/esm/core.js';
import { until } from '../support/wait.mjs';
import { serve } from './child.mjs';
import { profiled } from './profile.mjs';
import { metered } from './server-stats.mjs';

/** Long enough for every app to have subscribed and asked once more. */
const SETTLE_MS = 300;
const WATCH_MS = 1000;
const POLLING_MS = 3000;
const READ = { mode: 'read', waitMs: Infinity };

let client;
let address;

/** Redis's CPU, in percent, while `count` apps wait and nothing else happens. */
async function apps(count) {
  const [holder, writer, ...others] = await startApps(count + 2);
  const cpuWhile = async (key, waiting, wait) => {
    const stop = new AbortController();
    const calls = others.map((locks) => wait(locks, AbortSignal.any([stop.signal])));
    await queued(holder, key, waiting);
    const { cpuMs, ms } = await metered([client], () => sleep(WATCH_MS));
    stop.abort();
    await Promise.allSettled(calls);
    return (cpuMs / ms) * 100;
  };

  await holder.acquire('held');
  await holder.acquire('led');
  await holder.acquire('read', READ);
  void writer.acquire('read', { waitMs: Infinity });
  await queued(holder, 'read', 1);
  return {
    count,
    waiting: await cpuWhile('held', count, (locks, signal) =>
      locks.acquire('held', { waitMs: Infinity, signal }),
    ),
    candidates: await cpuWhile('led', count, (locks, signal) => {
      const leadership = locks.lead('led', () => {});
      signal.addEventListener('abort', () => void leadership.stop());
    }),
    readers: await cpuWhile('read', count + 1, (locks, signal) =>
      locks.acquire('read', { ...READ, signal }),
    ),
  };
}

/** Counts the wake-ups from a writer's release until `count` readers have come and gone. */
async function readers(count) {
  const [writer, ...others] = await startApps(count + 1);
  const lock = await writer.acquire('k');
  const calls = others.map((locks) => locks.withLock('k', () => {}, READ));
  await queued(writer, 'k', count);
  let wakeUps = 0;
  const listener = new Redis(address).on('pmessage', () => wakeUps++);
  await listener.psubscribe('lock:__nest:wake:*');

  const start = performance.now();
  await Promise.all([lock.release(), ...calls]);
  const ms = performance.now() - start;
  await listener.ping(); // Its reply comes behind the last message.
  return { count, wakeUps, ms };
}

/** `count` apps that can neither publish nor subscribe take turns on one key. */
async function polling(count) {
  await client.acl('SETUSER', 'poller', 'on', '>poller', 'resetchannels', '~*', '+@all');
  const all = await startApps(count, { username: 'poller', password: 'poller' });
  const end = performance.now() + POLLING_MS;
  const outcome = { grants: 0, timeouts: 0, longestMs: 0 };
  const takeTurns = async (locks) => {
    for (await sleep(Math.random() * 100); performance.now() < end;) {
      const asked = performance.now();
      const work = () => {
        outcome.grants++;
        outcome.longestMs = Math.max(outcome.longestMs, performance.now() - asked);
        return sleep(2);
      };
      await locks.withLock('k', work).catch(() => outcome.timeouts++);
      await sleep(50 + Math.random() * 100);
    }
  };
  const { cpuMs, ms } = await metered([client], () => Promise.all(all.map(takeTurns)));
  const grantsPerSecond = outcome.grants / (ms / 1000);
  return { count, grantsPerSecond, cpu: (cpuMs / ms) * 100, ...outcome };
}

async function startApps(count, login = {}) {
  const logger = { log() {}, warn() {}, error: console.error };
  const started = [];
  while (started.length < count) {
    const locks = createLocks({
      redis: { ...address, ...login },
      logger,
      commandTimeoutMs: 10_000,
    });
    await locks.connect();
    started.push(locks);
  }
  return started;
}

async function queued(observer, key, count) {
  await until(async () => (await observer.inspect(key)).waiting === count, { everyMs: 50 });
  await sleep(SETTLE_MS);
}

serve({
  measure({ what, count, profile, ...settings }) {
    ({ address } = settings);
    client = new Redis(address);
    return profiled(profile, () => ({ apps, readers, polling })[what](count));
  },
});
