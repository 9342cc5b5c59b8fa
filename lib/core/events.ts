import { channel } from 'node:diagnostics_channel';

/** One call's dealings with one key, as published on `node:diagnostics_channel`. */
export interface LockEvent {
  /** The same in every event of one call on one key, and unique in the process. */
  id: number;
  /** The connection's `name`. The default connection has none. */
  connection?: string;
  key: string;
  /** The key without its values, if the caller gave one. */
  template: string | undefined;
  label: string;
  mode: 'read' | 'write';
  /** The call joined an enclosing call's lock. */
  reentered: boolean;
  /** On every channel but `wait`. */
  waitedMs?: number;
  /** On `acquire`, `loss` and `release`. */
  token?: number;
  /** On `loss` and `release`. */
  heldMs?: number;
  /** On `timeout`, `failure` and `loss`. */
  error?: unknown;
}

/**
 * Every `wait` ends in one of `acquire`, `timeout` and `failure` (an outage or an abort). Every
 * `acquire` is followed by one `release`, with at most one `loss` between them.
 */
export const LOCK_CHANNELS = {
  wait: 'nestjs-distributed-lock:wait',
  acquire: 'nestjs-distributed-lock:acquire',
  timeout: 'nestjs-distributed-lock:timeout',
  failure: 'nestjs-distributed-lock:failure',
  loss: 'nestjs-distributed-lock:loss',
  release: 'nestjs-distributed-lock:release',
} as const;

export const channels = {
  wait: channel(LOCK_CHANNELS.wait),
  acquire: channel(LOCK_CHANNELS.acquire),
  timeout: channel(LOCK_CHANNELS.timeout),
  failure: channel(LOCK_CHANNELS.failure),
  loss: channel(LOCK_CHANNELS.loss),
  release: channel(LOCK_CHANNELS.release),
};
