import { afterEach, beforeEach, describe, expect, it } from '@jest/globals';
import { HealthCheckService, TerminusModule } from '@nestjs/terminus';
import { LockHealthIndicator } from 'nestjs-distributed-lock/health';
import { startApp } from '../support/app.js';
import { startRedis } from '../support/redis-server.mjs';
import { until } from '../support/wait.mjs';

const DOWN = { lock: { status: 'down', code: 'LOCK_UNAVAILABLE' } };

describe('LockHealthIndicator', () => {
  let server, app, logs, indicator;
  const start = () =>
    startApp(
      { redis: server.url },
      { imports: [TerminusModule], providers: [LockHealthIndicator] },
    );
  beforeEach(async () => {
    server = await startRedis({ password: 'hunter2' });
    ({ app, logs } = await start());
    indicator = app.get(LockHealthIndicator);
  });
  afterEach(async () => {
    await app.close();
    await server.stop();
  });

  it('is up for many probes of two apps at once, and leaves no lock', async () => {
    const other = (await start()).app;
    const probes = [indicator, other.get(LockHealthIndicator)].flatMap((each) =>
      Array.from({ length: 50 }, () => each.isHealthy('redis')),
    );
    expect(await Promise.all(probes)).toEqual(Array(100).fill({ redis: { status: 'up' } }));
    await other.close();
    expect(await server.client.keys('*')).toHaveLength(2); // The counter and the marker.
    expect(await server.client.exists('lock:__nest:token', 'lock:__nest:hold-off')).toBe(2);
  });

  it('is down when Redis answers PING but can grant nothing', async () => {
    await server.client.config('SET', 'min-replicas-to-write', 1);
    expect(await server.client.ping()).toBe('PONG');
    expect(await indicator.isHealthy()).toEqual(DOWN);
    expect(logs.join()).toContain('NOREPLICAS');
  });

  it('fails the check during an outage without naming the server, and recovers', async () => {
    await server.kill();
    const check = app.get(HealthCheckService).check([() => indicator.isHealthy()]);
    const error = await check.catch((thrown) => thrown);
    expect(error.getStatus()).toBe(503);
    expect(error.getResponse()).toEqual({ status: 'error', info: {}, error: DOWN, details: DOWN });

    await server.restart();
    await until(async () => (await indicator.isHealthy()).lock.status === 'up');
  });
});
