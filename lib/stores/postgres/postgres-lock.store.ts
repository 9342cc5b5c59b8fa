import { unescape as decodeText } from 'node:querystring';
import { LockConfigError } from '../../core/errors.js';
import type { LockHolder, LockInfo } from '../../core/lock.js';
import type { LockMode } from '../../core/options/lock-mode.js';
import type { AcquireOutcome, AcquireRequest, Claim } from '../../core/store.js';
import type { LockStore, StoreConnection, StoreContext } from '../../core/store.js';
import { Batcher } from './batcher.js';
import { checkAtBoot, prepareSchema } from './boot.js';
import { Link, transaction } from './link.js';
import { type PostgresLockStoreOptions, type PostgresSettings } from './settings.js';
import { resolvePostgresSettings } from './settings.js';
import { Sweeper } from './sweeper.js';
import { WakeUps } from './wake-ups.js';

/** With the longest key, this stays within what an index entry and a notification can hold. */
const MAX_PREFIX_BYTES = 1024;
const PAGE_SIZE = 1000;
/** An app that hears no wake-ups asks again after a quarter of the holder's time, or after this. */
const LEAST_POLL_MS = 10;

/** The results of the functions in schema/acquire.ts. */
type AcquireReply =
  | number
  | { granted: number; token: number; retryInMs?: number; holder?: LockHolder; heldMs?: number };

/** Keeps locks in PostgreSQL, as leases in a table. Each app keeps up to two connections. */
export class PostgresLockStore implements LockStore {
  readonly id: string;
  /** Hidden from `inspect` and from JSON, as it holds the password. */
  readonly #settings: PostgresSettings;

  constructor(options: PostgresLockStoreOptions) {
    this.#settings = resolvePostgresSettings(options);
    this.id = `postgres://${this.#settings.address}?schema=${this.#settings.schema}`;
  }

  connect(context: StoreContext): StoreConnection {
    const connectTimeoutMs = Math.max(this.#settings.connectTimeoutMs, context.commandTimeoutMs);
    return new PostgresConnection({ ...this.#settings, connectTimeoutMs }, context);
  }
}

/** The store port, in terms of the functions in schema/. */
class PostgresConnection implements StoreConnection {
  readonly supportsSharing = true;
  private readonly prefix: string;
  private readonly link: Link;
  private readonly batcher: Batcher;
  private readonly wakeUps: WakeUps;
  private readonly sweeper: Sweeper;
  private hasConnected = false;

  constructor(
    private readonly settings: PostgresSettings,
    private readonly context: StoreContext,
  ) {
    const { appId, keyPrefix, commandTimeoutMs: timeoutMs, logger } = context;
    const { schema, createSchema } = settings;
    if (Buffer.byteLength(keyPrefix) > MAX_PREFIX_BYTES) {
      throw new LockConfigError(`keyPrefix is longer than ${MAX_PREFIX_BYTES} bytes.`);
    }
    this.prefix = encodeKey(keyPrefix);
    this.link = new Link(settings, {
      // Tables that vanish under a running app took locks with them, and new ones would hide that.
      prepare: (query) => prepareSchema(query, settings, createSchema && !this.hasConnected),
      onOpen: () => {
        if (this.hasConnected) context.reconnected();
        this.hasConnected = true;
      },
      onLoss: (error) => {
        if (error) logger.warn(`Lost the connection for locks. ${error.message}`);
        // The holders then renew, which opens the next connection and shows what the server knows.
        context.reconnected();
      },
      onStandbyWait: () =>
        logger.warn(
          'A grant waited in vain for a standby. Locks are unavailable until those that ' +
            'synchronous_standby_names lists confirm commits.',
        ),
    });
    const { link } = this;
    const onWake = (key: string): void => context.wake(this.keyOf(key));
    this.wakeUps = new WakeUps({ settings, appId, timeoutMs, requests: link, onWake });
    const onCommit = this.wakeUps.send.bind(this.wakeUps);
    this.batcher = new Batcher({ link, schema, appId, timeoutMs, onCommit });
    this.sweeper = new Sweeper({ settings, requests: link, timeoutMs, logger });
  }

  check(): Promise<void> {
    return checkAtBoot(this.link, this.settings, this.context.logger);
  }

  async acquire(request: AcquireRequest): Promise<AcquireOutcome> {
    const { key, claims, spareTokens, waiting, pollMs } = request;
    const listens = this.wakeUps.isHearing;
    this.sweeper.plan();
    const reply = await this.batcher.run<AcquireReply>({
      do: 'acquire',
      key: this.stored(key),
      kind: kindOf(claims[0]!.mode),
      claims: claims.map(encodeClaim),
      spare: spareTokens,
      waiting,
      pollMs,
      listens,
    });
    if (typeof reply === 'number') return { granted: 1, token: reply };
    const { granted, token, holder, heldMs = 0, retryInMs = Infinity } = reply;
    if (granted === claims.length) return { granted, token };
    if (waiting > 0) this.wakeUps.listen();
    const pollInMs = listens ? Infinity : Math.max(heldMs / 4, LEAST_POLL_MS);
    const refusal = {
      holder: holder && decodeHolder(holder),
      retryInMs: Math.min(retryInMs + 1, pollInMs),
    };
    return { granted, token, refusal };
  }

  renew(key: string, owner: string, ms: number, holder?: LockHolder): Promise<boolean> {
    return this.batcher.run({
      do: 'renew',
      key: this.stored(key),
      owner: encodeText(owner),
      ms,
      token: holder?.token,
      label: holder?.label && encodeText(holder.label),
      since: holder?.since,
    });
  }

  release(key: string, owner: string): Promise<boolean> {
    return this.batcher.run({ do: 'release', key: this.stored(key), owner: encodeText(owner) });
  }

  transfer(key: string, from: string, to: Claim): Promise<number | null> {
    const request = { key: this.stored(key), from: encodeText(from), ...encodeClaim(to) };
    return this.batcher.run({ do: 'transfer', ...request });
  }

  leave(key: string): void {
    // If this fails, the place expires.
    this.batcher.run({ do: 'leave', key: this.stored(key) }).catch(() => undefined);
  }

  async inspect(key: string): Promise<LockInfo | null> {
    const request = { do: 'inspect', key: this.stored(key) } as const;
    const info = await this.batcher.run<Omit<LockInfo, 'key'> | null>(request);
    return info && { key, ...info, holders: info.holders.map(decodeHolder) };
  }

  async *keys(prefix: string): AsyncIterable<string[]> {
    const { commandTimeoutMs } = this.context;
    const start = this.stored(prefix);
    // UTF-8 has no byte ff, so every key with the prefix sorts before the end.
    for (let from = start; ;) {
      const sql = `SELECT coalesce(string_agg(encode(key, 'hex'), ' ' ORDER BY key), '') FROM (
        SELECT key FROM "${this.settings.schema}".nest_locks
        WHERE key >= decode('${from}', 'hex') AND key < decode('${start}ff', 'hex')
          AND (owner IS NOT NULL OR shared_until IS NOT NULL)
        ORDER BY key LIMIT ${PAGE_SIZE}) AS page`;
      const text = await this.link.query(transaction(sql, commandTimeoutMs), commandTimeoutMs);
      const page = text.match(/\w+/g) ?? [];
      yield page.map((key) => this.keyOf(key));
      if (page.length < PAGE_SIZE) return;
      from = `${page.at(-1)}00`;
    }
  }

  /** Removes only the holders that it saw, so that a slow request can't free the next one. */
  async forceUnlock(key: string): Promise<boolean> {
    const holders = (await this.inspect(key))?.holders ?? [];
    await Promise.all(holders.map(({ owner }) => this.release(key, owner)));
    return holders.length > 0;
  }

  async close(graceMs: number): Promise<void> {
    const closeLinks = (): void => {
      this.link.close();
      this.wakeUps.close();
    };
    const timer = setTimeout(closeLinks, graceMs);
    await this.batcher.idle();
    await this.sweeper.close();
    // An answer may have led to one last release meanwhile.
    await this.batcher.idle();
    await this.wakeUps.idle();
    clearTimeout(timer);
    closeLinks();
  }

  private stored(key: string): string {
    return this.prefix + encodeKey(key);
  }

  private keyOf(stored: string): string {
    return Buffer.from(stored.slice(this.prefix.length), 'hex').toString();
  }
}

// PostgreSQL's text holds no NUL, and only what the database's encoding can. So keys are stored as
// bytes, and owners and labels as printable ASCII.

function encodeKey(key: string): string {
  return Buffer.from(key).toString('hex');
}

function encodeText(text: string): string {
  return text.replace(/[^ -~]+|[%"\\]/g, (part) => encodeURIComponent(part.toWellFormed()));
}

function kindOf({ access, limit }: LockMode): string {
  return `${access}:${limit === Infinity ? 0 : limit}`;
}

function encodeClaim({ owner, leaseMs, label, mode }: Claim): object {
  return { owner: encodeText(owner), ms: leaseMs, label: encodeText(label), weight: mode.weight };
}

function decodeHolder({ owner, token, label = '', since }: LockHolder): LockHolder {
  return { owner: decodeText(owner), token, label: decodeText(label), since };
}
