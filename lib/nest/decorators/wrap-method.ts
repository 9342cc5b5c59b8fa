import { AsyncLocalStorage } from 'node:async_hooks';
import { types } from 'node:util';
import { LockHandle } from '../../core/call/lock-handle.js';
import { LockConfigError } from '../../core/errors.js';
import type { Lock } from '../../core/lock.js';
import { readConnectionName } from '../../setup/settings.js';
import { Signature } from '../keys/signature.js';
import type { ConnectionName } from '../lock-connections.js';

export type Method = (this: unknown, ...args: unknown[]) => unknown;

/** A method decorator that compiles only on methods that return a `Result`. */
export interface DecoratorOf<Result> {
  <M extends (...args: any[]) => Result>(
    prototype: object,
    name: string | symbol,
    descriptor: TypedPropertyDescriptor<M>,
  ): void;
  /** Never chosen. With a second signature, `applyDecorators` takes it for a `MethodDecorator`. */
  (prototype: never, name: never, descriptor: never): void;
}

export interface DecoratedMethod {
  readonly prototype: object;
  readonly name: string | symbol;
  readonly method: Method;
  readonly signature: Signature;
  /** The class named by the return type's annotation, if the compiler recorded one. */
  readonly returnType: { prototype?: unknown } | undefined;
}

/** Our wrappers pass their arguments on unchanged, so stacked decorators see the same names. */
const originals = new WeakMap<Method, Method>();

/** Replaces a method with `wrap`'s result, which keeps the method's name and metadata. */
export function wrapMethod(wrap: (decorated: DecoratedMethod) => Method): DecoratorOf<unknown> {
  return (prototype: object, name: string | symbol, descriptor?: PropertyDescriptor) => {
    if (typeof prototype === 'function' || typeof descriptor?.value !== 'function') {
      throw new LockConfigError(`Only instance methods can be locked; ${String(name)} is not one.`);
    }
    const method: Method = descriptor.value;
    const original = originals.get(method) ?? method;
    const wrapper = wrap({
      prototype,
      name,
      method,
      signature: new Signature(prototype, name, Function.prototype.toString.call(original)),
      returnType: Reflect.getOwnMetadata('design:returntype', prototype, name),
    });
    originals.set(wrapper, original);
    copyNameAndMetadata(wrapper, method);
    descriptor.value = wrapper;
  };
}

/** Checks a decorator's options when the class is defined, and names the method in the error. */
export function readOptions<Options extends { connection?: string }>(
  label: string,
  given: Options | undefined,
  check: (options: any) => unknown,
): { connection: ConnectionName; options: Omit<Options, 'connection'> } {
  try {
    const { connection, ...options } = given ?? ({} as Options);
    check(typeof given === 'object' && given !== null ? options : given);
    return { connection: readConnectionName('connection', connection), options };
  } catch (cause) {
    throw new LockConfigError(`${label}: ${(cause as Error).message}`, { cause });
  }
}

function copyNameAndMetadata(wrapper: Method, method: Method): void {
  Object.defineProperties(wrapper, {
    name: { value: method.name },
    length: { value: method.length },
  });
  for (const key of Reflect.getOwnMetadataKeys(method)) {
    if (Reflect.hasOwnMetadata(key, wrapper)) continue;
    Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), wrapper);
  }
  // A decorator above ours that marks `prototype[name]` still marks the method, not the wrapper.
  Object.setPrototypeOf(wrapper, method);
}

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
