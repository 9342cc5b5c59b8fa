import { randomUUID } from 'node:crypto';
import { afterAll, afterEach, beforeAll } from '@jest/globals';
import { EXCLUSIVE } from '../../lib/core/options/lock-mode.js';
import { RateLimitedLogger } from '../../lib/core/support/rate-limited-logger.js';
import { RedisLockStore } from '../../lib/stores/redis/redis-lock.store.js';
import { startApp } from '../support/app.js';
import { startRedis } from '../support/redis-server.mjs';
import { until } from '../support/wait.mjs';

export const READ = { mode: { access: 'read', limit: Infinity, weight: 1 } };
export const permit = (limit, weight = 1) => ({ mode: { access: 'write', limit, weight } });

export function claim(fields = {}) {
  return { owner: `${randomUUID()}:1`, mode: EXCLUSIVE, leaseMs: 60_000, label: 'test', ...fields };
}

/** An app without an engine: it never polls, and records what the store tells it. */
export function connect(options, context = {}) {
  const app: any = { id: randomUUID(), wakes: [], warnings: [] };
  const record = (text) => app.warnings.push(text);
  const logger = new RateLimitedLogger({ warn: record, error: record });
  app.store = new RedisLockStore({ replicas: 0, ...options }).connect({
    appId: app.id,
    keyPrefix: 'lock:',
    commandTimeoutMs: 5000,
    logger,
    warnOnce: (topic, text) => logger.warnOnce(topic, text),
    wake: (key) => app.wakes.push(key),
    reconnected() {},
    ...context,
  });
  app.ask = (key, claims, fields = {}) =>
    app.store.acquire({
      key,
      claims: [claims].flat(),
      spareTokens: 0,
      waiting: 0,
      pollMs: 60_000,
      ...fields,
    });
  return app;
}

/** One server for a file, emptied after each test, and apps on it that are closed then. */
export function useRedis(serverOptions?) {
  const fixture: any = {};
  const closers: (() => Promise<void>)[] = [];
  beforeAll(async () => {
    fixture.server = await startRedis(serverOptions);
    fixture.client = fixture.server.client;
  });
  afterEach(async () => {
    await Promise.all(closers.splice(0).map((close) => close()));
    await fixture.client.flushall();
  });
  afterAll(() => fixture.server.stop());
  fixture.start = async (options = {}) => {
    const defaults = { redis: fixture.server.redis, shutdownTimeoutMs: 0, commandTimeoutMs: 5000 };
    const app = await startApp({ ...defaults, ...options });
    closers.push(() => app.app.close());
    return app;
  };
  fixture.connect = (options = {}, context = {}) => {
    const app = connect({ redis: fixture.server.redis, ...options }, context);
    closers.push(() => app.store.close(0));
    return app;
  };
  /** How often the server has run a command, inside scripts too. */
  fixture.calls = async (command) => {
    const stats = await fixture.client.info('commandstats');
    return Number(new RegExp(`cmdstat_${command}:calls=(\\d+)`).exec(stats)?.[1] ?? 0);
  };
  /** The script calls that reach the server during `work`, as lists of arguments. */
  fixture.scriptCalls = async (work) => {
    const monitor = await fixture.client.monitor();
    const seen: string[][] = [];
    monitor.on('monitor', (_time, command) => seen.push(command));
    await work();
    await fixture.client.echo('end');
    await until(() => seen.some(([name]) => name === 'echo'));
    monitor.disconnect();
    return seen.filter(([name]) => name === 'evalsha');
  };
  return fixture;
}
