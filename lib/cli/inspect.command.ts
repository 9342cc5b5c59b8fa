import type { LockInfo } from '../core/lock.js';
import { type CommandContext, EXIT } from './command.js';
import { detailsOf, tableOf, warnAboutPrefix } from './lock-text.js';

export async function list(context: CommandContext): Promise<number> {
  await context.connect();
  const locks = await heldLocks(context);
  context.output.print(locks, locks.length > 0 ? tableOf(locks) : [['No locks are held.']]);
  if (locks.length === 0) warnAboutPrefix(context);
  return EXIT.yes;
}

export async function show(context: CommandContext): Promise<number> {
  const { locker, operand: key, output } = context;
  await context.connect();
  const lock = await locker.inspect(key);
  output.print(lock, lock ? detailsOf(lock) : [[`${key} is not held.`]]);
  if (!lock) warnAboutPrefix(context);
  return lock ? EXIT.yes : EXIT.no;
}

/** In the order of their keys. */
export async function heldLocks({ locker, operand }: CommandContext): Promise<LockInfo[]> {
  const locks: LockInfo[] = [];
  for await (const lock of locker.list(operand)) locks.push(lock);
  return locks.sort((a, b) => (a.key < b.key ? -1 : 1));
}
