import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { afterAll, afterEach, beforeAll } from '@jest/globals';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { DistributedLockModule, LOCK_CHANNELS, LockService } from 'nestjs-distributed-lock';
import { startRedis } from '../support/redis-server.mjs';
import { gate } from '../support/wait.mjs';

/** Gives a spec file one Redis, emptied after each test, and apps that close after each test. */
export function useApps() {
  let cleanUps = [];
  const apps = {
    server: undefined as any,

    /** `create(rootModule, nestOptions)` chooses the kind of app. The default has no server. */
    async start({ options = {}, create = createContext, ...metadata }: any = {}) {
      const lockModule =
        metadata.lockModule ??
        DistributedLockModule.forRoot({ redis: apps.server.url, ...options });
      const { imports = [], providers, controllers } = metadata;
      @Module({ imports: [lockModule, ...imports], providers, controllers })
      class AppModule {}

      const logs = [];
      const record = (message) => void logs.push(String(message));
      const logger = { log() {}, warn: record, error: record };
      const app = await create(AppModule, { logger, abortOnError: false });
      let closed;
      const close = (signal?: string) => (closed ??= app.close(signal));
      cleanUps.push(close);
      return { app, close, logs, locks: app.get(LockService) as LockService };
    },

    /** An instance of `Class`, built by a new app. */
    async build(Class, options = {}) {
      const { app, locks, logs } = await apps.start({ providers: [Class], options });
      return { service: app.get(Class), locks, logs };
    },

    /** Holds a key from outside any scope, until the result is released or the test ends. */
    async occupy(locks, key) {
      const lock = await locks.acquire(key);
      cleanUps.push(() => lock.release());
      return lock;
    },

    /** A gate that opens at the end of the test at the latest, so that a failure cannot hang. */
    gate() {
      const made = gate();
      cleanUps.push(() => made.open());
      return made;
    },

    /** The events of one diagnostics channel, from now to the end of the test. */
    events(name: keyof typeof LOCK_CHANNELS) {
      const seen = [];
      const listener = (event) => seen.push(event);
      subscribe(LOCK_CHANNELS[name], listener);
      cleanUps.push(() => unsubscribe(LOCK_CHANNELS[name], listener));
      return seen;
    },

    later: (cleanUp) => void cleanUps.push(cleanUp),

    /** The keys that Redis holds locked now, without the prefix. */
    async held() {
      const keys = await apps.server.client.keys('lock:*');
      return keys
        .map((key) => key.slice('lock:'.length))
        .filter((key) => !key.startsWith('__nest:'))
        .sort((a, b) => a.localeCompare(b));
    },

    /** Connections to Redis, other than the test's own. */
    async connections() {
      return (await apps.server.client.client('LIST')).trim().split('\n').length - 1;
    },
  };

  beforeAll(async () => {
    apps.server = await startRedis();
  });
  afterEach(async () => {
    const due = cleanUps.reverse();
    cleanUps = [];
    for (const cleanUp of due) await cleanUp();
    await apps.server.client.flushall();
  });
  afterAll(() => apps.server.stop());
  return apps;
}

function createContext(module, options) {
  return NestFactory.createApplicationContext(module, options);
}

/** Work that yields in the middle, and records how many callers were ever inside at once. */
export function overlapDetector() {
  let inside = 0;
  const detector = {
    most: 0,
    work: async () => {
      detector.most = Math.max(detector.most, ++inside);
      for (let turn = 0; turn < 20; turn++) await nextTurn();
      inside--;
    },
  };
  return detector;
}

/** What a promise rejects with. It fails the test if the promise resolves. */
export function rejection(promise): Promise<any> {
  return promise.then(
    (value) => Promise.reject(new Error(`Expected a rejection, got ${JSON.stringify(value)}`)),
    (error) => error,
  );
}
