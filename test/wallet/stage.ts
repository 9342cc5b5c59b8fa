// One wallet on PGlite and a real Redis, for all the suites of wallet.spec.ts.
import { afterAll, afterEach, beforeAll, expect, jest } from '@jest/globals';
import { ConfigService } from '@nestjs/config';
import { SchedulerRegistry } from '@nestjs/schedule';
import { Test } from '@nestjs/testing';
import { LockService } from 'nestjs-distributed-lock';
import { AppModule } from '../../sample-app/app.module.js';
import { Database } from '../../sample-app/database/database.js';
import { startRedis } from '../support/redis-server.mjs';
import { gate, until } from '../support/wait.mjs';
import { walletClient } from './client.mjs';

export const logger = { log: jest.fn(), warn: jest.fn(), error: jest.fn() };
export let redis, app, wallet, locks, database;
let users = 0;
export const newUser = () => ++users;
export const stalls = [];

beforeAll(async () => {
  redis = await startRedis();
  const env = {
    REDIS_URL: redis.url,
    PAYMENT_LATENCY_MS: '2',
    PAYMENT_MAX_CALLS: '3',
    PAYOUT_WORKER: 'false',
  };
  const module = await Test.createTestingModule({ imports: [AppModule] })
    .overrideProvider(ConfigService)
    .useValue({ get: (name) => env[name] })
    .setLogger(logger)
    .compile();
  app = await module.createNestApplication().init();
  await app.get(SchedulerRegistry).getCronJob('reconciliation').stop();
  await app.listen(0, '127.0.0.1');
  wallet = walletClient(await app.getUrl());
  locks = app.get(LockService);
  database = app.get(Database);
}, 90_000);

// A failed test must not leave its requests stalled, holding locks that the next one needs.
afterEach(() => {
  for (const stall of stalls.splice(0)) stall.open();
  jest.restoreAllMocks();
});

afterAll(async () => {
  await app?.close();
  await redis.stop();
});

export async function userWith(balance) {
  const userId = newUser();
  if (balance > 0) expect((await wallet.deposit(userId, balance)).status).toBe(201);
  return userId;
}

/** Stalls the next call of a method, just before it runs, until `resume()`. */
export function stallNext(provider, method) {
  const instance = app.get(provider);
  const original = instance[method].bind(instance);
  const [reached, resumed] = [gate(), gate()];
  stalls.push(resumed);
  jest.spyOn(instance, method).mockImplementationOnce(async (...args) => {
    reached.open();
    await resumed.promise;
    return original(...args);
  });
  return { reached: reached.promise, resume: resumed.open };
}

/** Stalls the next payment after it has read what it needs, just before its transaction. */
export const stallNextBooking = () => stallNext(Database, 'transaction');

export const waiters = (key, count) =>
  until(async () => (await locks.inspect(key))?.waiting === count);
export const refusal = (status, code) => ({ status, body: { statusCode: status, code } });
