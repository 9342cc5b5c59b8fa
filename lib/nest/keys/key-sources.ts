import { inspect } from 'node:util';
import { Logger } from '@nestjs/common';
import { LockConfigError, LockKeyError } from '../../core/errors.js';
import { checkKey, quote } from '../../core/options/keys.js';
import { idPart, type IdType, type UserId } from '../../core/options/user-asset-key.js';
import { badSetting } from '../../core/options/values.js';
import type { LockService } from '../lock.service.js';
import { readPath } from './parameter-names.js';
import type { Signature } from './signature.js';

/** A key source that `LockInterceptor` reads from the request. `fromRequest` makes one. */
export class RequestSource<Value> {
  constructor(readonly pick: (request: any) => Value) {}
}

/**
 * Takes the id or key from the request, on a route handler. It runs after guards and before pipes,
 * so it is for authenticated identity; name a parameter for client input.
 */
export function fromRequest<Request = any, Value = any>(
  pick: (request: Request) => Value,
): RequestSource<Value> {
  if (typeof pick !== 'function') throw badSetting(`fromRequest's argument`, 'a function', pick);
  return new RequestSource(pick);
}

const LOG_EVERY_MS = 60_000;
const logger = new Logger('DistributedLock');

type Computed<Value> = Value | null | undefined | readonly (Value | null | undefined)[];

/** Text that refers to parameters, a function of the arguments, or `fromRequest(...)`. */
export type KeySource<Value> =
  string | ((...args: any[]) => Computed<Value>) | RequestSource<Computed<Value>>;

/** What tells `@WithLock` and `@WithUserAssetLock` apart. */
export interface KeyFormat {
  /** What a source that is text means. */
  compile(
    text: string,
    signature: Signature,
  ): (args: readonly unknown[], locks: LockService) => string;
  /** The key for one result of a function. */
  toKey(value: unknown, locks: LockService): string;
  /** For metrics. Without it, the text sources stand for themselves. */
  template?: string;
}

/** One key, or several. Most calls have one, and need no array. */
export type Keys = string | string[];

type Reader<Input> = (input: Input, locks: LockService, instance?: unknown) => Keys;

/** A decorator's sources, parsed once. Each reader is absent if no source is of its kind. */
export interface KeyReaders {
  readonly fromArguments: Reader<unknown[]> | undefined;
  readonly fromRequest: Reader<unknown> | undefined;
  readonly template: string;
}

export function compileSources(
  given: unknown,
  format: KeyFormat,
  signature: Signature,
): KeyReaders {
  const { label } = signature;
  const sources: unknown[] = Array.isArray(given) && given.length > 0 ? given : [given];
  const ofArguments: Reader<unknown[]>[] = [];
  const ofRequest: Reader<unknown>[] = [];

  for (const source of sources) {
    if (typeof source === 'string') {
      ofArguments.push(explained(label, `'${source}'`, format.compile(source, signature)));
    } else if (typeof source === 'function') {
      const read: Reader<unknown[]> = (args, locks, instance) =>
        toKeys(source.apply(instance, args), format, locks);
      ofArguments.push(explained(label, 'its key function', read));
    } else if (source instanceof RequestSource) {
      const read: Reader<unknown> = (request, locks) => toKeys(source.pick(request), format, locks);
      ofRequest.push(explained(label, 'fromRequest', read));
    } else {
      throw new LockConfigError(
        `${label} must lock a string, a function, fromRequest(...) or a non-empty array of them, ` +
          `not ${inspect(source, { depth: 0 })}.`,
      );
    }
  }

  const templates = sources.map((source) => (typeof source === 'string' ? source : label));
  return {
    fromArguments: combined(ofArguments),
    fromRequest: combined(ofRequest),
    template: format.template ?? [...new Set(templates)].join(', '),
  };
}

function toKeys(result: unknown, format: KeyFormat, locks: LockService): Keys {
  if (!Array.isArray(result)) return format.toKey(result, locks);
  if (result.length === 0) throw new LockKeyError('The list is empty.');
  return Array.from(result, (value) => format.toKey(value, locks));
}

/**
 * A `TypeError` is how `dto.user.id` in a function says that the id is missing, so the client gets
 * a 400. It is also how a bug in that function shows, so it is logged. Clients can cause it, hence
 * the pause between two lines.
 */
function explained<Input>(label: string, source: string, read: Reader<Input>): Reader<Input> {
  let quietUntil = 0;
  return (input, locks, instance) => {
    try {
      return read(input, locks, instance);
    } catch (cause) {
      if (!(cause instanceof LockKeyError || cause instanceof TypeError)) throw cause;
      if (cause instanceof TypeError && performance.now() >= quietUntil) {
        quietUntil = performance.now() + LOG_EVERY_MS;
        logger.error(
          `${label} got no lock key: ${source} threw ${quote(cause.message)}.`,
          cause.stack,
        );
      }
      throw new LockKeyError(`${label} got no lock key from ${source}: ${cause.message}`, {
        cause,
      });
    }
  };
}

function combined<Input>(readers: Reader<Input>[]): Reader<Input> | undefined {
  if (readers.length <= 1) return readers[0];
  return (input, locks, instance) => readers.flatMap((read) => read(input, locks, instance));
}

/** Turns `'order:#{dto.orderId}'` into a function of a call's arguments. */
export function compileTemplate(
  template: string,
  signature: Signature,
): (args: readonly unknown[]) => string {
  // Text and references alternate, starting and ending with text.
  const pieces = template.split(/#\{([^{}]*)\}/);
  const texts = pieces.filter((_, index) => index % 2 === 0);
  const refuse = (reason: string, cause?: unknown): LockConfigError =>
    new LockConfigError(`${signature.label} cannot lock '${template}': ${reason}`, { cause });

  // Left alone, a mistyped placeholder would be one constant key for every caller.
  if (texts.some((text) => /[#$]\{/.test(text))) throw refuse('write each value as #{name}.');
  try {
    checkKey(texts.join('0'));
  } catch (error) {
    throw refuse((error as Error).message, error);
  }

  const [head = '', ...tails] = texts;
  const slots = tails.map((tail, index) => {
    const path = signature.resolve(pieces[2 * index + 1]!);
    const idType: IdType | undefined = signature.isNumeric(path) ? 'integer' : undefined;
    return { path, idType, tail };
  });
  return (args) => {
    let key = head;
    for (const { path, idType, tail } of slots) {
      key += idPart(readPath(args, path) as UserId, idType) + tail;
    }
    return key;
  };
}
