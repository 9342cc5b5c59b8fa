import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { context, metrics, propagation, SpanStatusCode, trace } from '@opentelemetry/api';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import {
  InMemorySpanExporter,
  NodeTracerProvider,
  SimpleSpanProcessor,
} from '@opentelemetry/sdk-trace-node';
import { WithUserAssetLock } from 'nestjs-distributed-lock';
import { createLocks } from 'nestjs-distributed-lock/core';
import { instrumentLocks } from 'nestjs-distributed-lock/otel';
import { startApp } from '../support/app.js';
import { startRedis } from '../support/redis-server.mjs';
import { gate, until } from '../support/wait.mjs';

const USER = 'user-4711';
const ASSET = 'asset:#{userId}';

@Injectable()
class Wallet {
  @WithUserAssetLock('userId')
  async withdraw(userId: string, work?: () => unknown) {
    await work?.();
  }
}

class Reader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}
}

function startSdk() {
  const exporter = new InMemorySpanExporter();
  const reader = new Reader();
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  return {
    spans: () => exporter.getFinishedSpans(),
    /** By metric, then by the series' attribute values. */
    async values(): Promise<any> {
      const { scopeMetrics } = (await reader.collect()).resourceMetrics;
      const series = ({ attributes, value }) => [Object.values(attributes).join(' '), value];
      return Object.fromEntries(
        scopeMetrics
          .flatMap((scope) => scope.metrics)
          .map((m) => [m.descriptor.name, Object.fromEntries(m.dataPoints.map(series))]),
      );
    },
  };
}

describe('instrumentLocks', () => {
  let server, app, locks, wallet, stop;
  beforeAll(async () => {
    server = await startRedis();
    ({ app, locks } = await startApp({ redis: server.redis }, { providers: [Wallet] }));
    wallet = app.get(Wallet);
  });
  beforeEach(() => void (stop = instrumentLocks()));
  afterEach(() => {
    stop();
    for (const api of [trace, metrics, context, propagation]) api.disable();
  });
  afterAll(async () => {
    await app.close();
    await server.stop();
  });

  it('puts each call’s wait and hold under its own caller’s span', async () => {
    const sdk = startSdk();
    const request = () =>
      trace.getTracer('test').startActiveSpan('request', async (span) => {
        await wallet.withdraw(USER);
        return span.spanContext().spanId;
      });
    for (const id of await Promise.all([request(), request(), request()])) {
      const children = sdk.spans().filter((span) => span.parentSpanContext?.spanId === id);
      expect(children).toMatchObject([
        { name: `lock wait ${ASSET}`, attributes: { 'lock.outcome': 'acquired' } },
        { name: `lock hold ${ASSET}`, attributes: { 'lock.token': expect.any(Number) } },
      ]);
    }
  });

  it('measures holders, waiters and their times, and counts a re-entry as neither', async () => {
    const sdk = startSdk();
    const [entered, finish] = [gate(), gate()];
    const nested = () => wallet.withdraw(USER, () => (entered.open(), finish.promise));
    const calls = [wallet.withdraw(USER, nested), wallet.withdraw(USER), wallet.withdraw(USER)];
    const startedAt = performance.now();
    await entered.promise;
    const enteredAt = performance.now();
    expect(await sdk.values()).toMatchObject({
      'lock.holder.count': { [ASSET]: 1 },
      'lock.waiter.count': { [ASSET]: 2 },
    });
    const atLeast = (performance.now() - enteredAt) / 1000;
    finish.open();
    await Promise.all(calls);
    const atMost = (performance.now() - startedAt) / 1000;

    const values = await sdk.values();
    expect(values).toMatchObject({
      'lock.holder.count': { [ASSET]: 0 },
      'lock.waiter.count': { [ASSET]: 0 },
      'lock.losses': { [ASSET]: 0 },
      'lock.wait.duration': { [`${ASSET} acquired`]: { count: 3 } },
      'lock.hold.duration': { [ASSET]: { count: 3 } },
    });
    expect(values['lock.wait.duration'][`${ASSET} acquired`].max).toBeGreaterThan(atLeast);
    expect(values['lock.hold.duration'][ASSET].max).toBeGreaterThan(atLeast);
    expect(values['lock.hold.duration'][ASSET].max).toBeLessThan(atMost);
  });

  it("counts a job's ticks by outcome, and logs an outage as an error", async () => {
    const sdk = startSdk();
    const [warnings, errors] = [[], []];
    const logger = { warn: (line) => warnings.push(line), error: (line) => errors.push(line) };
    await using own = createLocks({ redis: server.redis, logger });
    const tick = (windowMs) => own.runOnce('job', () => {}, { windowMs, template: 'job' });
    await server.client.config('SET', 'min-replicas-to-write', 1);
    await tick(50).finally(() => server.client.config('SET', 'min-replicas-to-write', 0));
    for (let i = 0; i < 3; i++) await tick(60_000);

    expect((await sdk.values())['lock.job.ticks']).toEqual({
      'job ran': 1,
      'job already-ran': 2,
      'job still-running': 0,
      'job unavailable': 1,
    });
    expect(errors).toEqual([expect.stringMatching(/Skipped a run of 'job'.*NOREPLICAS/)]);
  });

  it('names the connection, unless it is the default one', async () => {
    const sdk = startSdk();
    await using named = createLocks({ name: 'payouts', redis: server.redis });
    await Promise.all([named.acquire('a'), locks.acquire('b')]).then(async (held) => {
      expect((await sdk.values())['lock.holder.count']).toEqual({ other: 1, 'other payouts': 1 });
      for (const lock of held) await lock.release();
    });

    const values = await sdk.values();
    for (const name of ['lock.wait.duration', 'lock.hold.duration', 'lock.losses']) {
      expect(Object.keys(values[name]).filter((id) => id.includes('payouts'))).toHaveLength(1);
    }
    const connections = sdk.spans().map(({ attributes }) => attributes['lock.connection']);
    expect(connections.filter(Boolean)).toEqual(['payouts', 'payouts']);
    expect(connections).toHaveLength(4);
  });

  it('records timeouts, aborts, outages and losses, and no key with any of them', async () => {
    const sdk = startSdk();
    const key = `order:${USER}`;
    const lock = await locks.acquire(key, { label: USER });
    await expect(locks.acquire(key, { waitMs: 0 })).rejects.toThrow(USER);
    const signal = AbortSignal.abort(new Error(USER));
    await expect(locks.acquire(key, { signal })).rejects.toThrow(USER);
    await locks.forceUnlock(key);
    expect(await lock.release()).toBe(false);
    await server.client.config('SET', 'min-replicas-to-write', 1);
    await expect(locks.acquire(key, { waitMs: 0 })).rejects.toThrow(USER);
    await server.client.config('SET', 'min-replicas-to-write', 0);

    const values = await sdk.values();
    const once = { count: 1 };
    expect(values).toMatchObject({
      'lock.wait.duration': { 'other timeout': once, 'other aborted': once, 'other failed': once },
      'lock.hold.duration': { other: once },
      'lock.losses': { other: 1 },
      'lock.holder.count': { other: 0 },
      'lock.waiter.count': { other: 0 },
    });
    const failed = sdk.spans().filter(({ status }) => status.code === SpanStatusCode.ERROR);
    expect(failed.map(({ name, attributes }) => [name, attributes['error.type']])).toEqual([
      ['lock hold other', 'LOCK_LOST'],
      ['lock wait other', 'LOCK_UNAVAILABLE'],
    ]);
    const spans = sdk.spans().map((span) => [span.name, span.attributes, span.status, span.events]);
    expect(JSON.stringify([values, spans])).not.toContain(USER);
  });

  it('counts a loss once, whether the outer call is still running or not', async () => {
    const sdk = startSdk();
    const lose = () => locks.forceUnlock(`asset:${USER}`);
    const lost = { code: 'LOCK_LOST' };
    const outer = wallet.withdraw(USER, () => wallet.withdraw(USER, lose));
    await expect(outer).rejects.toMatchObject(lost);

    const outerEnded = gate();
    let nested;
    await wallet.withdraw(USER, () => {
      nested = wallet.withdraw(USER, () => outerEnded.promise.then(lose));
    });
    outerEnded.open();
    await expect(nested).rejects.toMatchObject(lost);
    expect(await sdk.values()).toMatchObject({ 'lock.losses': { [ASSET]: 2 } });
  });

  it('ends the hold of a handle that expires and is never released', async () => {
    const sdk = startSdk();
    await locks.acquire('forgotten', { maxHoldMs: 50, leaseMs: 1000 });
    await until(() => sdk.spans().some(({ name }) => name === 'lock hold other'));
    expect(await sdk.values()).toMatchObject({ 'lock.holder.count': { other: 0 } });
  });

  it('works with an SDK that starts after locks were taken', async () => {
    const early = await locks.acquire('early');
    const sdk = startSdk();
    await wallet.withdraw(USER);
    expect(await sdk.values()).toMatchObject({ 'lock.holder.count': { other: 1, [ASSET]: 0 } });
    await early.release();
    expect(await sdk.values()).toMatchObject({
      'lock.holder.count': { other: 0 },
      'lock.hold.duration': { other: { count: 1 }, [ASSET]: { count: 1 } },
    });
    expect(sdk.spans()).toHaveLength(2);
  });

  it('counts once when called twice, ignores earlier holders, and stops', async () => {
    stop();
    const early = await locks.acquire('early', { template: ASSET });
    const sdk = startSdk();
    instrumentLocks();
    stop = instrumentLocks();
    await early.release();
    await wallet.withdraw(USER);
    expect(await sdk.values()).toMatchObject({ 'lock.holder.count': { [ASSET]: 0 } });
    stop();
    await wallet.withdraw(USER);
    expect(sdk.spans()).toHaveLength(2);
  });
});
