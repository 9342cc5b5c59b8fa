import { afterAll, beforeAll } from '@jest/globals';
import { nodeOfMajor } from '../support/install.mjs';
import { startRedis } from '../support/redis-server.mjs';
import { openWorkshop, run } from './workshop.mjs';

/** A workshop for a file's apps, and a Redis to run them on. */
export function useWorkshop() {
  const workshop = openWorkshop();
  let server;
  beforeAll(async () => void (server = await startRedis({ password: 'hunter2' })));
  afterAll(() => Promise.all([server?.stop(), workshop.close()]));

  /** Runs a program of an app against the emptied Redis. */
  async function onRedis(folder, command, more = {}) {
    await server.client.flushall();
    const { host, port, password } = server.redis;
    const env = { REDIS_HOST: host, REDIS_PORT: port, REDIS_PASSWORD: password };
    return run(folder, command, { ...env, ...more });
  }
  const reportOf = async (folder, major, ...args) =>
    JSON.parse(await onRedis(folder, [nodeOfMajor(major), ...args]));

  return { workshop, onRedis, reportOf };
}
