import { LockTimeoutError, LockUnavailableError } from '../errors.js';
import type { LockHolder } from '../lock.js';
import { quote } from '../options/keys.js';

export function timedOut(key: string, waitMs: number, holder?: LockHolder): LockTimeoutError {
  const reason = holder ? `held by ${describe(holder)}` : 'an earlier waiter is next';
  const message = `Lock ${quote(key)} was busy after ${waitMs} ms: ${reason}.`;
  // A stack would show only the engine's timer, and cost more than all the rest of a timeout.
  const { stackTraceLimit } = Error;
  Reflect.set(Error, 'stackTraceLimit', 0);
  const error = new LockTimeoutError(message, { key });
  Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  return error;
}

export function unavailable(key: string, reason: unknown): LockUnavailableError {
  const cause = reason instanceof Error ? reason : undefined;
  const message = `Lock ${quote(key)} is unavailable: ${cause?.message ?? String(reason)}`;
  return new LockUnavailableError(message, { key, cause });
}

function describe({ owner, label, since }: LockHolder): string {
  const name = quote(label ?? owner);
  return since === undefined ? name : `${name} for ${Math.max(Date.now() - since, 0)} ms`;
}
