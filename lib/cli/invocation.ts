import { readFileSync } from 'node:fs';
import { parseEnv, parseArgs } from 'node:util';
import { LockConfigError } from '../core/errors.js';
import { isUnset } from '../core/options/values.js';
import type { Locks } from '../setup/create-locks.js';
import type { DistributedLockOptions } from '../setup/module-options.js';
import { lockOptionsFromConfig } from '../setup/options-from-config.js';
import type { LockSettings } from '../setup/settings.js';

export const USAGE = `Usage: nest-lock COMMAND [options]

Commands
  list [START]    Held locks and jobs' windows, or those whose key starts with START
  show KEY        Who holds KEY and since when, or who ran the job and when its window ends
  watch [START]   Print holders as they come and go, until Ctrl-C
  unlock KEY      Free KEY, whoever holds it, and clear its window. Work is not stopped
  doctor          Check reachability, latency, rights, and the server's settings

Keys are written without the key prefix: asset:42, not lock:asset:42.

Options
  --url URL          redis://user:password@host:6379/0, rediss:// for TLS,
                     or postgres://user:password@host:5432/database
  --cluster          The URL is a node of a Redis Cluster
  --env FILE         Read variables from a file, such as .env
  --key-prefix TEXT  The app's key prefix (default: LOCK_KEY_PREFIX, or lock:)
  --interval MS      How often watch looks (default: 1000)
  --json             Print JSON
  -y, --yes          Unlock without asking
  -h, --help         Print this text

Without --url, the address is the module's: REDIS_URL, REDIS_HOST, REDIS_SENTINELS or
REDIS_CLUSTER_NODES. REDIS_PASSWORD and its like fill in what an address leaves out.
LOCK_DATABASE_URL, with LOCK_DATABASE_SCHEMA, comes before them all.

Exit codes
  0  Done
  1  The key is not held, nothing was unlocked, or a check failed
  2  Bad arguments or settings
  3  The store can't be reached, or refuses
`;

export const EXIT = { yes: 0, no: 1, usage: 2, unavailable: 3 } as const;

const OPTIONS = {
  url: { type: 'string' },
  cluster: { type: 'boolean' },
  env: { type: 'string' },
  'key-prefix': { type: 'string' },
  interval: { type: 'string' },
  json: { type: 'boolean' },
  yes: { type: 'boolean', short: 'y' },
  help: { type: 'boolean', short: 'h' },
} as const;

const OPERANDS = {
  list: { min: 0, max: 1, usage: 'list [START]' },
  show: { min: 1, max: 1, usage: 'show KEY' },
  watch: { min: 0, max: 1, usage: 'watch [START]' },
  unlock: { min: 1, max: 1, usage: 'unlock KEY' },
  doctor: { min: 0, max: 0, usage: 'doctor' },
};

type Parsed = ReturnType<typeof parseArgs<{ options: typeof OPTIONS; allowPositionals: true }>>;
export type Flags = Parsed['values'];

export interface Invocation {
  command: keyof typeof OPERANDS;
  /** KEY or START, and '' if there is none. */
  operand: string;
  flags: Flags;
}

export interface CommandContext extends Invocation {
  locks: Locks;
  settings: LockSettings;
}

/** `undefined` asks for the usage. No error quotes an argument, which may be a misplaced URL. */
export function parseInvocation(args: string[]): Invocation | undefined {
  const { values: flags, positionals } = parse(args);
  const [name = '', ...operands] = positionals;
  if (flags.help || name === 'help') return undefined;
  if (!Object.hasOwn(OPERANDS, name)) {
    throw misuse(`Name a command: ${Object.keys(OPERANDS).join(', ')}.`);
  }
  const command = name as Invocation['command'];
  const { min, max, usage } = OPERANDS[command];
  if (operands.some((operand) => /^(rediss?|valkeys?|postgres(ql)?):\/\//i.test(operand))) {
    throw misuse('The address goes after --url.');
  }
  if (operands.length < min || operands.length > max) throw misuse(`Expected: nest-lock ${usage}.`);
  return { command, operand: operands[0] ?? '', flags };
}

function parse(args: string[]): Parsed {
  try {
    return parseArgs({ args, options: OPTIONS, allowPositionals: true });
  } catch (error) {
    const [firstSentence] = (error as Error).message.split(/\.\s|\n/);
    throw misuse(`${firstSentence!.replace(/:\/\/.*/, "…'")}.`);
  }
}

function misuse(message: string): LockConfigError {
  return new LockConfigError(`${message} See nest-lock --help.`);
}

/** The module's options, from the module's variables, with the flags on top. */
export async function readOptions(flags: Flags): Promise<DistributedLockOptions> {
  if (flags.env !== undefined) loadVariables(flags.env);
  // `--url "$UNSET"` must not fall back to another server.
  if (flags.url !== undefined && isUnset(flags.url)) throw new LockConfigError('--url is empty.');
  const options = usesPostgres(flags) ? await postgresOptions(flags) : redisOptions(flags);
  return { ...options, keyPrefix: flags['key-prefix'] ?? options.keyPrefix };
}

/** `--url` decides if it is given. Call this after `--env` has been read. */
export function usesPostgres({ url }: Flags): boolean {
  if (url === undefined) return !isUnset(process.env.LOCK_DATABASE_URL);
  return /^\s*postgres(ql)?:/i.test(url);
}

/** Variables that are already set win, as they do with Nest's `ConfigModule`. */
function loadVariables(file: string): void {
  try {
    // Node's parser drops the variable after a byte-order mark or a line of spaces.
    const text = readFileSync(file, 'utf8').replace(/^\s+/gm, '');
    for (const [name, value] of Object.entries(parseEnv(text))) process.env[name] ??= value;
  } catch (error) {
    throw new LockConfigError(`--env can't be read: ${(error as Error).message}.`);
  }
}

async function postgresOptions({ url, cluster }: Flags): Promise<DistributedLockOptions> {
  if (cluster) throw new LockConfigError('--cluster is for Redis, and this is PostgreSQL.');
  const postgres = await import('../postgres/index.js').catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'ERR_MODULE_NOT_FOUND') throw error;
    throw new LockConfigError('PostgreSQL needs the pg package. Run: npm install pg');
  });
  // The command never creates tables: in the wrong database, it would report that all is free.
  const overrides = { ...(url && { LOCK_DATABASE_URL: url }), LOCK_DATABASE_CREATE_SCHEMA: 'no' };
  return fromVariables(postgres.lockOptionsFromConfig, overrides, url);
}

function redisOptions({ url, cluster }: Flags): DistributedLockOptions {
  const noOthers = { REDIS_SENTINELS: '', REDIS_CLUSTER_NODES: '', LOCK_DATABASE_URL: '' };
  const overrides = url ? { REDIS_URL: url, ...noOthers } : {};
  const options = fromVariables(lockOptionsFromConfig, overrides, url);
  if (options.redis === undefined) {
    throw new LockConfigError(
      'No Redis address. Pass --url or --env FILE, or set REDIS_URL, REDIS_HOST, ' +
        'REDIS_SENTINELS or REDIS_CLUSTER_NODES; for PostgreSQL, LOCK_DATABASE_URL.',
    );
  }
  if (!cluster || (!url && !isUnset(process.env.REDIS_CLUSTER_NODES))) return options;
  if (isUnset(url ?? process.env.REDIS_URL)) {
    throw new LockConfigError('--cluster needs --url or REDIS_URL.');
  }
  return { ...options, redis: { cluster: [options.redis as string] } };
}

function fromVariables(
  read: typeof lockOptionsFromConfig,
  overrides: NodeJS.ProcessEnv,
  url: string | undefined,
): DistributedLockOptions {
  try {
    return read({ get: (name) => overrides[name] ?? process.env[name] });
  } catch (error) {
    if (!url || !(error instanceof LockConfigError)) throw error;
    throw new LockConfigError(error.message.replace(/REDIS_URL|LOCK_DATABASE_URL/, '--url'));
  }
}
