import { afterAll, afterEach, beforeAll } from '@jest/globals';
import { startApp } from '../support/app.js';
import { startRedis } from '../support/redis-server.mjs';

/** One server for a file, emptied after each test, and apps on it that are closed then. */
export function useRedis(serverOptions?) {
  const fixture: any = {};
  let apps: any[] = [];
  beforeAll(async () => {
    fixture.server = await startRedis(serverOptions);
    fixture.client = fixture.server.client;
  });
  afterEach(async () => {
    await Promise.all(apps.map(({ app }) => app.close()));
    apps = [];
    await fixture.client.flushall();
  });
  afterAll(() => fixture.server.stop());
  fixture.start = async (options = {}) => {
    const defaults = { redis: fixture.server.redis, shutdownTimeoutMs: 0, commandTimeoutMs: 5000 };
    const app = await startApp({ ...defaults, ...options });
    apps.push(app);
    return app;
  };
  return fixture;
}
