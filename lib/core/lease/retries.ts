import type { StoreError } from '../store.js';
import { asStoreError, callStore } from '../support/failures.js';
import { CallbackTask, type Scheduler } from '../support/scheduler.js';

const RETRY_MS = 200;
/** While a server keeps failing, it gets only this many of its backlog each time. */
const PROBES = 64;
/** More than this wait for the next turn of the event loop. */
const REQUESTS_AT_ONCE = 1024;

/** A request that gives or puts a grant back. Repeating it is harmless. */
export interface Retry {
  send(): Promise<unknown>;
  /** By then the grant has expired anyway. */
  readonly until: number;
}

/**
 * Repeats failed releases. Each is repeated once, whatever else is failing. If it fails again it
 * joins its server's backlog, all of which is sent as soon as that server accepts one.
 */
export class Retries {
  private due: Retry[] = [];
  private readonly backlogs = new Map<string | undefined, Retry[]>();
  private readonly task = new CallbackTask(() => this.probe());
  private isClosed = false;

  constructor(private readonly timers: Scheduler) {}

  /** Takes over a request whose first attempt failed with `error`. */
  add(retry: Retry, error: StoreError): void {
    if (error.permanent || this.isClosed) return;
    this.due.push(retry);
    this.runWithin(RETRY_MS);
  }

  runAll(): void {
    for (const server of this.backlogs.keys()) this.reopen(server);
    this.sendDue(REQUESTS_AT_ONCE);
  }

  /** Makes one last attempt. */
  close(): void {
    this.isClosed = true;
    this.runAll();
    this.sendDue(Infinity);
    this.timers.cancel(this.task);
  }

  private probe(): void {
    // With more due than one turn takes, this runs every millisecond. Backlogs wait for the last.
    if (this.due.length <= REQUESTS_AT_ONCE) {
      const now = performance.now();
      for (const [server, backlog] of this.backlogs) {
        const live = backlog.filter(({ until }) => until > now);
        for (const retry of live.splice(0, PROBES)) this.send(retry, server);
        if (live.length > 0) this.backlogs.set(server, live);
        else this.backlogs.delete(server);
      }
    }
    this.sendDue(REQUESTS_AT_ONCE);
    if (this.backlogs.size > 0) this.runWithin(RETRY_MS);
  }

  private sendDue(limit: number): void {
    for (const retry of this.due.splice(0, limit)) this.send(retry);
    if (this.due.length > 0) this.runWithin(0);
  }

  private send(retry: Retry, server?: string): void {
    callStore(() => retry.send()).then(
      () => this.reopen(server),
      (cause: unknown) => this.addToBacklog(retry, asStoreError(cause)),
    );
  }

  private addToBacklog(retry: Retry, { permanent, server }: StoreError): void {
    if (permanent || this.isClosed) return;
    const backlog = this.backlogs.get(server) ?? [];
    this.backlogs.set(server, backlog);
    backlog.push(retry);
    this.runWithin(RETRY_MS);
  }

  private reopen(server: string | undefined): void {
    const backlog = this.backlogs.get(server);
    if (!backlog) return;
    this.backlogs.delete(server);
    this.due = this.due.concat(backlog);
    this.runWithin(0);
  }

  private runWithin(ms: number): void {
    const at = performance.now() + ms;
    if (!this.task.isScheduled || at < this.task.dueAt) this.timers.schedule(this.task, at);
  }
}
