import {
  LockConfigError,
  LockKeyError,
  LockRepeatedError,
  LockUnavailableError,
} from '../core/errors.js';
import type { LockLogger } from '../core/lock.js';
import type { LockOptions } from '../core/options/call-options.js';
import { resolveCallSettings } from '../core/options/call-settings.js';
import { foldedKeys } from '../core/options/folded-keys.js';
import { keyPart, quote } from '../core/options/keys.js';
import { EXCLUSIVE } from '../core/options/lock-mode.js';
import { within } from '../core/support/async.js';
import { RateLimitedLogger } from '../core/support/rate-limited-logger.js';
import { cannotCreate, type Database } from './database.js';
import {
  type Connection,
  currentCall,
  type FencedCall,
  type IdempotencyRecord,
} from './fenced-call.js';
import { fingerprintOf, isPlain } from './fingerprint.js';
import type { FenceTable } from './sql/dialect.js';
import { hashOf } from './table.js';

const MAX_KEY_BYTES = 1024;
const MAX_RESULT_BYTES = 256 * 1024;
/** How long a record waits for a connection, beyond the call's `waitMs`. */
const CONNECTION_MS = 1000;

/** What a decorator knows of a call: whose method it is, and the arguments that a repeat must have too. */
export const METHOD_CALL = Symbol('METHOD_CALL');

interface MethodCall {
  readonly label?: string;
  readonly args?: readonly unknown[];
}

export interface WithLockOptions extends LockOptions {
  /** A repeat of the call with this key gets the first call's result, and does not run. */
  idempotencyKey?: string | number | bigint | null;
}

/** The options that the engine knows. */
export function withoutIdempotencyKey(options: LockOptions): LockOptions {
  if (!('idempotencyKey' in Object(options))) return options;
  const { idempotencyKey, ...rest }: WithLockOptions = options;
  if (idempotencyKey === undefined || resolveCallSettings(rest).mode === EXCLUSIVE) return rest;
  throw new LockConfigError(
    'idempotencyKey needs an exclusive lock, which keeps a repeat waiting.',
  );
}

interface OwnRecord extends IdempotencyRecord {
  storedIn?: Database;
}

const UNFINISHED = 'unfinished';
const NOT_KEPT = 'not-kept';

interface Stored {
  readonly fingerprint: string;
  readonly result: string;
}

let transformer: Promise<typeof import('class-transformer') | undefined> | undefined;
const memories = new WeakMap<object, Map<string, Stored>>();

interface IdempotencyOptions {
  readonly keyPrefix: string;
  readonly idempotencyKeepMs: number;
  readonly logger: LockLogger;
  readonly database: unknown;
  readonly fakeStore?: object;
}

/** Runs calls once for each idempotency key. The lock keeps a repeat waiting for the first call. */
export class Idempotency {
  /** `fakeLocks` keeps results here, and needs no database. */
  private readonly memory: Map<string, Stored> | undefined;
  private readonly logger: LockLogger;

  constructor(
    private readonly databases: () => Database[],
    private readonly options: IdempotencyOptions,
  ) {
    this.logger = new RateLimitedLogger(options.logger);
    const { fakeStore } = options;
    if (fakeStore && !memories.has(fakeStore)) memories.set(fakeStore, new Map());
    this.memory = fakeStore && memories.get(fakeStore);
  }

  /** Gives the work to run in place of `work`. The key belongs to the first lock, and to the label. */
  wrap<A extends unknown[], T>(
    keys: readonly string[],
    options: (WithLockOptions & { [METHOD_CALL]?: MethodCall }) | undefined,
    work: (...args: A) => T | PromiseLike<T>,
  ): (...args: A) => T | PromiseLike<T> {
    const key = readKey(options?.idempotencyKey);
    if (key === undefined) return work;
    const method = options![METHOD_CALL];
    const label = method?.label ?? options!.label;
    // Callers without a label share their keys, so only its code tells one's work from another's.
    const given = method?.args ?? (label ? [] : [String(work)]);
    const { keyPrefix, idempotencyKeepMs: keepMs } = this.options;
    const [lockKey = keys[0]!] = foldedKeys(keys[0]!);
    const record: OwnRecord = {
      hash: hashOf(JSON.stringify([keyPrefix + lockKey, label ?? '', key])),
      fingerprint: fingerprintOf([keys, ...given]),
      result: UNFINISHED,
      keepMs,
      isDue: true,
    };
    return async (...args): Promise<T> => {
      this.checkUsable(label);
      const call = this.memory ? undefined : currentCall()!;
      // Calls that have joined one lock don't wait for each other's commits.
      if (call?.hasUncommittedWritesFor(record))
        throw repeated(keys[0]!, 'belongs to a call whose transaction is still open');
      const first = call ? await this.find(call, record) : this.memory!.get(record.hash);
      if (first) return replay(first, record, keys[0]!) as T;
      if (call) call.record = record;
      const result = await work(...args);
      // Work that has caught a refusal returns as if it were whole.
      if (call?.refusal) return result;
      record.result = await this.encode(result, label);
      if (call) await this.finish(call, record);
      else this.memory!.set(record.hash, record);
      return result;
    };
  }

  private checkUsable(label: string | undefined): void {
    if (this.memory || this.databases().length > 0) return;
    throw new LockConfigError(
      `${label ?? 'This call'} has an idempotencyKey, whose record needs a fenced database, and ` +
        'there is none. Name yours in the database option, or give database: [] if all are added later.',
    );
  }

  /** At boot, for a method with the option: creates the records' table where it can be reached. */
  async prepare(label: string): Promise<void> {
    if (this.memory) return;
    if (!Array.isArray(this.options.database)) this.checkUsable(label);
    const reached = this.databases().filter(({ table }) => table);
    await Promise.all(reached.map((database) => this.tableIn(database)));
  }

  /** The lookup claims the row first, so no earlier holder can store the record after it. */
  private async find(call: FencedCall, { hash }: IdempotencyRecord): Promise<Stored | undefined> {
    const found = await Promise.all(
      this.databases().map((database) =>
        this.ask(call, database, ({ records }, session) =>
          session.queryFor(call, records.select(hash)),
        ),
      ),
    );
    const stored = found.flat().map((row) => row.split(' '));
    const [fingerprint, result] = stored.find(([, text]) => text !== UNFINISHED) ?? stored[0] ?? [];
    return fingerprint === undefined ? undefined : { fingerprint, result: result! };
  }

  /** Stores the result. If that fails, the call has still succeeded. */
  private async finish(call: FencedCall, record: OwnRecord): Promise<void> {
    // The caller's commit will store it, or else nothing of the call is stored.
    record.isDue = call.hasUncommittedWritesFor(record);
    if (record.isDue) return;
    const { storedIn } = record;
    try {
      await this.ask(
        call,
        storedIn ?? this.databases().find((one) => one.table)!,
        (table, session) => {
          const sql = table.records.upsert(record);
          // With writes stored, the record is this call's own, even if it has lost its lock since.
          return storedIn ? session.wire.query(sql) : session.queryFor(call, sql);
        },
      );
    } catch (error) {
      this.logger.warn(`The result for an idempotency key was not stored: ${String(error)}`);
    }
  }

  private async ask(
    call: FencedCall,
    database: Database,
    action: (table: FenceTable, session: Connection) => Promise<string[]>,
  ): Promise<string[]> {
    let isWanted = true;
    const asked = this.tableIn(database).then((table) =>
      // A replica's pool has no table, or no claim, and the primary's pool answers.
      table ? database.inContext(async (session) => (isWanted ? action(table, session) : [])) : [],
    );
    const rows = await within(call.waitMs + CONNECTION_MS, asked);
    isWanted = false;
    if (rows) return rows;
    const message =
      `No connection of ${database.client.library} was free to look up an idempotency key. Look for ` +
      'transactions that wait, and take the lock before one begins, so that the caller holds none.';
    // A 503 is not logged, and would pass for an outage of the store.
    this.logger.warn(message);
    throw new LockUnavailableError(message);
  }

  private async tableIn(database: Database): Promise<FenceTable | undefined> {
    const table = database.table ?? (await database.prepare());
    if (!table || table.records.isPrepared) return table;
    const isThere = await database.borrow(async ({ wire }) => {
      const exists = async (): Promise<boolean> =>
        (await wire.query(table.records.exists)).length > 0;
      if (await exists()) return true;
      const error = await wire.query(table.records.create).then(
        () => undefined,
        (cause: unknown) => cause,
      );
      // Another instance may have made it at the same time.
      if (await exists()) return true;
      if (error && wire.dialect.diagnose(error) === 'read-only') return false;
      throw cannotCreate('Idempotency keys need a table', error, table.records);
    });
    if (!isThere) return undefined;
    table.records.isPrepared = true;

    return table;
  }

  private async encode(result: unknown, label: string | undefined): Promise<string> {
    let reason = `it is larger than ${MAX_RESULT_BYTES} bytes`;
    try {
      const json = Buffer.from(await toJson(result));
      if (json.length <= MAX_RESULT_BYTES) return json.toString('base64');
    } catch (error) {
      reason = String(error);
    }
    this.logger.warn(`The result of ${quote(label)} is not kept for a repeat: ${reason}.`);
    return NOT_KEPT;
  }
}

/** Nothing if the call has no key. */
function readKey(given: unknown): string | undefined {
  if (given === undefined || given === null || given === '') return undefined;
  const key = typeof given === 'string' ? given : keyPart(given);
  if (Buffer.byteLength(key) <= MAX_KEY_BYTES) return key;
  throw new LockKeyError(`An idempotency key can have ${MAX_KEY_BYTES} bytes.`);
}

function replay(first: Stored, { fingerprint }: IdempotencyRecord, key: string): unknown {
  const reason =
    (first.fingerprint !== fingerprint && 'was used with other arguments or for other work') ||
    (first.result === UNFINISHED &&
      'belongs to a call that stored something, and then failed, died or stalled') ||
    (first.result === NOT_KEPT &&
      'belongs to a call that succeeded, but whose result was not kept');
  if (!reason) return JSON.parse(Buffer.from(first.result, 'base64').toString()).result;
  throw repeated(key, reason);
}

function repeated(key: string, reason: string): LockRepeatedError {
  return new LockRepeatedError(`This idempotency key ${reason}, so the call did not run again.`, {
    key,
  });
}

/**
 * A repeat gets plain objects, from which Nest's serializer could no longer leave out what a class
 * excludes. So class-transformer does that before they are stored, if the app has it.
 */
async function toJson(result: unknown): Promise<string> {
  transformer ??= import('class-transformer').catch(() => undefined);
  const instanceToPlain = (await transformer)?.instanceToPlain;
  return JSON.stringify({ result }, (_, value: any): unknown => {
    if (typeof value === 'bigint') return String(value);
    if (!instanceToPlain || Object(value) !== value || Array.isArray(value) || isPlain(value))
      return value;
    const plain = instanceToPlain(value, { enableCircularCheck: true });
    // It takes apart what has a form of its own, such as a decimal number.
    for (const name in plain) {
      if (value[name]?.toJSON && Object(plain[name]) === plain[name]) plain[name] = value[name];
    }
    return plain;
  });
}
