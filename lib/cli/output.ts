import type { LockHolder, LockInfo } from '../core/lock.js';
import type { Flags } from './invocation.js';

/** Control characters, and the invisible ones that reorder or break a line. */
const UNPRINTABLE = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu;

/** The library's hints name module options. These are the command's names for them. */
const SETTING_NAMES = {
  'give it as redis.cluster': 'add --cluster, or set REDIS_CLUSTER_NODES',
  'give it as redis.sentinels with redis.name': 'set REDIS_SENTINELS and REDIS_SENTINEL_NAME',
  'redis.tls.ca or ': '',
  'redis.tls.servername or ': '',
};

/**
 * Prints `data` as one line of JSON, or else `rows` as a table. Keys and labels are other people's
 * text, so all that is printed passes through `printable`.
 */
export function print({ json }: Flags, data: unknown, rows: string[][]): void {
  const lines = json ? [printable(JSON.stringify(data))] : align(rows);
  process.stdout.write(lines.map((line) => `${line}\n`).join(''));
}

/** For the person at the terminal, and not for a pipe. */
export function tell(message: string, end = '\n'): void {
  process.stderr.write(printable(inCommandTerms(message)) + end);
}

export function inCommandTerms(message: string): string {
  return Object.entries(SETTING_NAMES).reduce((text, names) => text.replace(...names), message);
}

/** The escapes are JSON's, so JSON keeps its meaning. */
function printable(text: string): string {
  const escape = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return text.replace(UNPRINTABLE, (character) => character.split('').map(escape).join(''));
}

function align(rows: string[][]): string[] {
  const cells = rows.map((row) => row.map(printable));
  const widths: number[] = [];
  for (const row of cells) {
    for (const [i, cell] of row.entries()) widths[i] = Math.max(widths[i] ?? 0, cell.length);
  }
  const pad = (cell: string, i: number, row: string[]): string =>
    i === row.length - 1 ? cell : cell.padEnd(widths[i]!);
  return cells.map((row) => row.map(pad).join('  '));
}

/** A value that names no holder, such as a SETNX lock, still keeps callers out. A window does not. */
export function holdersOrNobody(lock: LockInfo): (LockHolder | undefined)[] {
  return lock.holders.length > 0 || lock.window ? lock.holders : [undefined];
}

export function nameOf(holder: LockHolder | undefined): string {
  if (!holder) return "another client's value";
  return holder.label ?? `another client, ${holder.owner}`;
}

/** A row for each holder, and one for a window. */
export function tableOf(locks: LockInfo[]): string[][] {
  const rows = locks.flatMap((lock) => {
    const { key, window } = lock;
    const held = holdersOrNobody(lock).map((holder) => [
      key,
      nameOf(holder),
      holder?.since ? duration(Date.now() - holder.since) : '-',
      expiry(lock),
      String(lock.waiting),
    ]);
    if (!window) return held;
    return [...held, [key, `window of a run by ${nameOf(window.ranBy)}`, '-', expiry(window), '-']];
  });
  return [['KEY', 'HOLDER', 'HELD FOR', 'EXPIRES', 'WAITING'], ...rows];
}

export function detailsOf(lock: LockInfo): string[][] {
  const rows = [['Key', lock.key]];
  const holders = holdersOrNobody(lock);
  for (const holder of holders) {
    rows.push(['Holder', nameOf(holder)]);
    if (holder?.since) rows.push(['  since', timeAndAge(holder.since)]);
    if (holder?.token) rows.push(['  token', String(holder.token)]);
  }
  if (holders.length > 0) rows.push(['Expires', expiry(lock)], ['Waiting', `${lock.waiting}`]);
  if (lock.window) {
    const { ranBy, ttlMs } = lock.window;
    rows.push(['Window', `of a run by ${nameOf(ranBy)}`]);
    if (ranBy.since) rows.push(['  since', timeAndAge(ranBy.since)]);
    rows.push(['  ends', `${new Date(Date.now() + ttlMs).toJSON()} (${expiry({ ttlMs })})`]);
  }
  return rows;
}

function timeAndAge(since: number): string {
  return `${new Date(since).toJSON()} (${duration(Date.now() - since)})`;
}

export function expiry({ ttlMs }: { ttlMs: number }): string {
  return ttlMs === Infinity ? 'never' : `in ${duration(ttlMs)}`;
}

/** Never negative, though the holder's clock may be ahead of this one. */
function duration(ms: number): string {
  const seconds = Math.max(ms, 0) / 1000;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}
