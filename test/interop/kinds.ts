import { OLDEST_REDISSON } from './java.mjs';

/** The kinds of Java lock that this Redisson version has, out of `kinds`. */
export function kindsIn(version, kinds) {
  return kinds.filter((kind) => version !== OLDEST_REDISSON || !['fenced', 'spin'].includes(kind));
}

/** A Java lock of that kind on `name`. A multi-lock covers a second name as well. */
export function javaLock(java, kind, name) {
  return java.lock(kind === 'multi' ? `${name}:other,${name}` : name, { kind });
}
