import { AsyncLocalStorage } from 'node:async_hooks';
import { types } from 'node:util';
import type { Lock } from '../../core/lock.js';
import { LockHandle } from '../../core/scope/lock-handle.js';
import type { DecoratedMethod, Method } from './wrap-method.js';

// A decorator between the lock and the method's body may hide from the async stack that the holder
// waits for the body. typeorm-transactional's does, as it is compiled without native `await`. But
// the body is the holder's own code, so what it waits for may join. Such decorators call the body
// with `apply`, and that is where the holder's frame is put back on the stack.

export type RunBody = (instance: unknown, args: unknown[], lock: Lock) => unknown;

interface Invocation {
  readonly body: Method;
  readonly instance: unknown;
  readonly args: readonly unknown[];
  readonly lock: Lock;
}

const invocations = new AsyncLocalStorage<Invocation>();

/** Calls the decorated method, through whatever other decorators have put around its body. */
export function bodyRunner({ prototype, name, method }: DecoratedMethod): RunBody {
  // The class has the bare method until all its decorators have been applied.
  const body: unknown = Object.getOwnPropertyDescriptor(prototype, name)?.value;
  if (body === method || !types.isAsyncFunction(body)) {
    return (instance, args) => method.apply(instance, args);
  }
  Reflect.defineProperty(body as Method, 'apply', { value: applyAsHolder, configurable: true });
  return (instance, args, lock) =>
    invocations.run({ body: body as Method, instance, args, lock }, () =>
      method.apply(instance, args),
    );
}

function applyAsHolder(this: Method, instance: unknown, args: ArrayLike<unknown> = []): unknown {
  const run = (): unknown => Reflect.apply(this, instance, args);
  const invocation = invocations.getStore();
  // A decorator that queues calls may run this one in the context of another.
  const isOwn =
    invocation?.body === this &&
    invocation.instance === instance &&
    invocation.args.every((arg, i) => Object.is(arg, args[i]));
  const scope = isOwn ? LockHandle.callOf(invocation.lock)?.scope : undefined;
  return scope ? scope.awaitWork(run) : run();
}
