import type { Cluster, Redis } from 'ioredis';
import { StoreError } from '../../../core/store.js';
import { outsideCallers } from '../../../core/support/async.js';
import { toStoreError, unsent } from './failures.js';
import { IdleCheck } from './idle-check.js';
import { PendingReplies, rejectSoon, type Reply, type Request } from './pending-replies.js';

const STABLE_AFTER_MS = 1000;
const RETRY_STEP_MS = 25;
/** After a restart, holders must be back early in the hold-off. */
const LONGEST_RETRY_MS = 250;

export interface LinkOptions<Client> {
  address: string;
  timeoutMs: number;
  open(): Promise<Client>;
  /** Runs on each new client before any request. If it rejects, the attempt to connect has failed. */
  prepare?(client: Client): Promise<void>;
  /** A new client is ready. */
  onUp?(client: Client): void;
  /** The first failed attempt to connect since the link was last up. */
  onOutage?(error: StoreError): void;
  onTimeout?(): void;
}

/**
 * `outage` is why the last attempt to connect failed. While it is set, requests fail at once, as
 * their callers retry anyway. Otherwise they wait for the connection.
 */
type State<Client> =
  | { name: 'unused' }
  | Connecting<Client>
  | Up<Client>
  | { name: 'down'; retry: NodeJS.Timeout; outage: StoreError | undefined }
  | { name: 'closed'; outage: StoreError };

interface Connecting<Client> {
  name: 'connecting';
  /** Unset while ioredis is loading. */
  client?: Client;
  outage: StoreError | undefined;
}

interface Up<Client> {
  name: 'up';
  client: Client;
  since: number;
  idleCheck: IdleCheck;
}

/**
 * A connection that comes back by itself, with a new client each time. Every request is sent at
 * most once and settles in bounded time.
 */
export class Link<Client extends Redis | Cluster = Redis> {
  private state: State<Client> = { name: 'unused' };
  private readonly pending: PendingReplies;
  /** The requests that wait for a connection. */
  private queued: Reply[] = [];
  /** Attempts to connect since a connection last lasted. Each waits longer than the one before. */
  private attempts = 0;

  constructor(private readonly options: LinkOptions<Client>) {
    this.pending = new PendingReplies(options.timeoutMs, () => {
      options.onTimeout?.();
      return this.error(`No answer within ${options.timeoutMs} ms`);
    });
  }

  /** Set while the link is up. */
  get client(): Client | undefined {
    return this.state.name === 'up' ? this.state.client : undefined;
  }

  /** Connects, unless that is done or planned. */
  start(): void {
    if (this.state.name === 'unused') this.connect(undefined);
  }

  /** Rejects with a `StoreError`. */
  request<T>(send: (client: Client) => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => this.submit({ node: '', send, resolve, reject }));
  }

  /** The same for the hot paths, where every promise counts. */
  submit<T>(request: Request<Client, T>): void {
    this.start();
    const { state } = this;
    if ('outage' in state && state.outage) return rejectSoon(request, unsent(state.outage));
    const reply = this.pending.expect(request);
    if (state.name === 'up') state.idleCheck.pass(reply);
    else this.queued.push(reply);
  }

  error(cause: unknown): StoreError {
    return toStoreError(this.options.address, cause);
  }

  /** Replaces a connection that works but leads to the wrong server. */
  renew(reason: StoreError): void {
    const { state } = this;
    if (state.name === 'up' && isStable(state)) this.drop(state, reason);
  }

  async close(graceMs = 0): Promise<void> {
    if (this.state.name === 'up') await this.pending.drained(graceMs);
    const { state } = this;
    const outage = new StoreError('The connection to Redis was closed with the app.', {
      permanent: true,
    });
    this.state = { name: 'closed', outage };
    this.queued = [];
    this.pending.failAll(state.name === 'up' ? outage : unsent(outage));
    if (state.name === 'down') clearTimeout(state.retry);
    if (!('client' in state)) return;
    state.client?.disconnect();
    // ioredis destroys the socket from a timer, and the socket closes a turn after that.
    await new Promise((resolve) => setTimeout(() => setImmediate(() => setImmediate(resolve)), 1));
  }

  private readonly transmit = (reply: Reply): void => {
    const { state, pending } = this;
    if (state.name !== 'up' || !pending.markSent(reply)) return;
    const { request } = reply;
    const traffic = state.idleCheck.trafficOf(request.node);
    const isAlone = traffic.unanswered++ === 0;
    const sentAt = isAlone ? performance.now() : 0;
    const settle = (): boolean => {
      const now = performance.now();
      traffic.unanswered--;
      traffic.lastAnswerAt = now;
      if (isAlone) traffic.roundTripMs = now - sentAt;
      return pending.received(reply, now);
    };
    request.send(state.client).then(
      (result) => settle() && request.resolve(result),
      (error: unknown) => settle() && request.reject(this.error(error)),
    );
  };

  private connect(outage: StoreError | undefined): void {
    const state: Connecting<Client> = { name: 'connecting', outage };
    this.state = state;
    outsideCallers(() => this.establish(state)).catch((error: unknown) => this.drop(state, error));
  }

  private async establish(connecting: Connecting<Client>): Promise<void> {
    const client = await this.options.open();
    if (this.state !== connecting) return;
    connecting.client = client;
    // Sentinel and Cluster clients report the cause of a failure apart from the failure.
    let cause: unknown;
    const fail = (error: unknown): void => {
      const { state } = this;
      if (state === connecting) this.drop(state, cause ?? error);
      else if (state.name === 'up' && state.client === client) this.drop(state, error);
    };
    client.on('sentinelError', (error) => (cause = error));
    client.on('node error', (error) => (cause ??= error));
    client.on('connect', () => (cause = undefined));
    client.on('error', fail);
    client.on('end', () => fail('The connection was closed'));

    await client.connect().catch(fail);
    if (this.state === connecting) await this.options.prepare?.(client);
    if (this.state === connecting) this.up(client);
  }

  private up(client: Client): void {
    // Half of a request's time goes to the check at most, and the rest to a new connection.
    const idleCheck = new IdleCheck(client, this.options.timeoutMs / 2, this.transmit, () =>
      this.drop(state, 'The connection was closed while it was idle'),
    );
    const state: Up<Client> = { name: 'up', client, since: performance.now(), idleCheck };
    this.state = state;
    for (const reply of this.queued.splice(0)) this.transmit(reply);
    this.options.onUp?.(client);
  }

  /** Ends the connection, or the attempt, that `state` stands for, and plans the next. */
  private drop(state: Connecting<Client> | Up<Client>, cause: unknown): void {
    if (state !== this.state) return;
    const error = this.error(cause);
    if (state.name === 'up' && isStable(state)) this.attempts = 0;
    const outage = state.name === 'up' ? undefined : error;
    const delay = Math.min(RETRY_STEP_MS * this.attempts++, LONGEST_RETRY_MS);
    this.state = { name: 'down', retry: setTimeout(() => this.connect(outage), delay), outage };
    state.client?.disconnect();

    if (state.name === 'up') {
      this.queued = state.idleCheck.held;
      this.pending.failSent(error);
    } else {
      this.queued = [];
      this.pending.failAll(unsent(error));
      if (!state.outage) this.options.onOutage?.(error);
    }
  }
}

function isStable({ since }: { since: number }): boolean {
  return performance.now() - since > STABLE_AFTER_MS;
}
