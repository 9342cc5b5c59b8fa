import { afterEach, jest } from '@jest/globals';
import { startApp } from '../support/app.js';
import { startProxy } from '../support/proxy.mjs';
import { startRedis } from '../support/redis-server.mjs';
import { gate, until } from '../support/wait.mjs';

const cleanups = [];

afterEach(async () => {
  for (const cleanup of cleanups.splice(0).reverse()) await cleanup();
});

/** Stops a server, topology or proxy after the test. */
export async function own(starting) {
  const started = await starting;
  cleanups.push(() => started.stop());
  return started;
}

export const server = (options?) => own(startRedis(options));

/** An app on `target`, closed after the test. Nest sends all apps' logs to the latest one. */
export async function instance({ redis }, options = {}) {
  const { app, locks, logs } = await startApp({ redis, shutdownTimeoutMs: 0, ...options });
  cleanups.push(() => app.close());
  return { locks, logs };
}

/** The same, with a network of its own that the test can break. */
export async function instanceBehindProxy(target, options?) {
  const proxy = await own(startProxy(target.port));
  return { proxy, ...(await instance({ redis: proxy.url }, options)) };
}

/** Resolves with the error that `promise` rejects with. */
export function failureOf(promise) {
  return promise.then(
    (value) => Promise.reject(new Error(`Expected a rejection, not ${String(value)}.`)),
    (error) => error,
  );
}

/** Resolves with the reason once the lock is lost. */
export function lossOf({ signal }) {
  const { promise, open } = gate();
  if (signal.aborted) open(signal.reason);
  signal.addEventListener('abort', () => open(signal.reason));
  return promise;
}

/** Resolves when Redis knows of `count` calls that wait for a held key in other instances. */
export function queued(observer, key, count = 1) {
  return until(async () => (await observer.inspect(key))?.waiting === count);
}

/** How often the server has run, or refused, a command. */
export async function commandCount({ client }, command, field = 'calls') {
  const line = (await client.info('commandstats')).match(new RegExp(`^cmdstat_${command}:.*`, 'm'));
  return Number(line?.[0].match(new RegExp(`\\b${field}=(\\d+)`))[1] ?? 0);
}

/** How often the server has answered with an error of this name, such as `LOADING`. */
export async function errorCount({ client }, name) {
  const info = await client.info('errorstats');
  return Number(info.match(new RegExp(`errorstat_${name}:count=(\\d+)`))?.[1] ?? 0);
}

/** What a loaded machine may add to a time limit under test. */
export const SLACK_MS = 1000;

/** Returns a count of the timers that are set from now on and would keep the process alive. */
export function watchTimers() {
  const spy = jest.spyOn(globalThis, 'setTimeout');
  cleanups.push(() => spy.mockRestore());
  const isLive = ({ value: timer }: any) => timer.hasRef() && !timer._destroyed;
  return () => spy.mock.results.filter(isLive).length;
}

export function blockEventLoop(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}
