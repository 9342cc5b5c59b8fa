import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { LockUnavailableError } from '../../../core/errors.js';
import { RESERVED } from '../../../core/options/keys.js';
import { EXCLUSIVE } from '../../../core/options/lock-mode.js';
import type { StoreConnection, StoreError } from '../../../core/store.js';
import type { Servers } from '../servers.js';
import { isHeldOff } from './failures.js';

/** A Redis that is started together with the app gets a moment to come up. */
const RETRY_FOR_MS = 2500;
const GIVE_UP_MS = 4500;
const PROBE_LEASE_MS = 5000;
/** A server that expects TLS says nothing to a client without it. */
const CLOSED = /ECONNRESET|EPIPE|onnection (is|was) closed/;

/** Takes and releases a lock that nobody else wants. That needs all that any other lock needs. */
export async function takeProbeLock(store: StoreConnection): Promise<void> {
  const id = randomUUID();
  const key = `${RESERVED}probe:${id}`;
  const claim = { owner: `${id}:0`, mode: EXCLUSIVE, leaseMs: PROBE_LEASE_MS, label: 'start-up' };
  try {
    await store.acquire({ key, claims: [claim], spareTokens: 0, waiting: 0, pollMs: 0 });
  } catch (error) {
    // A grant that this leaves behind expires by itself.
    if (isHeldOff(error as StoreError)) return;
    throw error;
  }
  await store.release(key, claim.owner);
}

/** Proves the address, the login and the right to the keys, and works on a replica. */
export async function readProbeLock(store: StoreConnection): Promise<void> {
  await store.inspect!(`${RESERVED}probe`);
}

/** Repeats `probe` until it works, or closes the connections and rejects with the cause. */
export async function checkAtBoot(servers: Servers, probe: () => Promise<void>): Promise<void> {
  const startedAt = performance.now();
  const giveUp = setTimeout(() => void servers.close(0), GIVE_UP_MS);
  let failure: StoreError | undefined;
  servers.quiet = true;
  try {
    do {
      try {
        return await probe();
      } catch (error) {
        const gaveUp = performance.now() - startedAt >= GIVE_UP_MS - 1;
        failure = gaveUp ? (failure ?? servers.link.error('No answer')) : (error as StoreError);
      }
      if (!failure.permanent) await sleep(100);
    } while (!failure.permanent && performance.now() - startedAt < RETRY_FOR_MS);
  } finally {
    clearTimeout(giveUp);
    servers.quiet = false;
  }
  await servers.close(0);
  const hint =
    (CLOSED.test(failure.message) && ' Check that the app and Redis agree on TLS.') ||
    (failure.message.includes('ECONNREFUSED') ? ' Start Redis, or check its address.' : '');
  throw new LockUnavailableError(`Locks are unavailable. ${failure.message}${hint}`, {
    cause: failure,
  });
}
