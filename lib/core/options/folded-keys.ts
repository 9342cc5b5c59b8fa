import type { IdType } from './call-options.js';
import { foldText } from './fold-text.js';
import { escapeId } from './keys.js';

// A database takes many spellings of an id for one row. So a call on a user's key also takes the
// key of the id's plainest spelling, where all spellings meet. Folding too much only costs a wait.
// Apps exclude each other only while they fold alike, so a rule here can be added but not changed.

export const USER_PREFIX = 'asset:';

const NONE: readonly string[] = [];
// These are their own folded form. A UUID needs a letter that is no exponent, or it is a number too.
const INTEGER = /^asset:[1-9]\d*$/;
const UUID = /^asset:(?=.*[a-df])[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}$/;
const LEADING_NUMBER = /^\s*[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?/i;
/** Keeps a folded key within the limit on keys, though folding can make an id much longer. */
const MAX_CHARACTERS = 250;

/** The keys, other than itself, that a call on `key` takes so as to exclude other spellings. */
export function foldedKeys(key: string, idType?: IdType): readonly string[] {
  if (!key.startsWith(USER_PREFIX) || idType === 'exact' || INTEGER.test(key)) return NONE;
  if (idType !== 'integer' && UUID.test(key)) return NONE;
  const id = idIn(key);
  const readings = new Set([id, asGeneralCollation(id)]);
  // MariaDB finds row 42 by '42abc'. Ids of other types would share a few locks by their first digits.
  if (idType === 'integer') readings.add(LEADING_NUMBER.exec(id)?.[0] ?? id);
  const folded = [...readings].map((each) => USER_PREFIX + escapeId(fold(each)));
  return [...new Set(folded)].filter((each) => each !== key);
}

export function idIn(userKey: string): string {
  return userKey.slice(USER_PREFIX.length).replace(/%(?:25|3A|7B|7D)/g, decodeURIComponent);
}

function fold(id: string): string {
  const text = foldText(id);
  const hex = /^\{?([\da-f-]{32,})\}?$/.exec(text)?.[1]!.replaceAll('-', '');
  // A UUID without its dashes may be a number too, and then all its spellings fold to that number.
  const folded = hex?.length === 32 ? (foldNumber(hex) ?? withDashes(hex)) : foldNumber(text);
  return folded ?? Array.from(text).slice(0, MAX_CHARACTERS).join('');
}

function withDashes(hex: string): string {
  return hex.replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
}

/** MySQL reads decimal fractions and exponents. PostgreSQL 16 reads `0x2A` and `4_2` as well. */
function foldNumber(text: string): string | undefined {
  const plain = text.replace(/(?<=[\da-fox])_(?=[\da-f])/g, '');
  const [, minus, radix] = /^(?:(-)|\+)?(0x0*[\da-f]{1,16}|0o[0-7]+|0b[01]+)$/.exec(plain) ?? [];
  if (radix) return String(minus ? -BigInt(radix) : BigInt(radix));

  // MySQL also accepts an exponent that has no digits.
  const decimal = /^([+-]?)(?=\.?\d)(\d*)(?:\.(\d*))?(?:e[+-]?|e([+-]?\d+))?$/.exec(plain);
  if (!decimal) return undefined;
  const [, sign, whole, fraction = '', exponent = '0'] = decimal;
  const value = Number(`${sign}${whole}.${fraction}e${exponent}`);
  if (!Number.isFinite(value)) return undefined;
  if (Math.abs(value) <= Number.MAX_SAFE_INTEGER) return String(value);
  // Neighbouring 64-bit ids are one double, so these are rounded exactly.
  const digits = BigInt(`${sign}${whole}${fraction}`);
  const shift = Number(exponent) - fraction.length;
  if (shift >= 0) return String(digits * 10n ** BigInt(shift));
  const unit = 10n ** BigInt(-shift);
  return String((digits + (value < 0 ? -unit : unit) / 2n) / unit);
}

/** What `utf8mb4_general_ci` reads differently from the Unicode collations. */
function asGeneralCollation(id: string): string {
  return id.replaceAll('ß', 's').replace(/[\u{10000}-\u{10ffff}]/gu, '\ufffd');
}
