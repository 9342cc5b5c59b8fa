import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

/** Resolves with the first truthy result of `condition`, which may be async. */
export async function until(condition, { timeoutMs = 60_000, everyMs = 5 } = {}) {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    const result = await condition();
    if (result) return result;
    if (performance.now() > deadline) {
      throw new Error(`Still false after ${timeoutMs} ms: ${String(condition)}`);
    }
    await sleep(everyMs);
  }
}

/** A promise that the test resolves by hand. */
export function gate() {
  let open;
  const promise = new Promise((resolve) => (open = resolve));
  return { promise, open };
}

/**
 * A loopback port that nothing listens on. It lies below the range that outgoing connections
 * draw from, as does its Cluster bus port (+10,000), so a server can restart on it.
 */
export async function freePort() {
  for (;;) {
    const port = randomInt(12_000, 22_000);
    const probe = createServer().listen(port, '127.0.0.1');
    try {
      await once(probe, 'listening');
    } catch (error) {
      if (error.code === 'EADDRINUSE') continue;
      throw error;
    }
    await once(probe.close(), 'close');
    return port;
  }
}
