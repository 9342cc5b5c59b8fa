import type { LockMode } from '../../core/options/lock-mode.js';

/** A name from scripts/*.lua, and its arguments. */
export type Operation = [name: string, ...parameters: (string | number)[]];

const EXCLUSIVE = 'write:1';
/** Where an acquire has these. The last three are those of its first claim. */
const [KIND, SPARE_TOKENS, WAITING, OWNER, LEASE, LABEL] = [1, 2, 3, 6, 7, 8];

export function kindOf({ access, limit }: LockMode): string {
  if (access === 'write' && limit === 1) return EXCLUSIVE;
  return `${access}:${limit === Infinity ? 0 : limit}`;
}

/** Whether an operation is about getting a lock, rather than about one that is held. */
export function isAboutWaiting(operation: Operation): boolean {
  return operation[0] === 'acquire' || operation[0] === 'leave';
}

/** An acquire whose callers give up if it is refused. */
export function isSingleAttempt(operation: Operation): boolean {
  return operation[0] === 'acquire' && operation[WAITING] === 0;
}

/**
 * Appends the operations to the script's arguments, and returns the letter of each, as
 * scripts/main.lua describes them. Decoding JSON would cost Redis a third of an uncontended lock.
 */
export function encodeOperations(
  requests: readonly { operation: Operation }[],
  parameters: string[],
): string {
  const settings: string[] = [];
  let letters = '';
  let previous: Operation | undefined;
  for (const { operation } of requests) {
    if (operation[0] === 'release') {
      letters += 'r';
      parameters.push(operation[1] as string);
    } else if (!isPlainAcquire(operation)) {
      letters += 'j';
      parameters.push(JSON.stringify(operation));
    } else {
      parameters.push(operation[OWNER] as string);
      if (previous && differsOnlyInOwner(operation, previous)) {
        letters += 'a';
      } else {
        letters += 'A';
        const waiting = JSON.stringify(operation.slice(WAITING, OWNER));
        settings.push(`${operation[LEASE]}`, operation[LABEL] as string, waiting);
        previous = operation;
      }
    }
  }
  for (const setting of settings) parameters.push(setting);
  return letters;
}

function isPlainAcquire(operation: Operation): boolean {
  const isExclusive = operation[0] === 'acquire' && operation[KIND] === EXCLUSIVE;
  // The short path would count the token of a probe, whose owner ends like a ticket's.
  return isExclusive && operation[SPARE_TOKENS] === 0 && !`${operation[OWNER]}`.endsWith(':0');
}

function differsOnlyInOwner(one: Operation, other: Operation): boolean {
  for (let i = SPARE_TOKENS; i < one.length; i++) {
    if (i !== OWNER && one[i] !== other[i]) return false;
  }
  return true;
}
