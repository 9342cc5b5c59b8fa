import type { EventEmitter } from 'node:events';

export type Method = (this: any, ...args: any[]) => any;

/** What a patch replaced: an own property, or nothing if the method was inherited. */
const replaced = new WeakMap<Method, PropertyDescriptor | undefined>();
const removed = new WeakSet<Method>();

/** Objects that can be listed, but are not kept alive for that. */
export class WeakList<T extends object> {
  private readonly refs = new Set<WeakRef<T>>();
  private readonly registry = new FinalizationRegistry<WeakRef<T>>((ref) => this.refs.delete(ref));

  add(item: T): void {
    const ref = new WeakRef(item);
    this.refs.add(ref);
    this.registry.register(item, ref);
  }

  toArray(): T[] {
    return [...this.refs].flatMap((ref) => ref.deref() ?? []);
  }
}

/** What has been changed on other libraries' objects, and can be put back. */
export class Patches {
  private readonly targets = new WeakList<object>();
  private readonly undoers = new WeakMap<object, (() => void)[]>();
  private isActive = true;

  /** Throws if there is no such method, so that a library which has moved it can't pass for fenced. */
  add(target: any, name: string, wrap: (original: Method) => Method): void {
    if (typeof target?.[name] !== 'function') throw new TypeError(`it has no method ${name}`);
    if (!this.isActive) return;
    const own = Object.getOwnPropertyDescriptor(target, name);
    // An inherited method is looked up each time, since a tracer may patch the prototype later.
    const original: Method =
      own?.value ??
      function (...args) {
        return Object.getPrototypeOf(target)[name].apply(this, args);
      };
    let current = wrap(original);
    const patch: Method = function (...args) {
      return current.apply(this, args);
    };
    replaced.set(patch, own);
    Object.defineProperty(target, name, { value: patch, writable: true, configurable: true });
    this.onRemoval(target, () => {
      // A patch that somebody else has wrapped stays in place, and passes every call through.
      current = original;
      removed.add(patch);
      while (Object.hasOwn(target, name) && removed.has(target[name])) {
        const below = replaced.get(target[name]);
        if (below) Object.defineProperty(target, name, below);
        else delete target[name];
      }
    });
  }

  listen(emitter: EventEmitter, event: string, listener: Method): void {
    emitter.prependListener(event, listener);
    this.onRemoval(emitter, () => emitter.off(event, listener));
  }

  onRemoval(target: object, undo: () => void): void {
    if (!this.undoers.has(target)) this.targets.add(target);
    this.undoers.set(target, [...(this.undoers.get(target) ?? []), undo]);
  }

  removeAll(): void {
    this.isActive = false;
    for (const target of this.targets.toArray()) {
      for (const undo of this.undoers.get(target)!.splice(0)) undo();
    }
  }
}
