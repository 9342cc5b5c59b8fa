import { createHash } from 'node:crypto';
import type { Cluster, Redis } from 'ioredis';
import { StoreError } from '../../core/store.js';
import { sendScript } from './connection/clients.js';
import type { Link } from './connection/link.js';
import type { KeyNames } from './format.js';
import { encodeOperations, type Operation } from './operations.js';
import { SCRIPT } from './script.generated.js';

const SCRIPT_SHA = createHash('sha1').update(SCRIPT).digest('hex');

/** ioredis follows MOVED with the same arguments, which name the old node's hold-off marker. */
const FOREIGN_MARKER = /^NOHOLDOFF .*non local key/;

/** An operation on a lock, and who waits for its result. Neither callback may throw. */
export interface ScriptRequest {
  readonly lock: string;
  readonly operation: Operation;
  resolve(result: unknown): void;
  reject(error: StoreError): void;
}

/** Requests that can share one call of the script. */
export interface Batch {
  readonly slot: number;
  readonly server: string;
  readonly requests: ScriptRequest[];
  /** It is being sent again, after its slot had moved. */
  readonly isRedirected?: boolean;
}

type ScriptCommand = 'evalsha' | 'eval';
type Done = (failure?: StoreError) => void;

export interface ScriptOptions {
  appId: string;
  names: KeyNames;
  precautions?: {
    argument(slot: number, client: Redis | Cluster, lackedScript: boolean, keys: string[]): string;
  };
  /** `audience` is who the message was for. */
  onPublishFailure?(audience: 'apps' | 'redisson', error: StoreError): void;
}

/** Calls scripts/main.lua, and answers each request of the batch. */
export class Script {
  private readonly wakeChannel: string;

  constructor(
    private readonly link: Link<Redis | Cluster>,
    private readonly options: ScriptOptions,
  ) {
    this.wakeChannel = options.names.wakePrefix + options.appId;
  }

  /** Calls `done` when every request is answered, with the error if the whole call failed. */
  run(batch: Batch, done: Done, command: ScriptCommand = 'evalsha'): void {
    this.link.submit({
      node: batch.server,
      send: (client) =>
        sendScript(client, command, this.parametersFor(batch, command, client), batch.slot),
      resolve: (reply) => this.answer(batch, done, Array.isArray(reply) ? reply : [reply]),
      reject: (error) => this.onFailure(batch, done, command, error),
    });
  }

  private onFailure(batch: Batch, done: Done, command: ScriptCommand, error: StoreError): void {
    // A batch that timed out never gets here, so it can't run after the release that undid it.
    if (error.message.includes('NOSCRIPT')) return this.run(batch, done, 'eval');
    // Redis ran none of it. That may be for the sake of one key, which should fail alone.
    if (error.message.includes('NOPERM') && batch.requests.length > 1) {
      let left = batch.requests.length;
      for (const request of batch.requests) {
        this.run({ ...batch, requests: [request] }, () => --left === 0 && done(), command);
      }
      return;
    }
    const failure = this.failure(error, batch.server);
    for (const request of batch.requests) request.reject(failure);
    done(failure);
  }

  private parametersFor(
    { slot, requests }: Batch,
    command: ScriptCommand,
    client: Redis | Cluster,
  ): string[] {
    const { names, precautions } = this.options;
    const lackedScript = command === 'eval';
    const parameters = [lackedScript ? SCRIPT : SCRIPT_SHA, ''];
    for (const { lock } of requests) parameters.push(lock, names.queue(lock));
    const argument = precautions?.argument(slot, client, lackedScript, parameters) ?? '';
    const lettersAt = parameters.push(names.counter(slot));
    parameters[1] = `${lettersAt - 2}`;
    parameters.push('', argument, names.topology, this.wakeChannel);
    parameters[lettersAt] = encodeOperations(requests, parameters);
    return parameters;
  }

  private answer(batch: Batch, done: Done, results: unknown[]): void {
    const { server, requests } = batch;
    let misdirected: ScriptRequest[] | undefined;
    if (results.length > requests.length) {
      const [audience, text] = results.at(-1) as ['apps' | 'redisson', string];
      this.options.onPublishFailure?.(audience, this.link.error(text));
    }
    for (let i = 0; i < requests.length; i++) {
      const result = results[i];
      if (typeof result !== 'string') requests[i]!.resolve(result);
      else if (FOREIGN_MARKER.test(result) && !batch.isRedirected)
        (misdirected ??= []).push(requests[i]!);
      else requests[i]!.reject(this.failure(this.link.error(result), server));
    }
    if (misdirected) this.run({ ...batch, requests: misdirected, isRedirected: true }, done);
    else done();
  }

  private failure(error: StoreError, server: string): StoreError {
    const { message, permanent, noEffect } = error;
    // The server has become a replica; its address may lead to the new primary by now.
    if (message.includes('READONLY')) queueMicrotask(() => this.link.renew(error));
    return new StoreError(message, { permanent, noEffect, server });
  }
}
