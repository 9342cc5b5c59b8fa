import { randomUUID } from 'node:crypto';
import { LockUnavailableError } from '../core/errors.js';
import { resolveConnection } from '../stores/redis/connection/connection-settings.js';
import { isHeldOff } from '../stores/redis/connection/failures.js';
import { Link } from '../stores/redis/connection/link.js';
import { nodesOf } from '../stores/redis/connection/topology.js';
import { KeyNames } from '../stores/redis/format.js';
import { type CommandContext, EXIT, usesPostgres } from './invocation.js';
import { inCommandTerms, print } from './output.js';
import { checkPrimary, type Finding } from './primary-checks.js';
import { checkScript } from './script-check.js';

const ROUND_TRIPS = 21;

export async function doctor(context: CommandContext): Promise<number> {
  const findings: Finding[] = [];
  let exitCode: number = EXIT.yes;
  const examine = usesPostgres(context.flags) ? examinePostgres : examineRedis;
  try {
    for await (const finding of examine(context)) findings.push(finding);
    if (findings.some(({ status }) => status === 'fail')) exitCode = EXIT.no;
  } catch (error) {
    findings.push(failure('reachability', error));
    exitCode = EXIT.unavailable;
  }
  const rows = findings.map(({ status, check, server, detail }) => [
    status,
    check,
    server ? `${server}: ${detail}` : detail,
  ]);
  print(context.flags, findings, rows);
  return exitCode;
}

async function* examinePostgres(context: CommandContext): AsyncIterable<Finding> {
  await context.locks.connect();
  yield { check: 'reachability', status: 'ok', detail: `${context.settings.store!.id} answers.` };
  yield* checkLocks(context);
  const { checkPostgres } = await import('./postgres-checks.js');
  yield* await checkPostgres(context);
}

async function* checkLocks(context: CommandContext): AsyncIterable<Finding> {
  yield await checkLatency(context).catch((error) => failure('latency', error));
  yield await checkLocking(context).catch((error) => failure('locking', error));
}

async function* examineRedis(context: CommandContext): AsyncIterable<Finding> {
  const { settings, locks } = context;
  const { commandTimeoutMs: timeoutMs } = settings;
  const connection = resolveConnection(settings.redis!, timeoutMs);
  const { address } = connection;
  const names = new KeyNames(connection.keyPrefix + settings.keyPrefix, connection.clustered);
  const seed = new Link({ address, timeoutMs, open: () => connection.open() });
  const reached: Finding = {
    check: 'reachability',
    status: 'ok',
    detail: `Redis at ${address} answers.`,
  };
  try {
    try {
      await locks.connect();
    } catch (error) {
      // A server that lacks a command fails the lock script without saying which.
      const script = await checkScript(seed, names).catch(() => undefined);
      if (script?.status !== 'fail') throw error;
      return yield* [reached, script];
    }
    yield reached;
    yield* checkLocks(context);
    yield await checkScript(seed, names).catch((error) => failure('scripts', error));

    for (const node of await seed.request(async (client) => nodesOf(client))) {
      const open = (): ReturnType<typeof connection.openNode> => connection.openNode(node);
      const link = new Link({ address: node || address, timeoutMs, open });
      const findings = await checkPrimary({ link, names, settings }).finally(() => link.close());
      yield* findings.map((finding) => (node ? { ...finding, server: node } : finding));
    }
  } finally {
    await seed.close();
  }
}

/** Times the lock script, since a restricted user may not PING. The keys spread over a Cluster. */
async function checkLatency({ locks, settings }: CommandContext): Promise<Finding> {
  const times: number[] = [];
  while (times.length < ROUND_TRIPS) {
    const startedAt = performance.now();
    await locks.isLocked(probeKey());
    times.push(performance.now() - startedAt);
  }
  times.sort((a, b) => a - b);
  const [median, slowest] = [times[ROUND_TRIPS >> 1]!, times.at(-1)!];
  const detail = `Median ${median.toFixed(1)} ms, slowest ${slowest.toFixed(1)} ms.`;
  if (median <= settings.commandTimeoutMs / 10) return { check: 'latency', status: 'ok', detail };
  const risk = `That is over a tenth of the command timeout of ${settings.commandTimeoutMs} ms.`;
  return { check: 'latency', status: 'warn', detail: `${detail} ${risk}` };
}

async function checkLocking({ locks }: CommandContext): Promise<Finding> {
  const key = probeKey();
  const options = { waitMs: 0, leaseMs: 10_000, label: 'nest-lock doctor' };
  await locks.withLock(key, (lock) => lock.extend(20_000), options);
  // A release that the store refuses is not reported to its caller.
  if (await locks.isLocked(key))
    throw new LockUnavailableError('A released lock stayed in the store.');
  return { check: 'locking', status: 'ok', detail: 'A lock was granted, renewed and released.' };
}

function probeKey(): string {
  return `doctor:${randomUUID()}`;
}

function failure(check: string, error: unknown): Finding {
  const status = isHeldOff(error as Error) ? 'warn' : 'fail';
  return { check, status, detail: inCommandTerms((error as Error).message) };
}
