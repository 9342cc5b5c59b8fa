import 'reflect-metadata';
import { afterAll, afterEach, beforeAll } from '@jest/globals';
import { Test } from '@nestjs/testing';
import * as current from 'nestjs-distributed-lock';
import { until } from '../support/wait.mjs';
import { folderOf } from './release.mjs';
import { resumeTimers, stopTimers } from './timers.js';

export const BOTH_WAYS = [
  ['released', 'current'],
  ['current', 'released'],
];

/** Longer than any test may take: a wait or lease of this length never ends by its timer. */
export const FOREVER_MS = 600_000;

const WAKE_CHANNEL = 'lock:__nest:wake:';

/** One Redis deployment, and apps of either version on it, which are closed after each test. */
export class Stage {
  server;
  private readonly apps = [];
  private readonly versions: any = { current };
  private keys = 0;

  constructor(start, commit) {
    beforeAll(async () => {
      this.versions.released = await import(`${folderOf(commit)}/dist/esm/index.js`);
    });
    beforeAll(async () => void (this.server = await start()), 60_000);
    afterAll(() => this.server?.stop());
    afterEach(async () => {
      resumeTimers();
      await Promise.all(this.apps.splice(0).map((app) => app.close()));
    });
  }

  get client() {
    return this.server.client;
  }

  newKey() {
    return `release:${++this.keys}`;
  }

  /** Starts an app. `providers` is given that version's exports. */
  async app(version, options = {}, providers = (_library): any[] => []) {
    const library = this.versions[version];
    const module = library.DistributedLockModule.forRoot({
      redis: this.server.redis,
      defaults: { waitMs: FOREVER_MS, leaseMs: FOREVER_MS },
      commandTimeoutMs: 20_000,
      shutdownTimeoutMs: 0,
      ...options,
    });
    const app = await Test.createTestingModule({ imports: [module], providers: providers(library) })
      .setLogger({ log() {}, warn() {}, error() {} })
      .compile();
    this.apps.push(await app.init());
    return app;
  }

  /** The `LockService` of a new app for each of `versions`. */
  services(versions, options = {}) {
    const start = async (version) =>
      (await this.app(version, options)).get(this.versions[version].LockService);
    return Promise.all<any>(versions.map(start));
  }

  /**
   * Stops all timers once each of `waiters` has a place in the key's queue and listens for its
   * wake-up, so that only a message can make it ask again. The places are made to last, since
   * their apps no longer refresh them.
   */
  async putToSleep(key, waiters) {
    const queue = `lock:__nest:queue:${key.includes('{') ? `:lock:${key}` : `{lock:${key}}`}`;
    const places = async () =>
      Object.entries<string>(await this.client.hgetall(queue)).filter(([app]) =>
        /^[\da-f-]{36}$/.test(app),
      );
    const allListen = async () => {
      const listening = await Promise.all((await places()).map(([app]) => this.listens(app)));
      return listening.filter(Boolean).length === waiters.length;
    };

    // A machine that stalls for a second lets a place expire meanwhile. Then this starts over.
    await until(async () => {
      resumeTimers();
      await until(allListen);
      stopTimers();
      // An app asks once more when its subscription is confirmed. These replies come after that.
      for (let round = 0; round < 3; round++) {
        await Promise.all(waiters.map((locks) => locks.inspect(key)));
      }
      await this.client.pexpire(queue, FOREVER_MS);
      for (const [app, place] of await places()) {
        const [ticket, expiry, ...rest] = place.split(' ');
        await this.client.hset(queue, app, [ticket, +expiry + FOREVER_MS, ...rest].join(' '));
      }
      return allListen();
    });
  }

  private async listens(app) {
    const nodes = this.server.nodes ?? [this.server];
    const counts = await Promise.all(
      nodes.map(async ({ client }) => (await client.pubsub('NUMSUB', WAKE_CHANNEL + app))[1]),
    );
    return counts.some((count) => count > 0);
  }
}
