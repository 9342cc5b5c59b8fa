import type pg from 'pg';
import type { Wake } from './batcher.js';
import { Link, literal } from './link.js';
import type { PostgresSettings } from './settings.js';

/** After a failure, waiters poll for this long before the app tries to listen again. */
const RETRY_MS = 1000;

export interface WakeUpsOptions {
  settings: PostgresSettings;
  appId: string;
  timeoutMs: number;
  /** Another connection of this app, from which it tests whether it hears. */
  requests: Link;
  onWake(key: string): void;
}

type State =
  | { name: 'off'; retryAt: number }
  /** Behind a pooler in transaction mode, LISTEN succeeds and nothing arrives: this state stays. */
  | { name: 'unproven' }
  | { name: 'hearing' };

/**
 * Wake-ups between apps, on a connection of their own. NOTIFY takes a server-wide lock until its
 * transaction commits, so it is never part of one that waits for the disk.
 */
export class WakeUps {
  private state: State = { name: 'off', retryAt: 0 };
  private readonly link: Link;
  private readonly unsent: Wake[] = [];
  private sending: Promise<void> | undefined;

  constructor(private readonly options: WakeUpsOptions) {
    this.link = new Link(options.settings, {
      onNotification: (message) => this.hear(message),
      onLoss: () => (this.state = { name: 'off', retryAt: 0 }),
    });
  }

  get isHearing(): boolean {
    return this.state.name === 'hearing';
  }

  /** For an app that has a place in some queue. */
  listen(): void {
    // Only sending shows that a load balancer has forgotten the connection.
    this.link.checkIfIdle(this.options.timeoutMs);
    if (this.state.name !== 'off' || performance.now() < this.state.retryAt) return;
    const { appId, requests, timeoutMs } = this.options;
    this.state = { name: 'unproven' };
    this.link
      .query(`LISTEN "${channelOf(appId).replaceAll('"', '""')}"`, timeoutMs)
      .then(() => requests.query(notify([[appId, '']]), timeoutMs))
      .catch(() => (this.state = { name: 'off', retryAt: performance.now() + RETRY_MS }));
  }

  send(wakes: Wake[]): void {
    for (const [app, key] of wakes) {
      if (app === this.options.appId) this.options.onWake(key);
      else this.unsent.push([app, key]);
    }
    if (this.unsent.length > 0) this.sending ??= this.sendAll();
  }

  async idle(): Promise<void> {
    await this.sending;
  }

  close(): void {
    this.link.close();
  }

  private async sendAll(): Promise<void> {
    while (this.unsent.length > 0) {
      // An app that misses a wake-up finds out at its next poll.
      await this.link.query(notify(this.unsent.splice(0)), this.options.timeoutMs).catch(() => {});
    }
    this.sending = undefined;
  }

  private hear({ channel, payload }: pg.Notification): void {
    // A pooler may pass on what was meant for an earlier user of the session.
    if (channel !== channelOf(this.options.appId)) return;
    if (payload) this.options.onWake(payload);
    else if (this.state.name === 'unproven') this.state = { name: 'hearing' };
  }
}

function channelOf(app: string): string {
  return `nest_lock_${app}`;
}

function notify(wakes: Wake[]): string {
  const rows = wakes.map(([app, key]) => `(${literal(channelOf(app))}, ${literal(key)})`);
  return `SELECT pg_notify(channel, key) FROM (VALUES ${rows.join()}) AS wake (channel, key)`;
}
