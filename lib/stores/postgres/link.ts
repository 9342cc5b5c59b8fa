import pg from 'pg';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { StoreError } from '../../core/store.js';
import { outsideCallers } from '../../core/support/async.js';
import { toStoreError, wasRolledBack } from './failures.js';
import type { PostgresSettings } from './settings.js';

const RECONNECT_PAUSE_MS = 100;
/** A connection that has carried nothing for this long must answer before it is used. */
const IDLE_MS = 500;

export interface LinkEvents {
  /** Runs on each new connection, before any request. */
  prepare?(query: (sql: string) => Promise<string | undefined>): Promise<void>;
  onOpen?(): void;
  /** An open connection was lost, without an error if it had only been idle for too long. */
  onLoss?(error: StoreError | undefined): void;
  onNotification?(message: pg.Notification): void;
  /** A commit that was given up was found waiting for a synchronous standby. */
  onStandbyWait?(): void;
}

interface Query {
  readonly sql: string;
  readonly timeoutMs: number;
  readonly timer: NodeJS.Timeout;
  resolve(value: string): void;
  reject(error: StoreError): void;
}

type State =
  | { name: 'down' }
  | { name: 'pausing'; timer: NodeJS.Timeout }
  | { name: 'opening'; client: pg.Client; timer: NodeJS.Timeout }
  | { name: 'idle'; client: pg.Client; since: number }
  | { name: 'checking'; client: pg.Client; timer: NodeJS.Timeout }
  | { name: 'busy'; client: pg.Client; query: Query }
  | { name: 'closed' };

/** One connection, opened on demand. It runs queries in order, and never repeats one. */
export class Link {
  private state: State = { name: 'down' };
  private unsent: Query[] = [];
  private readonly id = randomUUID();
  /** The server's process behind the last connection. A pooler makes this number up. */
  private lastPid = 0;
  private fastestAnswerMs = 0;

  constructor(
    private readonly settings: PostgresSettings,
    private readonly events: LinkEvents = {},
  ) {}

  /** Resolves with the first value that the last statement gives, which must be text. */
  query(sql: string, timeoutMs: number): Promise<string> {
    return new Promise((resolve, reject) => {
      if (this.state.name === 'closed') return reject(this.error(closed(), false));
      // If the event loop was blocked, the answer may be there to be read first.
      const expire = (): unknown => setImmediate(() => this.onTimeout(query));
      const query: Query = {
        sql,
        timeoutMs,
        resolve,
        reject,
        timer: setTimeout(expire, timeoutMs),
      };
      this.unsent.push(query);
      this.advance();
    });
  }

  /**
   * A load balancer may have forgotten an idle connection. A query that is lost in this way can't be
   * repeated, since it may have run, so one that does nothing goes first.
   */
  checkIfIdle(timeoutMs: number): void {
    const { state } = this;
    if (state.name !== 'idle' || performance.now() - state.since < IDLE_MS) return;
    // The rest of the time is for a new connection. A slow link would pass for a dead one.
    const limitMs = timeoutMs / 3;
    if (this.fastestAnswerMs > limitMs / 2) return;
    const { client } = state;
    const settle = (error?: unknown): void => {
      if (this.state !== checking) return;
      if (error) return this.onBroken(client, error);
      clearTimeout(checking.timer);
      this.rest(client);
    };
    const timer = setTimeout(() => setImmediate(settle, silence(limitMs)), limitMs);
    const checking = { name: 'checking', client, timer } as const;
    this.state = checking;
    this.run(client, 'SELECT', timeoutMs).then(() => settle(), settle);
  }

  close(): void {
    if (this.state.name === 'idle') void this.state.client.end();
    this.abort(closed());
    this.state = { name: 'closed' };
  }

  private advance(): void {
    const [next] = this.unsent;
    if (!next) return;
    this.checkIfIdle(next.timeoutMs);
    const { state } = this;
    if (state.name === 'down') outsideCallers(() => void this.open());
    else if (state.name === 'idle') this.send(state.client, this.unsent.shift()!);
  }

  private rest(client: pg.Client): void {
    this.state = { name: 'idle', client, since: performance.now() };
    this.advance();
  }

  /** This may take longer than a query waits. The connection then serves a later one. */
  private async open(): Promise<void> {
    let client: pg.Client;
    try {
      client = new pg.Client(this.settings.client());
    } catch (error) {
      // It reads the certificate files that the URL names.
      return this.abort(error);
    }
    const { connectTimeoutMs } = this.settings;
    const fail = (error: unknown): void => this.onBroken(client, error);
    const timer = setTimeout(() => fail(silence(connectTimeoutMs)), connectTimeoutMs);
    const opening: State = { name: 'opening', client, timer };
    this.state = opening;
    this.fastestAnswerMs = Infinity;
    client.on('notification', (message) => this.events.onNotification?.(message));
    // If its wait for a standby is cancelled, a commit reports success, with only this warning.
    client.on('notice', ({ routine, message }) => {
      if (routine === 'SyncRepWaitForLSN') fail(new Error(message));
    });
    try {
      await client.on('error', fail).connect();
      await this.endAbandoned(client);
      this.lastPid = Reflect.get(client, 'processID') as number;
      await this.events.prepare?.((sql) => this.run(client, sql, connectTimeoutMs));
    } catch (error) {
      return fail(error);
    }
    if (this.state !== opening) return;
    clearTimeout(timer);
    this.events.onOpen?.();
    this.rest(client);
  }

  /**
   * Closing a socket does not end a commit's wait for a standby, nor does `statement_timeout`. And
   * the server never hears of a connection that a load balancer forgot. So a new connection ends
   * what earlier ones left, and does no work while any of them is still at work. Otherwise each
   * timeout would cost the database one more process. What other apps gave up is ended too, since
   * they may have exited. Behind a pooler an idle process is anybody's, and `lastPid` spares it.
   */
  private async endAbandoned(client: pg.Client): Promise<void> {
    const ours = `starts_with(query, '/* nest_lock ${this.id} ')`;
    const limitMs = `substring(query FROM '^/[*] nest_lock [^ ]+ ([0-9]+) ')::float8`;
    const isGivenUp = `(${ours} OR query_start < now() - ${limitMs} * interval '1 millisecond')`;
    const others = 'FROM pg_catalog.pg_stat_activity WHERE pid <> pg_backend_pid()';
    const end = `SELECT bool_or(wait_event = 'SyncRep')::text, count(pg_terminate_backend(pid))
      ${others} AND (wait_event = 'SyncRep' AND ${isGivenUp} OR pid = ${this.lastPid} AND ${ours})`;
    const busy = `SELECT 'yes' ${others} AND state = 'active' AND ${ours}`;
    // A host may deny either of these, and locks work without them.
    const ask = (sql: string): Promise<unknown> =>
      this.run(client, sql, this.settings.connectTimeoutMs).catch(() => undefined);
    for (;;) {
      if ((await ask(end)) === 'true') this.events.onStandbyWait?.();
      if (this.lastPid === 0 || !(await ask(busy))) return;
      await sleep(50);
    }
  }

  private send(client: pg.Client, query: Query): void {
    const busy: State = { name: 'busy', client, query };
    this.state = busy;
    const settle = (value: string | undefined, error?: unknown): void => {
      if (this.state !== busy) return;
      if (error && !wasRolledBack(error)) return this.onBroken(client, error);
      clearTimeout(query.timer);
      if (error) query.reject(this.error(error, true));
      else query.resolve(value!);
      this.rest(client);
    };
    this.run(client, query.sql, query.timeoutMs).then(settle, (error) => settle(undefined, error));
  }

  /** The comment tells `endAbandoned` whose statement this is, and when it is given up. */
  private async run(
    client: pg.Client,
    sql: string,
    timeoutMs: number,
  ): Promise<string | undefined> {
    const sentAt = performance.now();
    const text = `/* nest_lock ${this.id} ${timeoutMs} */ ${sql}`;
    const results = await client.query<string[]>({ text, rowMode: 'array' });
    this.fastestAnswerMs = Math.min(this.fastestAnswerMs, performance.now() - sentAt);
    return [results].flat().at(-1)!.rows[0]?.[0];
  }

  private onTimeout(query: Query): void {
    const { state } = this;
    const { timeoutMs } = query;
    if (state.name === 'busy' && state.query === query) {
      return this.onBroken(state.client, silence(timeoutMs));
    }
    if (!this.unsent.includes(query)) return;
    this.unsent = this.unsent.filter((other) => other !== query);
    query.reject(this.error(silence(timeoutMs), false));
  }

  private onBroken(client: pg.Client, error: unknown): void {
    const { state } = this;
    if (!('client' in state) || state.client !== client) return;
    if (state.name === 'checking') {
      this.hangUp();
      this.state = { name: 'down' };
      this.events.onLoss?.(undefined);
      return this.advance();
    }
    this.abort(error);
    const resume = (): void => {
      this.state = { name: 'down' };
      this.advance();
    };
    this.state = { name: 'pausing', timer: setTimeout(resume, RECONNECT_PAUSE_MS) };
    if (state.name !== 'opening') this.events.onLoss?.(this.error(error, false));
  }

  private hangUp(): void {
    const { state } = this;
    if ('timer' in state) clearTimeout(state.timer);
    // `end()` alone would wait for a server that may never answer.
    if ('client' in state) state.client.connection.stream.destroy();
  }

  /** Ends the connection and all queries. The caller sets the next state. */
  private abort(error: unknown): void {
    const { state } = this;
    this.hangUp();
    const sent = state.name === 'busy' ? [state.query] : [];
    for (const query of [...sent, ...this.unsent.splice(0)]) {
      clearTimeout(query.timer);
      query.reject(this.error(error, sent.includes(query)));
    }
  }

  private error(error: unknown, wasSent: boolean): StoreError {
    return toStoreError(this.settings.address, error, wasSent);
  }
}

/** An SQL literal for ASCII text. The `E` makes it mean the same under every server setting. */
export function literal(text: string): string {
  return `E'${text.replace(/['\\]/g, '$&$&')}'`;
}

/**
 * Statements that run as one transaction, in one message, which is what a pooler in transaction mode
 * needs. Under a stricter isolation level, which may be the database's default, rivals would fail.
 * The server gives up before the app does, so that blocked statements don't pile up there.
 */
export function transaction(sql: string, timeoutMs: number): string {
  const limit = `SET LOCAL statement_timeout = ${Math.ceil(timeoutMs * 0.9)}`;
  return `SET TRANSACTION ISOLATION LEVEL READ COMMITTED; ${limit}; ${sql}`;
}

function silence(ms: number): Error {
  return new Error(`No answer within ${ms} ms`);
}

function closed(): Error {
  return new StoreError('The connection is closed', { permanent: true });
}
