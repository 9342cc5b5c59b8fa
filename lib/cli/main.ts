#!/usr/bin/env node
import { LockConfigError, LockError, LockKeyError } from '../core/errors.js';
import { Locks } from '../setup/create-locks.js';
import { engineOn, SILENT } from '../setup/lock-engine.js';
import { resolveSettings } from '../setup/settings.js';
import { RedisLockStore } from '../stores/redis/redis-lock.store.js';
import { list, show, unlock, watch } from './commands.js';
import { doctor } from './doctor.js';
import { EXIT, parseInvocation, readOptions, USAGE } from './invocation.js';
import { tell } from './output.js';

/** Each resolves with the exit code. */
const COMMANDS = { list, show, watch, unlock, doctor };

async function main(args: string[]): Promise<number> {
  const invocation = parseInvocation(args);
  if (!invocation) {
    process.stdout.write(USAGE);
    return EXIT.yes;
  }
  const settings = resolveSettings(await readOptions(invocation.flags), 'nest-lock');
  const store =
    settings.store ??
    new RedisLockStore({ ...settings, redis: settings.redis!, acceptsReadOnly: true });
  // A command reports what went wrong itself, and once.
  const locks = new Locks(engineOn(store, { ...settings, database: false }, SILENT));
  try {
    return await COMMANDS[invocation.command]({ ...invocation, locks, settings });
  } finally {
    await locks.close();
  }
}

function fail(error: unknown): number {
  if (!(error instanceof LockError)) throw error;
  tell(`nest-lock: ${error.message}`);
  const isMisuse = error instanceof LockConfigError || error instanceof LockKeyError;
  return isMisuse ? EXIT.usage : EXIT.unavailable;
}

// As in `nest-lock watch | head`.
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code !== 'EPIPE') throw error;
  process.exit(EXIT.yes);
});

void main(process.argv.slice(2))
  .catch(fail)
  .then((code) => (process.exitCode = code));
