import { types } from 'node:util';
import { LockKeyError } from '../errors.js';
import type { IdType } from './call-options.js';
import { idIn, USER_PREFIX } from './folded-keys.js';
import { keyPart, quote } from './keys.js';
import { readChoice, refuseUnknown } from './values.js';

/** An integer, a string, or an id class with its own `toString`, such as Mongo's `ObjectId`. */
export type UserId = string | number | bigint | { toString(): string };

export type { IdType };

export const ID_TYPES: readonly IdType[] = ['integer', 'uuid', 'objectId', 'exact'];

export const USER_ASSET_TEMPLATE = 'asset:#{userId}';

interface IdFormat {
  readonly expected: string;
  /** The usual spelling of the id, or nothing if the text is no such id. */
  normalize(text: string): string | undefined;
}

// A spelling is accepted only if no database reads it as another id. '0x2A' and '4_2' are 42 to
// PostgreSQL 16, but 0 and 4 to MariaDB, which also reads 42 after a no-break space as 0.
const FORMATS: Record<Exclude<IdType, 'exact'>, IdFormat> = {
  integer: {
    expected: 'a whole number in decimal digits',
    normalize: (text) => /^[ \t\n\r]*([+-]?\d+)[ \t\n\r]*$/.exec(text)?.[1],
  },
  uuid: {
    expected: 'text with 32 hex digits',
    normalize(text) {
      const digits = text
        .trim()
        .replace(/^\{(.*)\}$/, '$1')
        .replaceAll('-', '');
      const groups = /^([\da-f]{8})([\da-f]{4})([\da-f]{4})([\da-f]{4})([\da-f]{12})$/i.exec(
        digits,
      );
      return groups?.slice(1).join('-').toLowerCase();
    },
  },
  objectId: {
    expected: 'an ObjectId, its 24 hex digits or its 12 bytes',
    normalize: (text) => /^[\da-f]{24}$/i.exec(text.trim())?.[0].toLowerCase(),
  },
};

/** The user's key, the same for every spelling of an id of this type. */
export function userAssetKey(userId: UserId, options: { idType?: IdType } | undefined): string;
/** The key that `@WithUserAssetLock` and `UserAssetLock` take without an `idType`: `asset:42`. */
export function userAssetKey(userId: UserId): string;
export function userAssetKey(userId: UserId, options?: { idType?: IdType }): string {
  const idType = readIdType(options);
  // The usual spelling has the key that it has without an idType, so an app can turn that on while
  // its other instances still run without it.
  return USER_PREFIX + idPart(userId, idType);
}

/** An id as part of a key. It refuses one that is not of this type. */
export function idPart(id: UserId, idType: IdType | undefined): string {
  return keyPart(normalizeId(id, idType));
}

/** Refuses a user's key, however it was made, whose id is not of this type. */
export function checkUserKey(key: string, idType: IdType | undefined): void {
  if (!idType || !key.startsWith(USER_PREFIX)) return;
  const id = idIn(key);
  // The key of an id that has only digits has lost its leading zeros.
  const digits = idType === 'objectId' ? 24 : idType === 'uuid' ? 32 : 0;
  normalizeId(/^\d+$/.test(id) ? id.padStart(digits, '0') : id, idType);
}

/** A number counts as no options, since `ids.map(userAssetKey)` passes the index. */
export function readIdType(options: { idType?: IdType } | undefined): IdType | undefined {
  if (options === undefined || typeof options === 'number') return undefined;
  refuseUnknown('options', options, ['idType']);
  return readChoice('idType', options.idType, ID_TYPES);
}

function normalizeId(userId: UserId, idType: IdType | undefined): UserId {
  if (idType === undefined || idType === 'exact') return userId;
  const { expected } = FORMATS[idType];
  const id = FORMATS[idType].normalize(textOf(userId, idType));
  if (id !== undefined) return id;
  throw new LockKeyError(`${quote(userId)} is no ${idType} id: expected ${expected}.`);
}

function textOf(userId: UserId, idType: IdType): string {
  // The bytes of a UUID are refused: MySQL stores them in either of two orders.
  if (types.isUint8Array(userId)) {
    return idType === 'objectId' ? Buffer.from(userId).toString('hex') : '';
  }
  keyPart(userId); // Refuses what is no id of any type.
  return userId.toString();
}
