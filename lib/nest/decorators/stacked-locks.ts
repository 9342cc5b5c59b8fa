import { AsyncLocalStorage } from 'node:async_hooks';
import type { Call } from '../../core/scope/call.js';
import { LockHandle } from '../../core/scope/lock-handle.js';
import { permitFor } from '../../core/scope/reentry.js';
import type { LockService } from '../lock.service.js';
import type { MethodLock } from './method-lock.js';
import type { Work } from './with-keys.js';

// One call of a method can lock in several steps: in the interceptor for `fromRequest`, and then in
// each decorator. A step may join what the earlier steps took, though the async stack may not show
// that they wait for it. The code between the steps (pipes, interceptors, other decorators) and the
// method's body get no such permission.

interface Stack {
  /** The steps that are still to come. */
  readonly remaining: readonly MethodLock[];
  /** The first step's call on each connection. */
  readonly calls: ReadonlyMap<LockService, Call | undefined>;
}

const stacks = new AsyncLocalStorage<Stack>();

/** One step: `take` locks, and runs the work that it is given. */
export function takeInStack(
  lock: MethodLock,
  remaining: readonly MethodLock[],
  locks: LockService,
  work: Work,
  take: (work: Work) => Promise<unknown>,
): Promise<unknown> {
  const stack = stacks.getStore();
  const earlier = stack?.remaining.includes(lock) ? stack.calls : undefined;
  if (!earlier && remaining.length === 0) return take(work);
  const first = earlier?.get(locks);
  const step = (): Promise<unknown> =>
    take((held) => {
      const calls = new Map(earlier).set(locks, first ?? LockHandle.callOf(held));
      return stacks.run({ remaining, calls }, () => Promise.resolve(work(held)));
    });
  return first ? permitFor(first, step) : step();
}
