import { once } from 'node:events';
import { setImmediate as turn } from 'node:timers/promises';
import { gate, until } from '../../support/wait.mjs';

export const times = (count, fn) => Promise.all(Array.from({ length: count }, (_, i) => fn(i)));

export async function aborted(signal) {
  if (!signal.aborted) await once(signal, 'abort');
}

/** Resolves when `count` calls wait for the key, as `locks` sees it. */
export const queued = (locks, key, count) =>
  until(async () => (await locks.inspect(key))?.waiting === count);

/** Counts the weight of those inside at once. */
export class Room {
  inside = 0;
  peak = 0;

  async visit(weight = 1, stay = () => turn()) {
    this.peak = Math.max(this.peak, (this.inside += weight));
    await stay();
    this.inside -= weight;
  }
}

/** Starts `withLock` and stays inside until `leave()`. `entered` resolves with the lock. */
export function occupy(locks, key, options?) {
  const [entered, left] = [gate(), gate()];
  const done = locks.withLock(key, (lock) => (entered.open(lock), left.promise), options);
  done.catch(() => {});
  return {
    entered: Promise.race([entered.promise, done]),
    leave: (result?) => (left.open(result), done),
  };
}

/** Joins the caller's lock with what `start` starts, and gives that in an array without awaiting it. */
export const leftRunning = (locks, start): Promise<any[]> => locks.reenter(() => [start()]);

export function blockEventLoop(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}
