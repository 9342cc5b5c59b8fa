// Each entry of the report depends on something that Nest does not document.
import { once } from 'node:events';
import { get } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { Catch, Controller, Get, Injectable, Module, Param, Scope, Sse } from '@nestjs/common';
import { type ArgumentsHost, HttpException, UseFilters, UseGuards } from '@nestjs/common';
import { APP_FILTER, LazyModuleLoader, NestFactory } from '@nestjs/core';
import { DistributedLockModule, InjectLocks, LockService, WithLock } from 'nestjs-distributed-lock';
import { LockLostError, LockTimeoutError, MemoryLockStore } from 'nestjs-distributed-lock';
import { concat, NEVER, Observable, of } from 'rxjs';

const QUIET = { logger: false, abortOnError: false } as const;
const store = new MemoryLockStore();

function root(metadata: Parameters<typeof Module>[0], options = {}) {
  const imports = [
    DistributedLockModule.forRoot({ store, ...options }),
    ...(metadata.imports ?? []),
  ];
  @Module({ ...metadata, imports })
  class Root {}
  return Root;
}
const start = (...args: Parameters<typeof root>) =>
  NestFactory.createApplicationContext(root(...args), QUIET);
const messageOf = (attempt: Promise<unknown>) => attempt.catch((error) => error.message);

function filterFor(name: string, Type: new (...args: any[]) => Error) {
  @Catch(Type)
  class Filter {
    catch(error: any, host: ArgumentsHost) {
      const response = host.switchToHttp().getResponse();
      response.json(`${name} ${error.code ?? error.getStatus()}`);
    }
  }
  return Filter;
}
function timeOut(): never {
  throw new LockTimeoutError('Busy.');
}

@Controller()
class Routes {
  constructor(@InjectLocks() private readonly locks: LockService) {}

  @Get('orders/:id')
  @WithLock('order:#{id}')
  async order(@Param('id') _number: string) {
    return [this.locks.current().key];
  }

  @Get('method')
  @UseFilters(filterFor('method', LockTimeoutError))
  method() {
    timeOut();
  }

  @Get('request')
  request() {
    throw new LockLostError('Lost.');
  }

  @Get('guard')
  @UseGuards({ canActivate: timeOut })
  guarded() {}

  @Sse('events')
  @WithLock('events')
  events(): Observable<{ data: string }> {
    return concat(of({ data: 'first' }), NEVER);
  }
}

@Controller()
@UseFilters(filterFor('class', LockTimeoutError))
class Filtered {
  @Get('class')
  fail() {
    timeOut();
  }
}

async function serve(metadata: Parameters<typeof root>[0], ...filters: any[]) {
  const app = await NestFactory.create(root(metadata), QUIET);
  await app.useGlobalFilters(...filters).listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const ask = async (path: string) =>
    (await fetch(url + path, { headers: { connection: 'close' } })).json();
  return { app, url, ask };
}

async function routes() {
  const controllers = [Routes, Filtered];
  const { app, url, ask } = await serve(
    { controllers },
    new (filterFor('global', HttpException))(),
  );
  const useClass = filterFor('request', LockLostError);
  const providers = [{ provide: APP_FILTER, scope: Scope.REQUEST, useClass }];
  const scoped = await serve({ controllers, providers });

  const [stream] = await once(get(`${url}/events`), 'response');
  await once(stream, 'data');
  stream.destroy();
  const report = {
    routeArgument: await ask('/orders/7'),
    filters: {
      method: await ask('/method'),
      class: await ask('/class'),
      requestScoped: await scoped.ask('/request'),
      guard: await ask('/guard'),
    },
    eventStream: await messageOf(app.get(LockService).withLock('events', () => 'released')),
  };
  await Promise.all([app.close(), scoped.app.close()]);
  return report;
}

class Job {
  @WithLock('job')
  async run(locks: LockService) {
    return [locks.current().key];
  }
}

async function customProviders() {
  const useFactory = () => new Job();
  @Module({ providers: [{ provide: 'lazy', useFactory }] })
  class Imported {}
  @Module({ imports: [Imported] })
  class Lazy {}
  const app = await start({
    providers: [
      { provide: 'value', useValue: new Job() },
      { provide: 'request', scope: Scope.REQUEST, useFactory },
      { provide: 'transient', scope: Scope.TRANSIENT, useFactory },
      { provide: 'consumer', inject: ['transient'], useFactory: (job: Job) => ({ job }) },
    ],
  });
  const lazy = await app.get(LazyModuleLoader).load(() => Lazy);
  const jobs: Job[] = [
    app.get('value'),
    await app.resolve('request'),
    await app.resolve('transient'),
    app.get('consumer').job,
    lazy.get('lazy', { strict: false }),
  ];
  const keys = await Promise.all(jobs.map((job) => messageOf(job.run(app.get(LockService)))));
  await app.close();
  return keys;
}

function unknownConnection() {
  @Injectable()
  class Consumer {
    constructor(@InjectLocks('missing') readonly locks: LockService) {}
  }
  return messageOf(start({ providers: [Consumer] }));
}

/** Whose fields were searched for database clients. */
async function fencing() {
  const searched = new Set<string>();
  const spy = (name: string) => new Proxy({}, { get: () => void searched.add(name) });
  class Repository {
    readonly client = spy('provider');
  }
  @Controller()
  class Reports {
    readonly client = spy('controller');
  }
  await (await start({ providers: [Repository], controllers: [Reports] })).close();
  return [...searched];
}

/** Without a database, the boot must refuse the method. */
function idempotency() {
  @Injectable({ scope: Scope.REQUEST })
  class Payer {
    @WithLock('pay', { idempotencyKey: 'id' })
    async pay(id: string) {
      return id;
    }
  }
  return messageOf(start({ providers: [Payer] }));
}

/** Our hooks must come first and last, even around those of a global module. */
async function shutdown() {
  const order: string[] = [];
  let holder: Promise<unknown>;
  @Injectable({ scope: Scope.TRANSIENT })
  class Hooks {
    constructor(@InjectLocks() private readonly locks: LockService) {}

    onModuleDestroy() {
      return this.locks.drain();
    }

    async beforeApplicationShutdown() {
      await sleep(600);
      await this.locks.withLock('late', () => order.push('served late'));
      holder = this.locks.withLock('slow', () => sleep(20).then(() => order.push('holder ended')));
    }

    async onApplicationShutdown() {
      await this.locks.withLock('hook', () => order.push('hook locked'));
    }
  }
  @Module({ providers: [Hooks, { provide: 'consumer', inject: [Hooks], useFactory: () => 1 }] })
  class Feature {}
  const imports = [{ module: Feature, global: true }];
  const app = await start({ imports }, { shutdownTimeoutMs: 500 });
  await new Promise<void>((leads) => {
    app.get(LockService).lead('leader', async ({ signal }) => {
      leads();
      await once(signal, 'abort');
      order.push('leader stopped');
    });
  });
  await app.close();
  await holder!;
  return order;
}

async function main() {
  const report = {
    ...(await routes()),
    customProviders: await customProviders(),
    unknownConnection: await unknownConnection(),
    fencing: await fencing(),
    idempotency: await idempotency(),
    shutdown: await shutdown(),
  };
  console.log(JSON.stringify(report));
}

void main();
