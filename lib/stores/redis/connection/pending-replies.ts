import type { Cluster, Redis } from 'ioredis';
import type { StoreError } from '../../../core/store.js';
import { type Linked, LinkedList } from '../../../core/support/linked-list.js';

/** One of its two callbacks is called, once. Neither may throw. */
export interface Request<Client = Redis | Cluster, T = unknown> {
  /** Tells the servers of a Cluster apart. */
  readonly node: string;
  send(client: Client): Promise<T>;
  resolve(result: T): void;
  reject(error: StoreError): void;
}

export interface Reply extends Linked<Reply> {
  readonly request: Request;
  readonly sequence: number;
  readonly since: number;
  state: 'unsent' | 'sent' | 'settled';
}

/**
 * Times the replies that a connection owes. Redis answers in order, so the clock for one starts
 * when the one before it arrives: a server that is working through a burst is not silent.
 */
export class PendingReplies {
  private readonly replies = new LinkedList<Reply>();
  private readonly latest = new Map<string, { sequence: number; at: number }>();
  private sequence = 0;
  private timer: NodeJS.Timeout | undefined;
  private onDrained: (() => void) | undefined;

  constructor(
    private readonly timeoutMs: number,
    private readonly timeoutError: () => StoreError,
  ) {}

  expect(request: Request): Reply {
    const reply: Reply = {
      request,
      sequence: ++this.sequence,
      since: performance.now(),
      state: 'unsent',
      previous: undefined,
      next: undefined,
    };
    this.replies.push(reply);
    if (!this.timer) this.checkIn(this.timeoutMs);
    return reply;
  }

  /** `false` if the request must not be sent: it has been already, or has been given up on. */
  markSent(reply: Reply): boolean {
    if (reply.state !== 'unsent') return false;
    reply.state = 'sent';
    return true;
  }

  /** `false` if the reply has been given up on. */
  received(reply: Reply, at: number): boolean {
    if (reply.state === 'settled') return false;
    this.remove(reply);
    this.latest.set(reply.request.node, { sequence: reply.sequence, at });
    return true;
  }

  failSent(error: StoreError): void {
    for (const reply of this.replies.toArray()) if (reply.state === 'sent') this.fail(reply, error);
  }

  failAll(error: StoreError): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    for (const reply of this.replies.toArray()) this.fail(reply, error);
  }

  /** Resolves when nothing is owed, not even for requests that the last replies led to. */
  drained(limitMs: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, limitMs);
      let checks = 0;
      const check = (): void => {
        // Only the last check counts: an earlier one could run before a reply's next request is sent.
        if (--checks > 0 || this.replies.size > 0) return;
        clearTimeout(timer);
        resolve();
      };
      this.onDrained = () => {
        checks++;
        setImmediate(() => setImmediate(check));
      };
      this.onDrained();
    });
  }

  private checkIn(ms: number): void {
    // After a blocked event loop, timers run before the replies that are waiting to be read.
    const timer = setTimeout(() => setImmediate(() => this.timer === timer && this.check()), ms);
    this.timer = timer.unref();
  }

  private check(): void {
    const now = performance.now();
    let error: StoreError | undefined;
    let next = Infinity;
    for (const reply of this.replies.toArray()) {
      const latest = this.latest.get(reply.request.node);
      const start = latest && latest.sequence < reply.sequence ? latest.at : 0;
      const due = Math.max(reply.since, start) + this.timeoutMs;
      if (due <= now) this.fail(reply, (error ??= this.timeoutError()));
      else next = Math.min(next, due);
      if (reply.since + this.timeoutMs >= next) break;
    }
    this.timer = undefined;
    if (next < Infinity) this.checkIn(Math.ceil(next - now));
  }

  private fail(reply: Reply, error: StoreError): void {
    this.remove(reply);
    rejectSoon(reply.request, error);
  }

  private remove(reply: Reply): void {
    reply.state = 'settled';
    this.replies.delete(reply);
    if (this.replies.size === 0) this.onDrained?.();
  }
}

/** Never at once, since a failure can lead to the next request, and that to its failure. */
export function rejectSoon(request: Request, error: StoreError): void {
  queueMicrotask(() => request.reject(error));
}
