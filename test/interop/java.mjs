import { execFileSync } from 'node:child_process';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { startLineClient } from './line-client.mjs';
import { javaToolchain } from './toolchain.mjs';

export const OLDEST_REDISSON = '3.9.0';
export const CURRENT_REDISSON = '4.8.0';

const HERE = fileURLToPath(new URL('.', import.meta.url));
const toolchains = {};

/** 3.9.0 patches `java.net.URI` by reflection, which fails from JDK 12 on. */
function toolchainFor(version) {
  return (toolchains[version] ??= javaToolchain(version === OLDEST_REDISSON ? 11 : undefined));
}

/** Compiles java/ against one Redisson version, installing a JDK and Maven if need be. */
export function buildPeer(version) {
  toolchainFor(version);
  // Any JDK can compile, and the machine's own trusts the certificates that the machine does.
  const { mvn, env } = toolchainFor(CURRENT_REDISSON);
  const goals = ['compiler:compile', 'dependency:copy-dependencies'];
  execFileSync(mvn, ['--batch-mode', '--quiet', `-Dredisson.version=${version}`, ...goals], {
    cwd: HERE,
    env,
    stdio: ['ignore', 2, 2],
  });
}

/**
 * Starts a JVM with one Redisson client. `redis` is `{ host, port }` or `{ cluster }`. Without
 * `fullSpeed`, the JVM trades its best compiler and collector for a quick start.
 */
export async function startPeer(version, redis, { watchdogMs = 30_000, fullSpeed = false } = {}) {
  const { host, port } = redis.cluster?.[0] ?? redis;
  const target = join(HERE, 'target', version);
  const jvm = await startLineClient(toolchainFor(version).java, [
    ...(fullSpeed ? [] : ['-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC']),
    '-cp',
    [join(target, 'classes'), join(target, 'dependency', '*')].join(delimiter),
    'Peer',
    redis.cluster ? 'cluster' : 'single',
    `redis://${host}:${port}`,
    watchdogMs,
  ]);

  return {
    kill: () => jvm.kill(),

    /** A Java lock, called on `thread`. A `leaseMs` of -1 leaves the lease to the watchdog. */
    lock(name, { kind = 'plain', thread = name } = {}) {
      const method = (which) => () => jvm.call(thread, which, kind, name);
      return {
        tryLock: (waitMs = 2000, leaseMs = 20_000) =>
          jvm.call(thread, 'tryLock', kind, name, waitMs, leaseMs),
        unlock: method('unlock'),
        forceUnlock: method('forceUnlock'),
        isLocked: method('isLocked'),
        isHeldByCurrentThread: method('isHeldByCurrentThread'),
        getHoldCount: method('getHoldCount'),
        remainTimeToLive: method('remainTimeToLive'),
        getToken: method('getToken'),
      };
    },

    /** Runs java/Workload.java, and resolves with its tally. */
    race: ({ name, counter = '-', callers, ms, insideMs = 0, pauseMs = 0, goal = 2 ** 50 }) =>
      jvm.call(`race ${name}`, 'race', name, counter, callers, ms, insideMs, pauseMs, goal),
  };
}
