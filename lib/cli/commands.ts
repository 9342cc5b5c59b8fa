import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { LockUnavailableError } from '../core/errors.js';
import type { LockHolder, LockInfo } from '../core/lock.js';
import { userAssetKey } from '../core/options/user-asset-key.js';
import { readInteger } from '../core/options/values.js';
import { type CommandContext, EXIT } from './invocation.js';
import { detailsOf, expiry, holdersOrNobody, nameOf, print, tableOf, tell } from './output.js';

export async function list(context: CommandContext): Promise<number> {
  await context.locks.connect();
  const locks = await heldLocks(context);
  print(context.flags, locks, locks.length > 0 ? tableOf(locks) : [['No locks are held.']]);
  if (locks.length === 0) await suggestKey(context);
  return EXIT.yes;
}

export async function show(context: CommandContext): Promise<number> {
  const { locks, operand: key } = context;
  await context.locks.connect();
  const lock = await locks.inspect(key);
  print(context.flags, lock, lock ? detailsOf(lock) : [[`${key} is not held.`]]);
  if (!lock) await suggestKey(context);
  return lock ? EXIT.yes : EXIT.no;
}

/** In the order of their keys. */
async function heldLocks({ locks, operand }: CommandContext): Promise<LockInfo[]> {
  const held: LockInfo[] = [];
  for await (const lock of locks.list(operand)) held.push(lock);
  return held.sort((a, b) => (a.key < b.key ? -1 : 1));
}

/** After "not held", which somebody who wrote the key in another way would take for the answer. */
async function suggestKey({
  locks,
  operand,
  settings: { keyPrefix },
}: CommandContext): Promise<void> {
  if (keyPrefix && operand.startsWith(keyPrefix)) {
    tell(
      `Looked for ${keyPrefix}${operand} in the store. Write keys without the prefix ${keyPrefix}`,
    );
  }
  try {
    const key = userAssetKey(operand);
    if (await locks.isLocked(key)) tell(`Did you mean ${key}? That user's lock is held.`);
  } catch {
    // Not every operand can be a user's id, and the answer stands without a suggestion.
  }
}

type Holds = Map<string, { key: string; holder: LockHolder | undefined }>;

/** Polls, because apps take a subscriber on a lock's channel for a waiting Java client. */
export async function watch(context: CommandContext): Promise<number> {
  const intervalMs = readInteger('--interval', context.flags.interval, { min: 10 }) ?? 1000;
  await context.locks.connect();
  // A failure of the first look ends the command. Later ones are outages to watch through.
  let known = report(context, new Map(), await look(context));
  if (known.size === 0) await suggestKey(context);

  const stop = new AbortController();
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => stop.abort());
  tell(`Looking every ${intervalMs} ms; shorter holds can go unseen. Ctrl-C stops.`);
  let outage = false;
  while (await sleep(intervalMs, true, { signal: stop.signal }).catch(() => false)) {
    try {
      known = report(context, known, await look(context));
      if (outage) tell('The store answers again.');
      outage = false;
    } catch (error) {
      if (!(error instanceof LockUnavailableError)) throw error;
      if (!outage) tell(error.message);
      outage = true;
    }
  }
  return EXIT.yes;
}

async function look(context: CommandContext): Promise<Holds> {
  const holds: Holds = new Map();
  for (const lock of await heldLocks(context)) {
    const { key } = lock;
    for (const holder of holdersOrNobody(lock)) {
      holds.set(JSON.stringify([key, holder?.owner, holder?.token]), { key, holder });
    }
  }
  return holds;
}

function report(context: CommandContext, before: Holds, now: Holds): Holds {
  const time = new Date().toISOString();
  const printEach = (event: string, holds: Holds, except: Holds): void => {
    for (const [id, { key, holder }] of holds) {
      if (except.has(id)) continue;
      const data = { time, event, key, holder: holder ?? null };
      print(context.flags, data, [[time, event.padEnd(5), key, nameOf(holder)]]);
    }
  };
  printEach('ended', before, now);
  printEach('held', now, before);
  return now;
}

const OUTCOMES = {
  unlocked: 'is unlocked. Its holder finds out at its next renewal or release',
  'not-held': 'is not held',
  'window-cleared': 'has its window cleared. The next tick runs the job',
  declined: 'is left as it was',
  changed: 'has changed hands since the question, and is left as it is',
  'not-a-lock': 'holds a value that is not a lock, and is left as it was',
};

type Outcome = keyof typeof OUTCOMES;

export async function unlock(context: CommandContext): Promise<number> {
  const { operand: key } = context;
  await context.locks.connect();
  const outcome = await tryToUnlock(context);
  print(context.flags, { key, outcome }, [[`${key} ${OUTCOMES[outcome]}.`]]);
  if (outcome === 'not-held') await suggestKey(context);
  return outcome === 'unlocked' || outcome === 'window-cleared' ? EXIT.yes : EXIT.no;
}

async function tryToUnlock({ locks, operand: key, flags }: CommandContext): Promise<Outcome> {
  const shown = await locks.inspect(key);
  if (!flags.yes) {
    if (!shown) return 'not-held';
    if (!(await confirm(shown))) return 'declined';
    // A person takes seconds to answer, and agreed to remove only the holders that were shown.
    const now = await locks.inspect(key);
    if (now && hasChanged(shown, now)) return 'changed';
  }
  if (await locks.forceUnlock(key)) {
    return shown?.window && shown.holders.length === 0 ? 'window-cleared' : 'unlocked';
  }
  const left = await locks.inspect(key);
  return left?.holders.length === 0 && !left.window ? 'not-a-lock' : 'not-held';
}

/** The end of the input is a no. */
async function confirm(lock: LockInfo): Promise<boolean> {
  const { key, window } = lock;
  const holders = holdersOrNobody(lock);
  const risks: string[] = [];
  if (holders.length > 0) {
    tell(`${key} is held by ${holders.map(nameOf).join(' and ')}.`);
    risks.push('Work under it goes on, and may overlap with the next holder.');
  }
  if (window) {
    tell(`${key} was run by ${nameOf(window.ranBy)}, and its window ends ${expiry(window)}.`);
    risks.push('Without the window, the job may run again at once.');
  }
  tell(`${risks.join(' ')} Unlock? [y/N]`, ' ');
  for await (const answer of createInterface({ input: process.stdin })) {
    process.stdin.destroy();
    return /^y(es)?$/i.test(answer.trim());
  }
  tell('No answer. In a script, pass --yes.');
  return false;
}

/** A window that has ended meanwhile is no change: there is then less to remove. */
function hasChanged(shown: LockInfo, now: LockInfo): boolean {
  if (now.window && now.window.ranBy.owner !== shown.window?.ranBy.owner) return true;
  return identityOf(now) !== identityOf(shown);
}

function identityOf({ holders }: LockInfo): string {
  return holders
    .map(({ owner, token }) => `${owner} ${token}`)
    .sort()
    .join();
}
