import { inspect } from 'node:util';
import { LockKeyError } from '../errors.js';

/** Keys that start with this hold the library's own bookkeeping. */
export const RESERVED = '__nest:';

const MAX_KEY_BYTES = 1024;
const MAX_KEYS = 1000;
const INTEGER = /^(?:(-)|\+)?0*([1-9]\d*|0)$/;
const UUID = /^[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}$/i;
// A sharded store places a key by its hash tag: the text from the first `{` to the next `}`.
const UNTAGGED_OR_TAGGED = /^[^{}]*(?:$|\{[^}]+\})/;

export function checkKey(key: unknown): asserts key is string {
  if (typeof key !== 'string' || key.trim() === '' || !key.isWellFormed()) {
    throw new LockKeyError(`A lock key must be text that is not blank, not ${quote(key)}.`);
  }
  if (Buffer.byteLength(key) > MAX_KEY_BYTES) {
    throw new LockKeyError(`Lock key ${quote(key)} is longer than ${MAX_KEY_BYTES} bytes.`);
  }
  if (!hasValidBraces(key)) {
    throw new LockKeyError(`The braces in lock key ${quote(key)} are not a {hash tag}.`, { key });
  }
  if (key.startsWith(RESERVED)) {
    throw new LockKeyError(`Lock keys that start with ${RESERVED} are reserved.`, { key });
  }
}

export function hasValidBraces(text: string): boolean {
  return UNTAGGED_OR_TAGGED.test(text);
}

/** The distinct keys, in the one order that every process takes them in, so none can deadlock. */
export function orderKeys(keys: readonly string[]): string[] {
  if (!Array.isArray(keys) || keys.length === 0) {
    throw new LockKeyError(`Expected an array of at least one lock key, not ${quote(keys)}.`);
  }
  const distinct = [...new Set<string>(keys)];
  if (distinct.length > MAX_KEYS) {
    throw new LockKeyError(`One call can lock ${MAX_KEYS} keys, not ${distinct.length}.`);
  }
  for (const key of distinct) checkKey(key);
  return distinct.sort();
}

/**
 * An id or a template value as part of a key. Spellings that a database takes for the same row
 * give the same text, and no value can pass for a separator or a hash tag.
 */
export function keyPart(value: unknown): string {
  if (Number.isSafeInteger(value) || typeof value === 'bigint') return String(value);
  const text = textOf(value)?.trim();
  if (!text) {
    throw new LockKeyError(
      `${quote(value)} is no id: expected text, a safe integer or an object with its own toString.`,
    );
  }
  const integer = INTEGER.exec(text);
  if (integer) return integer[2] === '0' ? '0' : `${integer[1] ?? ''}${integer[2]}`;
  return UUID.test(text) ? text.toLowerCase() : escapeId(text);
}

export function escapeId(text: string): string {
  return text.replace(/[%:{}]/g, encodeURIComponent);
}

/** Builds a key by the rules of `@WithLock` templates: ``lockKey`order:${id}` ``. */
export function lockKey(literals: TemplateStringsArray, ...values: unknown[]): string {
  return String.raw({ raw: literals }, ...values.map(keyPart));
}

/** For messages: short, and with control characters escaped. */
export function quote(value: unknown): string {
  return inspect(value, { depth: -1, maxStringLength: 200, breakLength: Infinity });
}

function textOf(value: unknown): string | undefined {
  if (typeof value === 'string') return value;
  // Built-ins such as arrays, dates, buffers and promises have a toString but are no ids.
  if (Object.prototype.toString.call(value) !== '[object Object]') return undefined;
  const id = value as { toString?: unknown };
  const text: unknown = typeof id.toString === 'function' ? id.toString() : undefined;
  return typeof text === 'string' && text !== '[object Object]' ? text : undefined;
}
