import type { LockLogger } from '../../core/lock.js';
import type { StoreError } from '../../core/store.js';
import { outsideCallers } from '../../core/support/async.js';
import { ranTooLong } from './failures.js';
import { Link, transaction } from './link.js';
import { SWEEP_EVERY_MS } from './schema/apply.js';
import type { PostgresSettings } from './settings.js';

const LONG_SWEEP_TIMEOUT_MS = 60_000;

export interface SweeperOptions {
  settings: PostgresSettings;
  requests: Link;
  timeoutMs: number;
  logger: LockLogger;
}

/**
 * Removes the rows of idle keys. A sweep begins among the app's requests, where most end at once,
 * since another app has just swept. A long one goes on over a connection that is closed after it.
 */
export class Sweeper {
  private state: 'resting' | 'planned' | 'closed' = 'resting';
  private timer: NodeJS.Timeout | undefined;
  private ownLink: Link | undefined;

  constructor(private readonly options: SweeperOptions) {}

  /** Called for each grant, so an app that takes no locks sends nothing. */
  plan(): void {
    if (this.state !== 'resting') return;
    this.state = 'planned';
    this.timer = outsideCallers(() => setTimeout(() => void this.run(), SWEEP_EVERY_MS).unref());
  }

  /** A planned sweep is begun, or apps that live for a moment would never sweep. */
  async close(): Promise<void> {
    const wasPlanned = this.state === 'planned';
    this.state = 'closed';
    clearTimeout(this.timer);
    this.ownLink?.close();
    if (wasPlanned) await this.begin().catch(() => undefined);
  }

  private async run(): Promise<void> {
    this.state = 'resting';
    if (this.ownLink) return;
    try {
      const next = await this.begin();
      if (next !== 'done' && !this.isClosed) await this.finish(next);
    } catch (error) {
      const { message } = error as StoreError;
      if (!this.isClosed) this.options.logger.warn(`Idle locks were not swept. ${message}`);
    }
  }

  private get isClosed(): boolean {
    return this.state === 'closed';
  }

  /** Requests wait behind this, so the server gives it only a part of their time. */
  private begin(): Promise<string> {
    const { requests, timeoutMs } = this.options;
    return requests
      .query(this.statement(timeoutMs / 10), timeoutMs)
      .catch((error: StoreError) => (ranTooLong(error) ? 'more' : Promise.reject(error)));
  }

  private async finish(next: string): Promise<void> {
    const s = `"${this.options.settings.schema}"`;
    const link = (this.ownLink = new Link(this.options.settings));
    const query = (sql: string): Promise<string> => link.query(sql, LONG_SWEEP_TIMEOUT_MS);
    try {
      while (next === 'more') next = await query(this.statement(LONG_SWEEP_TIMEOUT_MS));
      if (next !== 'vacuum') return;
      // For a user who does not own the tables this does nothing, and autovacuum has to keep up.
      await query(`VACUUM (SKIP_LOCKED) ${s}.nest_locks, ${s}.nest_lock_shares`);
    } finally {
      link.close();
      this.ownLink = undefined;
    }
  }

  private statement(limitMs: number): string {
    return transaction(`SELECT "${this.options.settings.schema}".nest_lock_sweep()`, limitMs);
  }
}
