import { createHash } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { types } from 'node:util';
import { LockKeyError } from '../core/errors.js';

const MAX_DEPTH = 200;
/** What was asked for, in an HTTP request and in a queue's job. The rest changes with each attempt. */
const PAYLOADS = ['params', 'query', 'body', 'data'];

/** `undefined` for what is no data: a function, a connection, a service, or an object that has one. */
type Digest = string | undefined;

/** A hash that is the same for equal data, whatever the order of its properties. */
export function fingerprintOf(values: readonly unknown[]): string {
  const known = new Map<object, Digest>();

  function digest(value: any, depth: number): Digest {
    if (typeof value === 'function') return undefined;
    if (Object(value) !== value) return hash([typeof value, String(value)]);
    if (depth > MAX_DEPTH) {
      throw new LockKeyError(`With an idempotency key, arguments can nest ${MAX_DEPTH} deep.`);
    }
    if (!known.has(value)) known.set(value, 'cycle').set(value, digestObject(value, depth + 1));
    return known.get(value);
  }

  function digestObject(value: any, depth: number): Digest {
    if (isMachinery(value)) return undefined;
    if (ArrayBuffer.isView(value))
      return createHash('sha256')
        .update(value as Buffer)
        .digest('hex');
    const members = (items: Iterable<unknown>): string[] =>
      Array.from(items, (item) => digest(item, depth) ?? payloadOf(item, depth));
    if (Array.isArray(value)) return hash(members(value));
    if (types.isMap(value) || types.isSet(value)) return hash(members(value).sort());

    // A decimal number of some libraries has its constructor as a property.
    const names = Object.keys(value)
      .filter((name) => value[name] !== undefined)
      .sort();
    if (!isPlain(value)) {
      const fields = names.filter((name) => name !== 'constructor').map((name) => value[name]);
      if (fields.some(isMachinery)) return undefined;
      if (fields.some((field) => digest(field, depth) === undefined)) return undefined;
      // Dates, ids and amounts keep their value in private.
      if (typeof value.toJSON === 'function') return digest(value.toJSON(), depth);
      if (names.length === 0) return digest(value.toString?.(), depth);
    }
    return hash([...names, ...members(names.map((name) => value[name]))]);
  }

  function payloadOf(value: any, depth: number): string {
    if (typeof value === 'function' || types.isProxy(value)) return '';
    return hash(PAYLOADS.map((name) => digest(value[name], depth)));
  }

  // An optional argument that is left out is the same as one that is undefined.
  return digest(values.slice(0, values.findLastIndex((value) => value !== undefined) + 1), 0)!;
}

function isMachinery(value: unknown): boolean {
  return (
    typeof value === 'function' ||
    types.isProxy(value) ||
    types.isPromise(value) ||
    value instanceof EventEmitter ||
    value instanceof EventTarget
  );
}

function isPlain(value: object): boolean {
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

function hash(parts: readonly Digest[]): string {
  return createHash('sha256').update(JSON.stringify(parts)).digest('hex');
}
