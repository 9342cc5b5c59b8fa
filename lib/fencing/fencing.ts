import type { Call, Guard, GuardedCall, Hold } from '../core/call/call.js';
import { LockConfigError, type LockLostError } from '../core/errors.js';
import type { FenceTransaction, LockLogger } from '../core/lock.js';
import { quote } from '../core/options/keys.js';
import { EXCLUSIVE } from '../core/options/lock-mode.js';
import { outsideCallers, within } from '../core/support/async.js';
import { LinkedList } from '../core/support/linked-list.js';
import { recognise, type Unreachable } from './clients/libraries.js';
import { WeakList } from './clients/patches.js';
import { type Client, Database, UnreachableError } from './database.js';
import { fenceByHand } from './explicit/fence.js';
import { contexts, currentCall, FencedCall } from './fenced-call.js';
import { FencedHold } from './fenced-hold.js';
import { Idempotency } from './idempotency.js';
import { MYSQL } from './sql/mysql.js';
import { POSTGRES } from './sql/postgres.js';

/** A database that has not answered by then does not hold up the boot any longer. */
const BOOT_MS = 3000;
/** Usually enough to finish, so that an app which closes at once has no statement of ours running. */
const PRUNE_AT_BOOT_MS = 500;
const PRUNE_EVERY_MS = 24 * 3_600_000;

/** By `Client.key`, for all engines, so that a pool is wrapped once. */
const allDatabases = new WeakMap<object, Database>();

export interface FencingOptions {
  readonly idempotencyKeepMs: number;
  readonly keyPrefix: string;
  readonly database: object | readonly object[] | false | undefined;
  readonly logger: LockLogger;
  /** On a memory store, a test's `tx` may be a stub. */
  readonly allowsStubs: boolean;
  /** For `fakeLocks`: the store whose users share their records in memory. */
  readonly fakeStore?: object;
}

/** One engine's fencing: which databases it has, and which of its calls they see. */
export class Fencing implements Guard {
  readonly keyPrefix: string;
  readonly idempotency: Idempotency;
  /** Gives the objects among which to look for databases, if none were named. */
  candidates: (() => Iterable<unknown>) | undefined;

  private readonly logger: LockLogger;
  /** A tenant's pool that the app has let go of must not live on here. */
  private readonly databases = new WeakList<Database>();
  private readonly named = new WeakSet<Database>();
  private readonly running = new LinkedList<FencedCall>();
  private readonly unreachable = new Set<string>();
  /** Set while a hook is being installed. Work waits for it. */
  private hooking: Promise<unknown> | undefined;
  private starting: Promise<unknown> | undefined;
  private hasDatabases = false;
  private phase: 'booting' | 'running' | 'closed' = 'booting';
  private pruneTimer: NodeJS.Timeout | undefined;

  constructor(private readonly options: FencingOptions) {
    this.keyPrefix = options.keyPrefix;
    this.logger = options.logger;
    this.idempotency = new Idempotency(() => this.own.filter((one) => one.isReachable), options);
    const clients = [options.database || []].flat().map((given) => clientOf('database', given));
    for (const client of clients) this.named.add(this.attach(client));
  }

  /** Wraps the database clients among the candidates, and in their fields. */
  search(): void {
    if (this.options.database !== undefined || this.phase === 'closed') return;
    for (const candidate of new Set(this.candidates?.())) {
      if (this.consider(candidate) || Object(candidate) !== candidate) continue;
      for (const { value } of fieldsOf(candidate as object)) this.consider(value);
    }
  }

  /** Finds or creates each fence table, and resolves with a line that says what is fenced. */
  start(): Promise<string> {
    const started = this.prepareAll();
    this.starting = Promise.allSettled([started]);
    return started;
  }

  private async prepareAll(): Promise<string> {
    this.search();
    if (this.phase === 'booting') this.phase = 'running';
    const lines = await Promise.all(this.own.map((database) => this.prepare(database)));
    const fenced = lines.filter(Boolean).join('; ');
    if (fenced) return `Locks fence their writes through ${fenced}.`;
    if (this.options.database === false) return 'Locks fence no database, since database is false.';
    return 'Locks fence no database: none was found. Name yours in the database option.';
  }

  async addDatabase(given: object): Promise<void> {
    const client = clientOf('addDatabase', given);
    if (this.phase === 'closed') throw new LockConfigError('addDatabase was called after close.');
    const database = this.attach(client);
    this.named.add(database);
    await this.prepare(database);
  }

  watch(call: Call): GuardedCall | undefined {
    // A hook of the app may open a pool and take a lock before the boot has ended.
    if (this.phase === 'booting' && this.candidates) this.search();
    if (!this.hasDatabases) return undefined;
    const exclusive = call.holds.filter(({ lease }) => lease!.settings.mode === EXCLUSIVE);
    if (exclusive.length === 0) return undefined;
    const fenced = new FencedCall(this.fencedHolds(exclusive), call, this.hooking);
    this.running.push(fenced);
    return {
      run: (work) => fenced.run(work),
      judge: (outcome) => {
        this.running.delete(fenced);
        if (this.phase === 'closed') this.detachIfIdle();
        // Without a boot, a process that never lives for a day would never prune.
        else if (this.phase === 'booting' && !this.candidates) this.start().catch(() => {});
        return fenced.judge(outcome);
      },
    };
  }

  onNestedLoss(loss: LockLostError): void {
    currentCall()?.markSkipped(loss);
  }

  async fence(tx: FenceTransaction, holds: readonly Hold[]): Promise<void> {
    let isAdopted = false;
    const adopt = async (run: (sql: string) => PromiseLike<unknown>): Promise<boolean> => {
      if (!this.hasDatabases) return false;
      const probe = new FencedCall(this.fencedHolds(holds), undefined, this.hooking);
      await probe
        .run(async () => run('SELECT 1'))
        .catch((error: unknown) => {
          throw probe.refusal ?? error;
        });
      return (isAdopted = probe.hasTouched);
    };
    await fenceByHand(tx, {
      keyPrefix: this.keyPrefix,
      allowsStubs: this.options.allowsStubs,
      holds,
      adopt,
    });
    // Its commit is out of sight, so a later refusal can't say that nothing was stored.
    if (!isAdopted) currentCall()?.markStored();
  }

  detached<T>(fn: () => T): T {
    return contexts.getStore() === undefined ? fn() : contexts.run(undefined, fn);
  }

  async close(): Promise<void> {
    this.phase = 'closed';
    clearInterval(this.pruneTimer);
    await this.starting;
    this.detachIfIdle();
  }

  private get own(): Database[] {
    return this.databases.toArray().filter(({ owners }) => owners.has(this));
  }

  private fencedHolds(holds: readonly Hold[]): FencedHold[] {
    return holds.map(({ root }) => (root.guarded ??= new FencedHold(this, root)) as FencedHold);
  }

  private consider(candidate: unknown): boolean {
    let found: Client | Unreachable | undefined;
    try {
      found = recognise(candidate);
    } catch {
      // A proxy may throw at any question, such as one for a request's own provider.
    }
    if (found && 'hook' in found) this.attach(found);
    else if (found) this.warnUnreachable(found.library, found.cure);
    return found !== undefined;
  }

  private attach(client: Client): Database {
    let database = allDatabases.get(client.key);
    if (!database?.isHooked) allDatabases.set(client.key, (database = new Database(client)));
    if (database.owners.has(this)) return database;
    database.owners.add(this);
    this.databases.add(database);
    this.hasDatabases = true;
    const hooking = Promise.allSettled([this.hooking, database.hooked]).then(() => {
      if (this.hooking === hooking) this.hooking = undefined;
    });
    this.hooking = hooking;
    this.pruneTimer ??= outsideCallers(() =>
      setInterval(() => this.own.forEach((one) => void this.prune(one)), PRUNE_EVERY_MS).unref(),
    );
    return database;
  }

  /** Resolves with its part of the boot line, unless it is not fenced. */
  private async prepare(database: Database): Promise<string | undefined> {
    const { library } = database.client;
    try {
      const prepared = database.hooked.then(() => database.prepare());
      const answer = await within(BOOT_MS, Promise.all([prepared]));
      if (!answer) throw new Error(`no answer within ${BOOT_MS} ms`);
      const [table] = answer;
      if (!table) return `${library} (read-only)`;
      if (table.others.length > 0) {
        this.logger.warn(
          `Fencing uses ${table.name}, and not ${table.others.join(', ')}. An instance of an earlier release that uses another table is not fenced against this one.`,
        );
      }
      await within(PRUNE_AT_BOOT_MS, this.prune(database));
      return `${library} (${table.name})`;
    } catch (error) {
      const { message } = error as Error;
      if (error instanceof UnreachableError) {
        database.isReachable = false;
        if (this.named.has(database)) throw new LockConfigError(notFenced(library, message));
        this.warnUnreachable(library, message);
        return undefined;
      }
      if (error instanceof LockConfigError) throw error;
      this.logger.warn(
        `${library} did not answer, so its fence table is left for later: ${message}`,
      );
      return `${library} (not checked yet)`;
    }
  }

  private async prune(database: Database): Promise<void> {
    try {
      for (const call of this.running.toArray())
        await call.refreshOldClaims(database, PRUNE_EVERY_MS);
      await database.prune(() => this.phase !== 'closed');
    } catch (error) {
      // The app may have closed its pool, and a replica has nothing to prune.
      if (!isDenial(error)) return;
      this.logger.warn(`Old rows of the fence table can't be deleted: ${quote(String(error))}`);
    }
  }

  private warnUnreachable(library: string, cure: string): void {
    if (this.unreachable.has(library)) return;
    this.unreachable.add(library);
    this.logger.warn(notFenced(library, cure));
  }

  /** Work that outlasts the shutdown has lost its lock, and needs the fence most of all. */
  private detachIfIdle(): void {
    if (this.running.size > 0) return;
    for (const database of this.own) database.removeOwner(this);
    this.hasDatabases = false;
  }
}

function clientOf(option: string, given: unknown): Client {
  const found = recognise(given);
  if (found && 'hook' in found) return found;
  if (found) throw new LockConfigError(notFenced(found.library, found.cure));
  // The value is not shown, as a URL would carry its password.
  throw new LockConfigError(
    `${option} takes a pool of pg or mysql2, or the client of TypeORM, Prisma, Drizzle, Kysely, ` +
      'Knex, Sequelize or MikroORM.',
  );
}

function isDenial(error: unknown): boolean {
  return [POSTGRES, MYSQL].some((dialect) => dialect.diagnose(Object(error)) === 'denied');
}

function notFenced(library: string, cure: string): string {
  return `Writes through ${library} are not fenced. ${cure}`;
}

/** Without calling a getter. */
function fieldsOf(candidate: object): PropertyDescriptor[] {
  try {
    return Object.values(Object.getOwnPropertyDescriptors(candidate));
  } catch {
    return [];
  }
}
