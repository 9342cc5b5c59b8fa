import { createHash } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { types } from 'node:util';
import { LockKeyError } from '../core/errors.js';

const MAX_DEPTH = 200;
/** What was asked for, in an HTTP request and in a queue's job. The rest changes with each attempt. */
const PAYLOADS = ['params', 'query', 'body', 'data'];

/** `undefined` for what is no data: a function, a promise, a connection, or a service that has one. */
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
    if (isMachinery(value) || types.isPromise(value)) return undefined;
    if (types.isAnyArrayBuffer(value)) return digestObject(new Uint8Array(value), depth);
    if (ArrayBuffer.isView(value))
      return createHash('sha256')
        .update(value as Buffer)
        .digest('hex');
    const members = (items: Iterable<unknown>): string[] =>
      Array.from(items, (item) => digest(item, depth) ?? payloadOf(item, depth));
    if (Array.isArray(value)) return hash(members(value));
    if (types.isMap(value) || types.isSet(value)) return hash(members(value).sort());

    const names = Object.keys(value)
      .filter((name) => value[name] !== undefined)
      .sort();
    if (!isPlain(value)) {
      if (leadsToMachinery(value)) return undefined;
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

/** A Knex instance is a function that is also an emitter. */
function isMachinery(value: unknown): boolean {
  if (types.isProxy(value) || value instanceof EventEmitter || value instanceof EventTarget)
    return true;
  return typeof value === 'function' && 'emit' in value;
}

/** Whether the fields of a class's instance, and of the instances in those, lead to a connection. */
function leadsToMachinery(instance: object): boolean {
  const found = new Set([instance]);
  // A set's iterator also visits what is added on the way.
  for (const one of found) {
    for (const field of Object.values(one)) {
      if (isMachinery(field)) return true;
      const isObject = typeof field === 'object' && field !== null && !ArrayBuffer.isView(field);
      if (isObject && !Array.isArray(field) && !isPlain(field)) found.add(field);
    }
  }
  return false;
}

export function isPlain(value: object): boolean {
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

function hash(parts: readonly Digest[]): string {
  return createHash('sha256').update(JSON.stringify(parts)).digest('hex');
}
