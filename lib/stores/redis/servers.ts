import type { Cluster, Redis } from 'ioredis';
import type { LockLogger } from '../../core/lock.js';
import type { StoreError } from '../../core/store.js';
import { Batcher } from './batcher.js';
import type { ConnectionSettings } from './connection/connection-settings.js';
import { Link, type LinkOptions } from './connection/link.js';
import type { ShardCheck } from './connection/shard-check.js';
import { nodeOf, nodesOf, refreshTopology, watchTopology } from './connection/topology.js';
import type { KeyNames } from './format.js';
import type { Operation } from './operations.js';
import { type PrecautionOptions, Precautions } from './precautions.js';
import { Replication } from './replication.js';
import { Subscriber } from './subscriber.js';

/** After a message could not be published, the app expects no wake-ups for this long. */
const PUBLISH_FAILURE_MS = 60_000;

export interface ServersOptions extends PrecautionOptions {
  appId: string;
  settings: ConnectionSettings;
  names: KeyNames;
  commandTimeoutMs: number;
  replicas: number;
  logger: LockLogger;
  shardCheck?: ShardCheck;
  warnOnce(topic: string, message: string): void;
  onWake(lock: string): void;
  onReconnect(): void;
}

/** An app's connections: one for commands, and to each primary one for wake-ups and one for WAIT. */
export class Servers {
  readonly link: Link<Redis | Cluster>;
  readonly batcher: Batcher;
  readonly precautions: Precautions;
  /** The boot check reports its own failures. */
  quiet = false;

  private readonly subscribers = new PerNode((node) => this.openSubscriber(node));
  private readonly replications = new PerNode((node) => this.openReplication(node));
  private outageLogged = false;
  private publishFailedAt: number | undefined;

  constructor(private readonly options: ServersOptions) {
    const { settings, commandTimeoutMs, shardCheck } = options;
    this.precautions = new Precautions(this, options.names, options);
    this.link = new Link<Redis | Cluster>({
      address: settings.address,
      timeoutMs: commandTimeoutMs,
      open: () => settings.open(),
      prepare: async (client) => shardCheck?.run(client),
      onUp: (client) => this.onUp(client),
      onOutage: (error) => this.onOutage(error),
      onTimeout: () => refreshTopology(this.link.client),
    });
    this.batcher = new Batcher(this.link, {
      ...options,
      precautions: this.precautions,
      onPublishFailure: (audience, error) => this.onPublishFailure(audience, error),
    });
  }

  /** Listens for this app's turn on a lock, and for Redisson's release if its holder is foreign. */
  listenFor(lock: string, foreign: boolean, ms: number): void {
    const { names } = this.options;
    const node = this.nodeFor(lock);
    if (node === undefined) return;
    const subscriber = this.subscribers.get(node);
    subscriber.want({ channel: names.wakePrefix + this.options.appId, sharded: false }, lock, ms);
    if (!foreign) return;
    subscriber.want(
      { channel: names.redissonChannel(lock), sharded: names.clustered, lock },
      lock,
      ms,
    );
  }

  /** `false` if there is a known reason why the app's wake-up for this lock would not arrive. */
  expectsWakeUps(lock: string): boolean {
    const { publishFailedAt } = this;
    if (publishFailedAt && performance.now() < publishFailedAt + PUBLISH_FAILURE_MS) return false;
    const node = this.nodeFor(lock);
    return node === undefined || !this.subscribers.get(node).isFailing;
  }

  /** Resolves when enough replicas have the lock as `renewal` leaves it. */
  async replicate(lock: string, renewal: Operation): Promise<void> {
    const node = this.nodeFor(lock);
    if (node === undefined) throw this.link.error('Disconnected before the replicas had answered');
    await this.replications.get(node).confirm(lock, renewal);
  }

  /** Runs keyless commands on each primary in turn, over a connection that is closed afterwards. */
  async *eachPrimary(): AsyncIterable<Link<Redis | Cluster>> {
    const nodes = await this.link.request(async (client) => nodesOf(client));
    for (const node of nodes) {
      const link = new Link(this.direct(node));
      try {
        yield link;
      } finally {
        await link.close();
      }
    }
  }

  async close(graceMs: number): Promise<void> {
    await this.link.close(graceMs);
    await this.keepOnly([]);
  }

  private nodeFor(lock: string): string | undefined {
    const { client } = this.link;
    return client && nodeOf(client, this.options.names.slot(lock));
  }

  private onUp(client: Redis | Cluster): void {
    const { settings, replicas } = this.options;
    if (this.outageLogged)
      this.options.logger.warn(`Redis at ${settings.address} is reachable again.`);
    this.outageLogged = false;
    const onChange = (): void => {
      const nodes = nodesOf(client);
      void this.keepOnly(nodes);
      for (const node of nodes) {
        this.subscribers.get(node).link.start();
        if (replicas > 0) this.replications.get(node).link.start();
      }
      this.precautions.onConnect();
      this.options.onReconnect();
    };
    watchTopology(client, () => client === this.link.client && onChange());
    onChange();
  }

  private onOutage(error: StoreError): void {
    this.precautions.onOutage();
    if (this.quiet) return;
    this.outageLogged = true;
    this.options.logger.warn(`No locks can be taken or renewed. ${error.message}`);
  }

  private async keepOnly(nodes: string[]): Promise<void> {
    await Promise.all([this.subscribers.keepOnly(nodes), this.replications.keepOnly(nodes)]);
  }

  private openSubscriber(node: string): Subscriber {
    return new Subscriber(this.direct(node), {
      wake: (lock) => this.options.onWake(lock),
      denied: ({ message }) => this.warnOfPolling(message),
    });
  }

  private onPublishFailure(audience: 'apps' | 'redisson', { message }: StoreError): void {
    if (audience === 'apps') {
      this.publishFailedAt = performance.now();
      this.warnOfPolling(`PUBLISH failed inside the script. ${message}`);
    } else {
      const warning = `Redisson's waiters, if any, won't hear of releases. ${message}`;
      this.options.warnOnce('redisson', warning);
    }
  }

  private warnOfPolling(reason: string): void {
    this.options.warnOnce('polling', `Waiters fall back to polling. ${reason}`);
  }

  private openReplication(node: string): Replication {
    const { appId, names, replicas, commandTimeoutMs } = this.options;
    const link = new Link(this.direct(node));
    // A write may sit out one WAIT before its own, and both should fit into one command's time.
    const waitMs = Math.ceil(commandTimeoutMs * 0.4);
    const batcher = new Batcher(link, { appId, names, commandTimeoutMs });
    return new Replication(link, batcher, replicas, waitMs);
  }

  private direct(node: string): LinkOptions<Redis> {
    const { settings, commandTimeoutMs } = this.options;
    const address = node || settings.address;
    return { address, timeoutMs: commandTimeoutMs, open: () => settings.openNode(node) };
  }
}

/** Something with a connection of its own to each primary, made when it is first needed. */
class PerNode<T extends { close(): Promise<void> }> {
  private readonly items = new Map<string, T>();

  constructor(private readonly create: (node: string) => T) {}

  get(node: string): T {
    let item = this.items.get(node);
    if (!item) this.items.set(node, (item = this.create(node)));
    return item;
  }

  /** Closes the items of all other nodes. */
  async keepOnly(nodes: string[]): Promise<void> {
    const gone = [...this.items].filter(([node]) => !nodes.includes(node));
    for (const [node] of gone) this.items.delete(node);
    await Promise.all(gone.map(([, item]) => item.close()));
  }
}
