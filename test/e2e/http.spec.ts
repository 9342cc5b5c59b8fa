import { Agent } from 'node:http';
import { connect, constants } from 'node:http2';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { BadRequestException, Module } from '@nestjs/common';
import { APP_FILTER, APP_GUARD, APP_INTERCEPTOR, APP_PIPE } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { TerminusModule } from '@nestjs/terminus';
import { DistributedLockModule, LockTimeoutError } from 'nestjs-distributed-lock';
import { overlapDetector, useApps } from '../nest/apps.js';
import { startProxy } from '../support/proxy.mjs';
import { until } from '../support/wait.mjs';
import { importFastifyAdapter, listening, send } from './servers.js';
import { Impatient, Teller } from './teller.js';

const apps = useApps();
const FastifyAdapter = await importFastifyAdapter();
const NO_WAIT = { defaults: { waitMs: 0 } };
const WAIT_FOR_EVER = { defaults: { waitMs: Infinity } };

function expectBusy(locks) {
  const attempt = locks.withLock('asset:1', () => {}, { waitMs: 50 });
  return expect(attempt).rejects.toThrow(LockTimeoutError);
}

describe.each([
  ['Express', ExpressAdapter],
  ['Fastify', FastifyAdapter],
])('on %s', (_platform, Adapter) => {
  async function start(options = {}, { providers = [], script: given = {}, ...rest }: any = {}) {
    const script = Object.assign(given, { runs: 0, work: () => apps.held() });
    const started = await apps.start({
      options,
      create: listening(new Adapter()),
      controllers: [Teller],
      providers: [{ provide: 'script', useValue: script }, ...providers],
      ...rest,
    });
    const get = (path, more = {}) => send(started.app, path, { headers: { 'x-user': 1 }, ...more });
    return { ...started, script, get };
  }

  /** Makes the handler stop in the middle of its work, until `finish()`. */
  function pause(script) {
    const [started, finish] = [apps.gate(), apps.gate()];
    script.work = () => {
      started.open();
      return finish.promise;
    };
    return { started: started.promise, finish: finish.open };
  }

  describe('a handler', () => {
    it('runs under the lock, which is free by the time of the response', async () => {
      const { get } = await start();
      for (const path of ['/users/01', '/me', '/deep/1', '/stream', '/twice']) {
        expect([path, (await get(path)).body]).toEqual([path, { result: ['asset:1'] }]);
        expect(await apps.held()).toEqual([]);
      }
    });

    it('stays behind its guard in either decorator order, before any lock is asked for', async () => {
      const { get } = await start();
      const waits = apps.events('wait');
      expect((await get('/admin/above')).status).toBe(403);
      expect((await get('/admin/below')).status).toBe(403);
      expect(waits).toEqual([]);
    });

    it('holds a fromRequest lock during its pipes', async () => {
      const pipe = { transform: async () => apps.held() };
      const { get, script } = await start(
        {},
        { providers: [{ provide: APP_PIPE, useValue: pipe }] },
      );
      script.work = (piped) => piped;
      expect((await get('/me?q')).body).toEqual({ result: ['asset:1'] });
    });

    it('takes turns with other requests for the user, opposite payments included', async () => {
      const { get, script } = await start({ defaults: { waitMs: 10_000 } });
      const detector = overlapDetector();
      script.work = detector.work;
      const round = () => [
        get('/pay/2'),
        get('/pay/1', { headers: { 'x-user': 2 } }),
        ...['/me', '/users/1', '/stream'].map((path) => get(path)),
      ];
      const responses = await Promise.all([round(), round(), round()].flat());
      expect(new Set(responses.map(({ status }) => status))).toEqual(new Set([200]));
      expect(detector.most).toBe(1);
    });

    it('does not inherit the lock of an earlier request on its keep-alive socket', async () => {
      const agent = new Agent({ keepAlive: true, maxSockets: 1 });
      const { get, script } = await start(NO_WAIT);
      apps.later(() => agent.destroy());
      const work = pause(script);
      script.timeUp = work.started.then(() => ({ late: true }));
      const first = await get('/impatient', { agent });
      const second = await get('/me', { agent });
      expect(second.localPort).toBe(first.localPort);
      expect([first.status, second.status, script.runs]).toEqual([200, 409, 1]);
    });

    it.each(['/impatient', '/me'])('keeps its lock after a timeout answered %s', async (path) => {
      const script: any = {};
      // Imported ahead of the lock module, so this one is outside LockInterceptor.
      @Module({
        providers: [
          { provide: 'script', useValue: script },
          { provide: APP_INTERCEPTOR, useClass: Impatient },
        ],
      })
      class Outer {}
      const imports = [DistributedLockModule.forRoot({ redis: apps.server.url })];
      const modules = path === '/me' && { lockModule: Outer, imports };
      const { get, locks } = await start({}, { script, ...modules });
      const work = pause(script);
      script.timeUp = work.started.then(() => ({ late: true }));

      expect((await get(path)).body).toEqual({ late: true });
      await expectBusy(locks);
      work.finish();
      await until(async () => (await apps.held()).length === 0);
    });
  });

  describe('lock errors', () => {
    const summary = ({ status, body, headers }) => [status, body.code, headers['retry-after']];

    it('are 409 when busy, with Retry-After only if nothing has run', async () => {
      const { get, locks, script, logs } = await start(NO_WAIT);
      await apps.occupy(locks, 'asset:1');
      for (const path of ['/users/1', '/me', '/pay/2', '/stream']) {
        expect(summary(await get(path))).toEqual([409, 'LOCK_TIMEOUT', '1']);
      }
      expect(script.runs).toBe(0);

      const deep = await get('/deep/1');
      expect(summary(deep)).toEqual([409, 'LOCK_TIMEOUT', undefined]);
      expect(deep.body).toEqual({
        statusCode: 409,
        message: 'The resource is busy with another operation.',
        code: 'LOCK_TIMEOUT',
      });
      script.work = () => locks.withLock('asset:1', () => {});
      expect(summary(await get('/users/2'))).toEqual([409, 'LOCK_TIMEOUT', undefined]);
      expect(logs).toEqual([]);
    });

    it('have no Retry-After when an interceptor repeats a handler that has run', async () => {
      const { get, locks, script } = await start(NO_WAIT);
      script.work = async () => {
        await locks.current().release();
        await apps.occupy(locks, 'asset:1');
        throw new Error('try again');
      };
      expect(summary(await get('/retried/1'))).toEqual([409, 'LOCK_TIMEOUT', undefined]);
    });

    it('are 503 in an outage, and name no host', async () => {
      const proxy = await startProxy(apps.server.port);
      apps.later(() => proxy.stop());
      const { get, script } = await start({ ...NO_WAIT, redis: proxy.url, commandTimeoutMs: 200 });
      proxy.refuse();
      const response = await get('/me');
      expect(summary(response)).toEqual([503, 'LOCK_UNAVAILABLE', '1']);
      expect(response.body.message).toBe('The lock service is unavailable.');
      expect(script.runs).toBe(0);
      proxy.heal();
    });

    it('are 400 when the DTO or the request lacks the id, and nothing runs', async () => {
      const { get, script } = await start();
      expect(summary(await get('/body', { body: {} }))).toEqual([400, 'LOCK_KEY', undefined]);
      expect(summary(await get('/me', { headers: {} }))).toEqual([400, 'LOCK_KEY', undefined]);
      expect(script.runs).toBe(0);
    });

    it('are 500 for a loss and for misuse, whose cause is logged', async () => {
      const { get, locks, script, logs } = await start();
      script.work = () => locks.forceUnlock('asset:1');
      expect(summary(await get('/me'))).toEqual([500, 'LOCK_LOST', undefined]);
      script.work = () => locks.current('other');
      expect(summary(await get('/me'))).toEqual([500, 'LOCK_NOT_HELD', undefined]);
      script.work = () => locks.acquire('other', { leaseMs: 0 });
      expect(summary(await get('/me'))).toEqual([500, 'LOCK_CONFIG', undefined]);
      expect(logs.at(-1)).toMatch(/leaseMs/);
    });

    it("yield to the handler's own 400", async () => {
      const { get, locks, script } = await start();
      script.work = async () => {
        await locks.forceUnlock('asset:1');
        throw new BadRequestException('Too much.');
      };
      expect((await get('/me')).body).toMatchObject({ statusCode: 400, message: 'Too much.' });
    });

    it.each([
      ['as the cause of an exception', true, (caught) => caught.cause],
      ['as they are with mapErrors off', 'false', (caught) => caught],
    ])("reach the app's filter %s", async (_how, mapErrors, lockErrorOf) => {
      let caught;
      const filter = {
        catch(exception, host) {
          caught = exception;
          host.switchToHttp().getResponse().status(418).send({});
        },
      };
      const providers = [{ provide: APP_FILTER, useValue: filter }];
      const { get, locks } = await start({ ...NO_WAIT, mapErrors }, { providers });
      await apps.occupy(locks, 'asset:1');
      expect((await get('/me')).status).toBe(418);
      expect(lockErrorOf(caught)).toBeInstanceOf(LockTimeoutError);
    });
  });

  describe('a client that hangs up', () => {
    /** Sends a request, and hangs up when `ready` resolves. Resolves once the server has seen it. */
    async function hangUp({ app, get }, path, ready) {
      const seen = apps.gate();
      app.getHttpServer().once('request', (_request, response) => response.on('close', seen.open));
      const client = new AbortController();
      const response = get(path, { signal: client.signal });
      await ready;
      client.abort();
      await expect(response).rejects.toThrow(/aborted/);
      await seen.promise;
    }

    it.each(['/users/1', '/me', '/stream'])('cancels the wait that guards %s', async (path) => {
      const server = await start(WAIT_FOR_EVER);
      const rival = await apps.occupy(server.locks, 'asset:1');
      const [waits, failures] = [apps.events('wait'), apps.events('failure')];
      await hangUp(
        server,
        path,
        until(() => waits.length > 0),
      );
      await until(() => failures.length > 0);
      await rival.release();
      await server.locks.withLock('asset:1', () => {});
      expect([server.script.runs, server.logs]).toEqual([0, []]);
    });

    it('during a slow guard never joins the line', async () => {
      const [entered, admitted] = [apps.gate(), apps.gate()];
      const canActivate = () => (entered.open(), admitted.promise);
      const providers = [{ provide: APP_GUARD, useValue: { canActivate } }];
      const server = await start(WAIT_FOR_EVER, { providers });
      await apps.occupy(server.locks, 'asset:1');
      const failures = apps.events('failure');
      await hangUp(server, '/me', entered.promise);
      admitted.open(true);
      await until(() => failures.length > 0);
      expect(failures[0].error.message).toBe('The client hung up.');
    });

    it('cancels no wait deeper in', async () => {
      const server = await start(WAIT_FOR_EVER);
      const rival = await apps.occupy(server.locks, 'asset:2');
      const waits = apps.events('wait');
      let paid = false;
      server.script.work = () => {
        server.script.work = () => (paid = true);
        return server.app.get(Teller).named(2);
      };
      await hangUp(
        server,
        '/users/1',
        until(() => waits.length === 2),
      );
      await rival.release();
      expect(await until(() => paid)).toBe(true);
    });

    it.each(['/users/1', '/me', '/stream', '/deep-stream'])(
      'frees no lock under %s',
      async (path) => {
        const server = await start();
        const work = pause(server.script);
        await hangUp(server, path, work.started);
        await expectBusy(server.locks);
        work.finish();
        await until(async () => (await apps.held()).length === 0);
      },
    );

    it('leaves a deeper Observable waiting, and lets Nest unsubscribe from the rest', async () => {
      const server = await start(WAIT_FOR_EVER);
      const rival = await apps.occupy(server.locks, 'asset:1');
      const waits = apps.events('wait');
      await hangUp(
        server,
        '/deep-stream',
        until(() => waits.length > 0),
      );
      expect(server.script.unsubscribed).toBe(true);
      await rival.release();
      await until(() => server.script.runs === 1);
    });

    it('ends an event stream, and its lock with it', async () => {
      const server = await start();
      await hangUp(server, '/events', pause(server.script).started);
      expect(await server.locks.withLock('asset:1', () => 'free')).toBe('free');
    });
  });

  describe('app.close()', () => {
    it('ends a wait without a limit, and its keep-alive connection, on time', async () => {
      const agent = new Agent({ keepAlive: true });
      apps.later(() => agent.destroy());
      await apps.occupy((await apps.start()).locks, 'asset:1');
      const { app, get, close } = await start({ ...WAIT_FOR_EVER, shutdownTimeoutMs: 100 });
      // Longer than the test may take.
      app.getHttpServer().keepAliveTimeout = 120_000;
      const waits = apps.events('wait');
      const response = get('/me', { agent });
      await until(() => waits.length > 0);
      await close();
      expect((await response).body.code).toBe('LOCK_UNAVAILABLE');
    });

    it("serves requests during Terminus's graceful delay, past shutdownTimeoutMs", async () => {
      const imports = [TerminusModule.forRoot({ gracefulShutdownTimeoutMs: 1000 })];
      const { get, close } = await start({ shutdownTimeoutMs: 200 }, { imports });
      const closed = close('SIGTERM');
      await sleep(250);
      expect((await get('/me')).body).toEqual({ result: ['asset:1'] });
      await closed;
    });

    it('lets a waiting request through while the server drains', async () => {
      const rival = await apps.occupy((await apps.start()).locks, 'asset:1');
      const { app, get, close } = await start(WAIT_FOR_EVER);
      const waits = apps.events('wait');
      const response = get('/me');
      await until(() => waits.length > 0);
      const closed = close();
      await until(() => !app.getHttpServer().listening);
      await rival.release();
      expect((await response).body).toEqual({ result: ['asset:1'] });
      await closed;
    });
  });
});

it('cancels the wait of an HTTP/2 stream that its client resets', async () => {
  const { app, locks } = await apps.start({
    options: WAIT_FOR_EVER,
    create: listening(new FastifyAdapter({ http2: true })),
    controllers: [Teller],
    providers: [{ provide: 'script', useValue: {} }],
  });
  await apps.occupy(locks, 'asset:1');
  const [waits, failures] = [apps.events('wait'), apps.events('failure')];
  const session = connect(await app.getUrl());
  apps.later(() => session.destroy());
  const stream = session.request({ ':path': '/users/1' });
  await until(() => waits.length > 0);
  stream.close(constants.NGHTTP2_CANCEL);
  await until(() => failures.length > 0);
  expect(failures[0].error.message).toBe('The client hung up.');
});
