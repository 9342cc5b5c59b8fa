import { afterAll, afterEach, beforeAll } from '@jest/globals';
import { createLocks } from 'nestjs-distributed-lock/core';
import { startRedis } from '../support/redis-server.mjs';

export let redis;
const opened = [];

beforeAll(async () => {
  redis = await startRedis();
});
afterEach(async () => {
  for (const resource of opened.splice(0).reverse()) await resource.close();
  await redis.client.flushall();
});
afterAll(() => redis.stop());

/** Closes `resource` after the test. */
export function closing(resource) {
  opened.push(resource);
  return resource;
}

/** The locks of one more instance of the app. */
export function newLocks(options = {}) {
  return closing(createLocks({ redis: redis.url, logger: { warn() {}, error() {} }, ...options }));
}
