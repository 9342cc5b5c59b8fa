import { isIP } from 'node:net';
import { checkServerIdentity, type ConnectionOptions } from 'node:tls';
import type {
  AbstractConnector,
  Cluster,
  ClusterOptions,
  Command,
  Redis,
  RedisOptions,
} from 'ioredis';
import { StoreError } from '../../../core/store.js';
import { type Login, logInWith } from './credentials.js';
import type { Endpoint, RedisTarget } from './redis-option.js';

/** Well under the idle timeouts of load balancers, which start at about a minute. */
const KEEP_ALIVE_MS = 30_000;
const MAX_LEARNT_SENTINELS = 10;

/** Recovery is ours: ioredis would resend commands, and carry on in database 0 if SELECT fails. */
const FIXED: RedisOptions = {
  lazyConnect: true,
  retryStrategy: null,
  sentinelRetryStrategy: () => null,
  reconnectOnError: null,
  autoResendUnfulfilledCommands: false,
  enableAutoPipelining: false,
  enableOfflineQueue: false,
  commandTimeout: undefined,
  disconnectTimeout: 0,
  maxLoadingRetryTime: 200,
  keyPrefix: '',
  stringNumbers: false,
  protocol: 2,
  replyMapping: 'legacy',
  maintNotifications: 'disabled',
  // Some proxies close a connection that sends CLIENT SETINFO, and an ACL would have to allow it.
  disableClientInfo: true,
  monitor: false,
  readOnly: false,
  role: 'master',
  failoverDetector: true,
};

const FIXED_FOR_CLUSTER: ClusterOptions = {
  lazyConnect: true,
  clusterRetryStrategy: () => null,
  clusterNodeRetryStrategy: null,
  // With 0, a command is passed on only when a node has said that it did not run it.
  retryDelayOnFailover: 0,
  retryDelayOnClusterDown: 0,
  retryDelayOnTryAgain: 20,
  maxRedirections: 6,
  enableAutoPipelining: false,
  enableOfflineQueue: true, // Or commands fail while the connection to a node is being made.
  enableReadyCheck: false,
  shardedSubscribers: false,
  scaleReads: 'master',
  keyPrefix: '',
};

/** Makes clients that are not connected yet, and that never reconnect or resend. */
export class Clients {
  private readonly options: RedisOptions;
  /** The sentinels that the last client to connect knew of, the one that answered it first. */
  private sentinels: Endpoint[] | undefined;

  constructor(
    private readonly target: RedisTarget,
    socketTimeout: number,
    private readonly login: Login | undefined,
  ) {
    const { options, kind } = target;
    this.options = {
      ...options,
      ...FIXED,
      socketTimeout,
      connectTimeout: socketTimeout,
      // ioredis 5 leaves keep-alive to the system's two hours, and looks up only IPv4 addresses.
      keepAlive: Number(options.keepAlive) || KEEP_ALIVE_MS,
      family: options.family ?? 0,
      // Only there is it needed, to make sure that the server is the primary.
      enableReadyCheck: kind === 'sentinel',
      sentinelCommandTimeout: options.sentinelCommandTimeout ?? 1000,
    };
  }

  async open(): Promise<Redis | Cluster> {
    const { target, options: redisOptions } = this;
    if (target.kind !== 'cluster') return this.openNode('');
    const { Cluster } = await loadIoredis();
    const client = new Cluster(target.seeds, {
      ...target.cluster,
      ...FIXED_FOR_CLUSTER,
      slotsRefreshInterval: target.cluster.slotsRefreshInterval ?? 5000,
      // Reading the slots opens a connection, which first waits for the login.
      slotsRefreshTimeout:
        target.cluster.slotsRefreshTimeout ?? 1000 + (this.login ? redisOptions.socketTimeout! : 0),
      redisOptions,
    });
    return client.on('+node', (node: Redis) => {
      // The client reads the slots over a duplicate of a node, and hides why that failed.
      const duplicate = node.duplicate.bind(node) as (override?: RedisOptions) => Redis;
      node.duplicate = ((override?: RedisOptions) =>
        this.adapt(duplicate(override)).on('error', (error) =>
          client.emit('node error', error),
        )) as Redis['duplicate'];
      this.adapt(node);
    });
  }

  /** `node` is the `host:port` of a Cluster node. Elsewhere there is only one primary. */
  async openNode(node: string): Promise<Redis> {
    const { Redis } = await loadIoredis();
    const { target, options } = this;
    if (target.kind === 'server') return this.adapt(new Redis(options));
    if (target.kind === 'sentinel') {
      const client = new Redis({
        ...options,
        sentinels: [...(this.sentinels ?? target.sentinels)],
      });
      client.once('ready', () => (this.sentinels = sentinelsOf(client, target.sentinels)));
      return this.adapt(client);
    }
    const colon = node.lastIndexOf(':');
    const [host, port] = [node.slice(0, colon), Number(node.slice(colon + 1))];
    return this.adapt(new Redis({ ...options, host, port }));
  }

  private adapt(client: Redis): Redis {
    const { target, login } = this;
    const tls = client.options.tls as ConnectionOptions | undefined;
    if (tls && target.kind !== 'sentinel' && !client.options.path) {
      const seeds = target.kind === 'cluster' ? target.seeds : [];
      client.options.tls = { ...tls, ...identify(client.options.host!, seeds, tls) };
    }
    if (tls) ignoreLaterErrors(client);
    if (login) logInWith(client, login);
    // ioredis 5 leaves this timer running after the socket has closed, and it keeps the process alive.
    client.on('close', () => clearTimeout(Reflect.get(client, 'socketTimeoutTimer')));
    return client;
  }
}

/** Where addresses change, ioredis would collect them for ever. So only the latest are kept. */
function sentinelsOf(client: Redis, configured: Endpoint[]): Endpoint[] {
  const connector = Reflect.get(client, 'connector') as {
    sentinelIterator?: { sentinels: Endpoint[] };
  };
  const known = connector.sentinelIterator?.sentinels ?? configured;
  return known.filter(
    (node, i) => i === 0 || i >= known.length - MAX_LEARNT_SENTINELS || configured.includes(node),
  );
}

/** A TLS socket can fail twice. ioredis listens once, so the second error would end the process. */
function ignoreLaterErrors(client: Redis): void {
  const { connector } = client as unknown as { connector: AbstractConnector };
  const connect = connector.connect.bind(connector);
  connector.connect = async (emit) => (await connect(emit)).on('error', () => undefined);
}

let ioredis: { Redis: typeof Redis; Cluster: typeof Cluster; Command: typeof Command };

/** An app on another store never loads it. Bundlers keep the default export of a CommonJS module. */
async function loadIoredis(): Promise<typeof ioredis> {
  try {
    return (ioredis ??= (await import('ioredis')).default);
  } catch (cause) {
    // Node remembers a failed import, so asking again can't help.
    const message = `ioredis could not be loaded. Check that it is installed, and restart the app.`;
    throw new StoreError(`${message} ${(cause as Error).message}`, { permanent: true, cause });
  }
}

/** Like `client.call`, which would copy the parameters, and hash the first key again. */
export function sendScript(
  client: Redis | Cluster,
  name: string,
  parameters: string[],
  slot: number,
): Promise<unknown> {
  const command = new ioredis.Command(name, [], { replyEncoding: 'utf8' });
  command.args = parameters;
  command.getSlot = () => slot;
  return client.sendCommand(command) as Promise<unknown>;
}

/**
 * Node sends no server name unless it is told to, and hosts route by it. A Cluster's nodes are often
 * known only by address, so their certificates may name a seed in their place.
 */
function identify(host: string, seeds: Endpoint[], given: ConnectionOptions): ConnectionOptions {
  if (given.servername !== undefined) return {};
  const names = [host, ...seeds.map((seed) => seed.host)].filter((name) => !isIP(name));
  if (given.checkServerIdentity || seeds.length === 0) return { servername: names[0] };
  return {
    servername: names[0],
    checkServerIdentity: (_name, certificate) =>
      names.some((name) => !checkServerIdentity(name, certificate))
        ? undefined
        : checkServerIdentity(host, certificate),
  };
}
