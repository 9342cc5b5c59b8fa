import { StoreError } from '../../core/store.js';
import { type Link, literal, transaction } from './link.js';

/** Larger batches save little more, keep rows locked for longer, and leave the app waiting. */
const MAX_BATCH = 128;

/** What schema/apply.ts takes. */
export interface Request {
  do: keyof typeof RANK;
  key: string;
  [field: string]: unknown;
}

/**
 * Lower goes first. No burst of calls can then cost a holder its lock, and no burst of new calls can
 * keep a lock from the next app. `leave` stays behind the acquire whose place it gives up.
 */
const RANK = { renew: 0, release: 1, transfer: 1, acquire: 2, leave: 2, inspect: 2 } as const;

export type Wake = [app: string, key: string];

interface Reply {
  results: unknown[];
  wakes: Wake[];
}

interface Pending {
  readonly request: Request;
  resolve(result: unknown): void;
  reject(error: StoreError): void;
}

export interface BatcherOptions {
  link: Link;
  schema: string;
  appId: string;
  timeoutMs: number;
  /** A batch has committed. `wakes` are the apps that it lets in. */
  onCommit(wakes: Wake[]): void;
}

/**
 * Sends the requests of one tick as one statement, so that they share one flush to disk. Those that
 * come while a statement is out form the next.
 */
export class Batcher {
  private readonly queues: [Pending[], Pending[], Pending[]] = [[], [], []];
  private sending: Promise<void> | undefined;

  constructor(private readonly options: BatcherOptions) {}

  run<T>(request: Request): Promise<T> {
    return new Promise((resolve, reject) => {
      this.queues[RANK[request.do]].push({ request, resolve, reject });
      this.sending ??= this.sendAll();
    });
  }

  /** Resolves when every request has its answer. */
  async idle(): Promise<void> {
    await this.sending;
  }

  private get isEmpty(): boolean {
    return this.queues.every((queue) => queue.length === 0);
  }

  private async sendAll(): Promise<void> {
    await endOfTick();
    while (!this.isEmpty) {
      const batch = this.take(MAX_BATCH);
      try {
        const { results, wakes } = JSON.parse(await this.send(batch)) as Reply;
        for (const [i, pending] of batch.entries()) pending.resolve(results[i]);
        this.options.onCommit(wakes);
      } catch (error) {
        this.fail(batch, error as StoreError);
      }
      // With a backlog, the server starts on the next batch while the app acts on this one.
      // Otherwise this one's callers get to make their next requests together.
      if (this.isEmpty) await endOfTick();
    }
    this.sending = undefined;
  }

  private take(count: number): Pending[] {
    let batch: Pending[] = [];
    for (const queue of this.queues) batch = batch.concat(queue.splice(0, count - batch.length));
    return batch;
  }

  private send(batch: Pending[]): Promise<string> {
    const { link, schema, appId, timeoutMs } = this.options;
    const requests = literal(JSON.stringify(batch.map(({ request }) => request)));
    const sql = `SELECT "${schema}".nest_lock_apply(${literal(appId)}, ${requests})`;
    return link.query(transaction(sql, timeoutMs), timeoutMs);
  }

  /** Those behind a failed batch fail with it, or each batch would wait out a timeout of its own. */
  private fail(batch: Pending[], error: StoreError): void {
    for (const pending of batch) pending.reject(error);
    const { message, permanent, cause } = error;
    const unsent = new StoreError(message, { permanent, cause, noEffect: true });
    for (const pending of this.take(Infinity)) pending.reject(unsent);
  }
}

function endOfTick(): Promise<void> {
  return new Promise((resolve) => process.nextTick(resolve));
}
