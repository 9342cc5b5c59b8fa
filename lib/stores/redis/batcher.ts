import type { Cluster, Redis } from 'ioredis';
import { StoreError } from '../../core/store.js';
import type { Link } from './connection/link.js';
import { nodeOf } from './connection/topology.js';
import { isAboutWaiting, isSingleAttempt, type Operation } from './operations.js';
import { type Batch, type ScriptRequest, Script, type ScriptOptions } from './script.js';

/** Larger batches save little more, and leave the app, the network and Redis to work in turns. */
const MAX_BATCH = 32;
/** A server with this many requests unanswered is sent nothing more for waiters. */
const MAX_UNANSWERED = 1024;

/** Flow control for one server. */
interface SendWindow {
  unanswered: number;
  /** Requests that wait for room. Whatever else is asked goes ahead of them. */
  readonly backlog: Backlog;
}

export interface BatcherOptions extends ScriptOptions {
  commandTimeoutMs: number;
  /** Batches can't be made until this has run on the first connection. */
  shardCheck?: { readonly isDone: boolean };
}

/**
 * Sends the operations of one tick together, in the order they were made. Only those of waiters are
 * ever held back, so that a flood of them can't delay a renewal or a release.
 */
export class Batcher {
  private readonly script: Script;
  private open = new Map<string | number, Batch>();
  private readonly windows = new Map<string, SendWindow>();
  private flushPlanned = false;
  private callsInFlight = 0;

  constructor(
    private readonly link: Link<Redis | Cluster>,
    private readonly options: BatcherOptions,
  ) {
    this.script = new Script(link, options);
  }

  run(lock: string, operation: Operation): Promise<unknown> {
    return new Promise((resolve, reject) => this.add({ lock, operation, resolve, reject }));
  }

  /** For the hot paths, where every promise counts. */
  add(request: ScriptRequest): void {
    if (this.options.shardCheck?.isDone === false) {
      const [resolve, reject] = [() => this.add(request), (e: StoreError) => request.reject(e)];
      return this.link.submit({ node: '', send: async () => undefined, resolve, reject });
    }
    const slot = this.options.names.slot(request.lock);
    const server = nodeOf(this.link.client, slot);
    const { unanswered, backlog } = this.windowOf(server);
    const isFull = unanswered >= MAX_UNANSWERED || !backlog.isEmpty;
    if (isFull && isAboutWaiting(request.operation)) backlog.push(request);
    else this.addToBatch(request, slot, server);
  }

  private addToBatch(request: ScriptRequest, slot: number, server: string): void {
    const { topology } = this.options.names;
    // A proxy hashes in its own way, so it may keep two locks of one slot on different shards.
    const group = topology === 'shards' ? request.lock : slot;
    let batch = this.open.get(group);
    if (!batch) {
      this.open.set(group, (batch = { slot, server, requests: [] }));
      this.planFlush();
    }
    this.windowOf(batch.server).unanswered++;
    if (batch.requests.push(request) < MAX_BATCH) return;
    this.open.delete(group);
    this.send(batch);
  }

  /** An idle app sends at once. A busy one first lets this turn's other sockets add to the batch. */
  private planFlush(): void {
    if (this.flushPlanned) return;
    this.flushPlanned = true;
    if (this.callsInFlight === 0) process.nextTick(this.flush);
    else setImmediate(this.flush);
  }

  /** Several calls for one server go out in one write. */
  private readonly flush = (): void => {
    this.flushPlanned = false;
    const { open } = this;
    this.open = new Map();
    const sockets = open.size > 1 ? socketsOf(this.link.client) : [];
    for (const socket of sockets) socket.cork();
    for (const batch of open.values()) this.send(batch);
    for (const socket of sockets) socket.uncork();
  };

  private send(batch: Batch): void {
    const sentAt = performance.now();
    this.callsInFlight++;
    this.script.run(batch, (error) => {
      const window = this.windowOf(batch.server);
      this.callsInFlight--;
      window.unanswered -= batch.requests.length;
      if (window.backlog.isEmpty) return;
      const wasSilent = performance.now() - sentAt >= this.options.commandTimeoutMs;
      if (error && wasSilent) failBacklog(window.backlog, error);
      else this.sendBacklog(batch.server, window);
    });
  }

  private sendBacklog(server: string, window: SendWindow): void {
    while (window.unanswered < MAX_UNANSWERED) {
      const request = window.backlog.shift();
      if (!request) return;
      this.addToBatch(request, this.options.names.slot(request.lock), server);
    }
  }

  private windowOf(server: string): SendWindow {
    let window = this.windows.get(server);
    if (!window) this.windows.set(server, (window = { unanswered: 0, backlog: new Backlog() }));
    return window;
  }
}

/** Sent in turn to a silent server, each part of the backlog would take a timeout of its own. */
function failBacklog(backlog: Backlog, { message, server }: StoreError): void {
  const unsent = new StoreError(message, { noEffect: true, server });
  while (!backlog.isEmpty) backlog.shift()!.reject(unsent);
}

function socketsOf(client: Redis | Cluster | undefined): Redis['stream'][] {
  if (!client) return [];
  const nodes = client.isCluster ? (client as Cluster).nodes('master') : [client as Redis];
  return nodes.filter(({ status }) => status === 'ready').map(({ stream }) => stream);
}

/** A queue whose `shift` does not move the other items. */
class Fifo<T> {
  private front: T[] = [];
  private back: T[] = [];

  get size(): number {
    return this.front.length + this.back.length;
  }

  push(item: T): void {
    this.back.push(item);
  }

  shift(): T | undefined {
    if (this.front.length === 0) [this.front, this.back] = [this.back.reverse(), this.front];
    return this.front.pop();
  }
}

/** Waiters' requests that are not yet sent. Single attempts go first, as their callers can't wait. */
class Backlog {
  private readonly single = new Fifo<ScriptRequest>();
  private readonly others = new Fifo<ScriptRequest>();

  get isEmpty(): boolean {
    return this.single.size + this.others.size === 0;
  }

  push(request: ScriptRequest): void {
    (isSingleAttempt(request.operation) ? this.single : this.others).push(request);
  }

  shift(): ScriptRequest | undefined {
    return this.single.shift() ?? this.others.shift();
  }
}
