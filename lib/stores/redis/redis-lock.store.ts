import { setTimeout as sleep } from 'node:timers/promises';
import type { LockHolder, LockInfo } from '../../core/lock.js';
import {
  type AcquireOutcome,
  type AcquireRequest,
  type Claim,
  type ForgottenGrant,
  type LockStore,
  PLACE_GRACE_MS,
  type StoreConnection,
  type StoreContext,
} from '../../core/store.js';
import { checkAtBoot, readProbeLock, takeProbeLock } from './connection/boot-check.js';
import { type ConnectionSettings, resolveConnection } from './connection/connection-settings.js';
import type { RedisCredentialsProvider } from './connection/credentials.js';
import type { RedisConnection } from './connection/redis-option.js';
import { ShardCheck } from './connection/shard-check.js';
import {
  anyHolderOf,
  encodeHolder,
  holdersOf,
  KeyNames,
  type LockValue,
  setnxValueOf,
} from './format.js';
import { kindOf, type Operation } from './operations.js';
import { Servers } from './servers.js';

/** The module's options of the same names. */
export interface RedisLockStoreOptions {
  redis: RedisConnection;
  replicas: number;
  credentials?: RedisCredentialsProvider;
  holdOffMs?: number;
  allowEviction?: boolean;
  sharded?: boolean;
  /** For the command line: the check at start-up passes on a server that refuses writes. */
  acceptsReadOnly?: boolean;
}

/** The store behind the `redis` option. */
export class RedisLockStore implements LockStore {
  constructor(private readonly options: RedisLockStoreOptions) {}

  connect(context: StoreContext): StoreConnection {
    const { redis, credentials } = this.options;
    const settings = resolveConnection(redis, context.commandTimeoutMs, credentials);
    if (settings.hostIsBlank) {
      context.logger.warn(
        `redis.host is empty, so locks go to ${settings.address}. Other machines won't see them.`,
      );
    }
    return new RedisStoreConnection(context, settings, this.options);
  }
}

/** The results of scripts/acquire.lua and scripts/inspect.lua. */
type AcquireReply =
  number | [granted: number, token: number, retryInMs: number, obstacle: string, string, string[]];
type InspectReply = 0 | [ttlMs: number, waiting: number, type: string, content: string[]];

/** The store port, in terms of the operations in scripts/. */
class RedisStoreConnection implements StoreConnection {
  readonly supportsSharing = true;
  readonly trustMs: number | undefined;
  private readonly names: KeyNames;
  private readonly servers: Servers;
  private readonly replicated: boolean;

  constructor(
    context: StoreContext,
    settings: ConnectionSettings,
    private readonly options: RedisLockStoreOptions,
  ) {
    const { replicas, holdOffMs, allowEviction, sharded, acceptsReadOnly = false } = options;
    const { appId, keyPrefix, commandTimeoutMs, logger } = context;
    this.names = new KeyNames(settings.keyPrefix + keyPrefix, settings.clustered);
    this.replicated = replicas > 0;
    if (sharded) this.names.topology ||= 'shards';
    this.trustMs = holdOffMs || undefined;
    this.servers = new Servers({
      appId,
      settings,
      names: this.names,
      commandTimeoutMs,
      replicas,
      logger,
      holdOffMs,
      allowEviction,
      shardCheck:
        settings.kind === 'server' ? new ShardCheck(this.names, acceptsReadOnly) : undefined,
      warnOnce: (topic, message) => context.warnOnce(topic, message),
      onWake: (lock) => context.wake(this.keyOf(lock)),
      onReconnect: () => context.reconnected(),
    });
  }

  /** Rejects within 5 s if no lock could be taken. Without it, the first use connects. */
  async check(): Promise<void> {
    const probe = this.options.acceptsReadOnly ? readProbeLock : takeProbeLock;
    await checkAtBoot(this.servers, () => probe(this));
  }

  acquire(request: AcquireRequest, afterHeadStart = false): Promise<AcquireOutcome> {
    const lock = this.names.lock(request.key);
    const operation = this.acquireOperation(lock, request);
    return new Promise((resolve, reject) => {
      const onReply = (reply: AcquireReply): void => {
        if (typeof reply !== 'number' && reply[3] === 'sweeping') {
          return resolve(this.acquire(request, afterHeadStart));
        }
        // Redisson may not want its head start, so that alone is no evidence of a busy lock.
        if (typeof reply !== 'number' && reply[3] === 'head start' && !afterHeadStart) {
          return resolve(sleep(reply[2]).then(() => this.acquire(request, true)));
        }
        const outcome = this.readOutcome(lock, request, reply);
        resolve(this.replicated ? this.replicate(lock, request, outcome) : outcome);
      };
      this.servers.batcher.add({ lock, operation, resolve: onReply, reject });
    });
  }

  async renew(key: string, owner: string, ms: number, successor?: LockHolder): Promise<boolean> {
    const lock = this.names.lock(key);
    const renewal: Operation = ['renew', owner, ms, successor ? encodeHolder(successor) : ''];
    if ((await this.servers.batcher.run(lock, renewal)) !== 1) return false;
    if (this.replicated) await this.servers.replicate(lock, renewal);
    return true;
  }

  async reinstate(key: string, grant: ForgottenGrant): Promise<boolean> {
    const { owner, mode, leaseMs, label, token, unconfirmedMs } = grant;
    const lock = this.names.lock(key);
    // If this very server has confirmed the grant, it was removed on purpose.
    if (!this.servers.precautions.mayBeNew(this.names.slot(lock), unconfirmedMs)) return false;
    const claim = [owner, leaseMs, label, mode.weight];
    const operation: Operation = ['reinstate', kindOf(mode), token, unconfirmedMs, ...claim];
    if ((await this.servers.batcher.run(lock, operation)) !== 1) return false;
    if (this.replicated) await this.servers.replicate(lock, ['renew', owner, 0, '']);
    return true;
  }

  release(key: string, owner: string): Promise<boolean> {
    const lock = this.names.lock(key);
    return new Promise((resolve, reject) => {
      const onReply = (reply: unknown): void => resolve(reply === 1);
      this.servers.batcher.add({ lock, operation: ['release', owner], resolve: onReply, reject });
    });
  }

  async transfer(key: string, from: string, to: Claim): Promise<number | null> {
    const lock = this.names.lock(key);
    const transfer: Operation = ['transfer', from, to.owner, to.leaseMs, to.label];
    const token = (await this.servers.batcher.run(lock, transfer)) as number;
    if (this.replicated) {
      await this.servers.replicate(lock, token > 0 ? ['renew', to.owner, 0, ''] : ['touch']);
    }
    return token > 0 ? token : null;
  }

  leave(key: string): void {
    // If this fails, the place expires by itself.
    this.servers.batcher.run(this.names.lock(key), ['leave']).catch(() => undefined);
  }

  async inspect(key: string): Promise<LockInfo | null> {
    const found = await this.read(this.names.lock(key));
    return found && { key, ttlMs: found.ttlMs, holders: holdersOf(found), waiting: found.waiting };
  }

  async isLocked(key: string): Promise<boolean> {
    return (await this.servers.batcher.run(this.names.lock(key), ['is_locked'])) === 1;
  }

  async *keys(prefix: string): AsyncIterable<string[]> {
    const pattern = this.names.pattern(prefix);
    const seen = new Set<string>(); // SCAN may give a key twice.
    for await (const link of this.servers.eachPrimary()) {
      let cursor = '0';
      do {
        const [next, page] = await link.request((client) =>
          client.scan(cursor, 'MATCH', pattern, 'COUNT', 1000),
        );
        yield page
          .filter((lock) => !seen.has(lock) && seen.add(lock))
          .map((lock) => this.keyOf(lock));
        cursor = next;
      } while (cursor !== '0');
    }
  }

  /** Removes only the holders that it saw, so that a slow request can't free the next one. */
  async forceUnlock(key: string): Promise<boolean> {
    const lock = this.names.lock(key);
    const found = await this.read(lock);
    if (!found) return false;
    const setnx = setnxValueOf(found);
    const removals: Operation[] = setnx
      ? [['evict', setnx]]
      : holdersOf(found).map(({ owner }) => ['release', owner]);
    await Promise.all(removals.map((removal) => this.servers.batcher.run(lock, removal)));
    return removals.length > 0;
  }

  close(graceMs: number): Promise<void> {
    return this.servers.close(graceMs);
  }

  private acquireOperation(lock: string, request: AcquireRequest): Operation {
    const { claims, spareTokens, waiting, pollMs } = request;
    const expectsWakeUps = waiting === 0 || this.servers.expectsWakeUps(lock);
    const operation: Operation = [
      'acquire',
      kindOf(claims[0]!.mode),
      spareTokens,
      waiting,
      Math.ceil(pollMs) + PLACE_GRACE_MS,
      expectsWakeUps ? 1 : 0,
    ];
    for (const { owner, leaseMs, label, mode } of claims) {
      operation.push(owner, leaseMs, label, mode.weight);
    }
    return operation;
  }

  private readOutcome(lock: string, request: AcquireRequest, reply: AcquireReply): AcquireOutcome {
    if (typeof reply === 'number') return { granted: request.claims.length, token: reply };
    const [granted, token, retryInMs, obstacle, type, content] = reply;
    if (request.waiting > 0)
      this.servers.listenFor(lock, obstacle === 'foreign', request.pollMs + PLACE_GRACE_MS);
    const holder = anyHolderOf({ type, content });
    return { granted, token, refusal: { holder, retryInMs: retryInMs < 0 ? Infinity : retryInMs } };
  }

  private async replicate(
    lock: string,
    request: AcquireRequest,
    outcome: AcquireOutcome,
  ): Promise<AcquireOutcome> {
    // A refusal is checked too: the grant behind it may be one that is about to be undone.
    const write: Operation =
      outcome.granted > 0 ? ['renew', request.claims[0]!.owner, 0, ''] : ['touch'];
    await this.servers.replicate(lock, write);
    return outcome;
  }

  private async read(
    lock: string,
  ): Promise<(LockValue & Pick<LockInfo, 'ttlMs' | 'waiting'>) | null> {
    const reply = (await this.servers.batcher.run(lock, ['inspect'])) as InspectReply;
    if (reply === 0) return null;
    const [ttlMs, waiting, type, content] = reply;
    return { ttlMs: ttlMs < 0 ? Infinity : ttlMs, waiting, type, content };
  }

  private keyOf(lock: string): string {
    return lock.slice(this.names.prefix.length);
  }
}
