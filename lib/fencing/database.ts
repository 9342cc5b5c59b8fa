import { LockConfigError, LockUnavailableError } from '../core/errors.js';
import { outsideCallers, within } from '../core/support/async.js';
import { Patches } from './clients/patches.js';
import { readTokens, rewrite } from './commit.js';
import { type Connection, contexts, type TableSource } from './fenced-call.js';
import type { Claim, ClaimDatabase, FencedHold } from './fenced-hold.js';
import { type FenceTable, isAnswer, type TableSetUp, type Wire } from './sql/dialect.js';

/** A deleted row refuses nobody, so no paused process may outlast this. */
const KEEP_DAYS = 30;
const ROWS_A_PAGE = 100;
/** How long a statement in a transaction waits for another connection to find the table. */
const FIND_MS = 1000;

/** A database client whose connections can be reached. */
export interface Client {
  readonly library: string;
  /** The same for every object that leads to these connections. */
  readonly key: object;
  readonly poolSize?: number;
  /** Has every connection wrapped before the app gets it. Throws if the library has moved them. */
  hook(database: Database): void | Promise<void>;
  /** Runs a statement on the primary, in the way that the app would. */
  query(sql: string): unknown;
}

/** The library's statements do not pass the hook, or its driver is not known. */
export class UnreachableError extends Error {
  constructor(reason: string, options?: { cause: unknown }) {
    super(`${reason} Call locks.fence(tx) first in each transaction.`, options);
  }
}

/** One of the app's database clients, with its wrapping and its fence table. Engines share it. */
export class Database implements ClaimDatabase, TableSource {
  /** The engines whose holds are fenced here. */
  readonly owners = new Set<object>();
  /** This one, and any other whose client leads to the same connections. */
  readonly clients = new Set<Database>([this]);
  readonly patches = new Patches();
  /** The connections that are claiming, and since when. */
  readonly claiming = new Map<Connection, number>();
  /** Resolves when the hook is in place. */
  readonly hooked: Promise<void>;
  /** Until the last engine has closed. */
  isHooked = true;
  /** Unless the boot has found otherwise. */
  isReachable = true;
  table: FenceTable | undefined;
  /** It had no table and could make none. It is asked again, since a replica can be promoted. */
  private readOnlyUntil = 0;

  constructor(readonly client: Client) {
    this.hooked = new Promise<void>((resolve) => resolve(client.hook(this))).catch((cause) => {
      throw new UnreachableError(`Its connections can't be reached: ${cause.message}.`, { cause });
    });
  }

  removeOwner(owner: object): void {
    this.owners.delete(owner);
    if (this.owners.size > 0) return;
    this.isHooked = false;
    this.patches.removeAll();
  }

  get poolSize(): number {
    return this.client.poolSize ?? 10;
  }

  fences(hold: FencedHold): boolean {
    for (const { owners } of this.clients) if (owners.has(hold.owner)) return true;
    return false;
  }

  /** Finds or creates the table, through the library's own way to a connection. */
  prepare(): Promise<FenceTable | undefined> {
    return this.borrow((session) => this.findTable(session));
  }

  /** Nothing if the table is missing and the connection is read-only, as a replica's is. */
  async findTable(session: Connection): Promise<FenceTable | undefined> {
    if (this.table || performance.now() < this.readOnlyUntil) return this.table;
    const { wire } = session;
    if ((await wire.status()) === 'idle') {
      this.table = await findOrCreate(wire);
      if (!this.table) this.readOnlyUntil = performance.now() + FIND_MS;
      return this.table;
    }
    // A table that this transaction made would go with its rollback.
    await within(FIND_MS, this.prepare());
    const table = this.table ?? (await wire.dialect.find(wire));
    return table || this.readOnlyUntil > 0 ? table : Promise.reject(noTable());
  }

  async tableFor(session: Connection): Promise<FenceTable> {
    return (await this.findTable(session)) ?? Promise.reject(noTable());
  }

  /** It has been dropped, as a test suite or a reset of the migrations does. */
  forgetTable(): void {
    this.table = undefined;
  }

  /** Whether no other holder's token has been committed since this claim. */
  isCurrent(claim: Claim): Promise<boolean> {
    return this.borrow(async (session) => {
      const tokens = await readTokens(session, await this.tableFor(session), [claim]);
      return (tokens.get(claim.hash) ?? claim.token) === claim.token;
    });
  }

  touch(claim: Claim): Promise<void> {
    return this.borrow((session) => rewrite(session, claim));
  }

  /** Deletes old rows, one at a time so that it can't deadlock, and gives up the connection often. */
  async prune(mayGoOn: () => boolean): Promise<void> {
    const table = this.table ?? (await this.prepare());
    if (!table) return;
    const { records } = table;
    const tables = [[table.name, `fenced_at < ${table.now} - INTERVAL '${KEEP_DAYS}' DAY`]];
    const hasRecords = await this.borrow(({ wire }) => wire.query(records.exists));
    if (hasRecords.length > 0) tables.push([records.name, records.isExpired]);
    for (const [name, isOld] of tables) {
      for (let after: string | undefined = ''; after !== undefined && mayGoOn();) {
        after = await this.borrow(async ({ wire }): Promise<string | undefined> => {
          const page = await wire.query(`SELECT key_hash FROM ${name}
WHERE key_hash > '${after}' AND ${isOld} ORDER BY key_hash LIMIT ${ROWS_A_PAGE}`);
          // What another program has put in the table must not become SQL.
          const hashes = page.filter((hash) => /^[\da-f]+$/.test(hash));
          for (const hash of hashes) {
            await wire.query(`DELETE FROM ${name} WHERE key_hash = '${hash}' AND ${isOld}`);
          }
          return hashes.at(-1);
        });
      }
    }
  }

  /** Runs `action` on a connection that is in no transaction. */
  borrow<T>(action: (session: Connection) => Promise<T>): Promise<T> {
    return outsideCallers(() =>
      this.inContext(async (session) => {
        if ((await session.status()) === 'idle') return action(session);
        throw new LockUnavailableError('The database connection is in a transaction.');
      }),
    );
  }

  /**
   * Has the library send a statement, and runs `action` on the connection that it picks for that. With
   * `typeorm-transactional`, that is the one of the caller's transaction.
   */
  async inContext<T>(action: (session: Connection) => Promise<T>): Promise<T> {
    let outcome: Promise<T> | undefined;
    const errand = async (session: Connection): Promise<void> => {
      // An error would make some pools drop the connection, and some libraries log it.
      await Promise.allSettled([(outcome ??= action(session))]);
    };
    await contexts
      .run(errand, async () => this.client.query('SELECT 1'))
      .catch((error: unknown) => {
        if (!outcome) throw error;
      });
    return outcome ?? Promise.reject(new UnreachableError('Its driver is not known.'));
  }
}

async function findOrCreate(wire: Wire): Promise<FenceTable | undefined> {
  const { dialect } = wire;
  let table = await dialect.find(wire);
  if (table) return table;
  const error: unknown = await wire.query(dialect.create).then(
    () => undefined,
    (cause: unknown) => cause,
  );
  // Of several instances that start at once, one creates it, and the others fail and then find it.
  table = await dialect.find(wire);
  if (table || (error && dialect.diagnose(error) === 'read-only')) return table;
  throw cannotCreate('Locks need a fence table (unless database is false)', error, dialect);
}

/** The error itself, if it is not the database's refusal. */
export function cannotCreate(need: string, cause: unknown, { create, grant }: TableSetUp): unknown {
  if (cause && !isAnswer(cause)) return cause;
  const reason = (cause as Error | undefined)?.message ?? 'the role may not use it';
  return new LockConfigError(
    `${need}, and could not create it: ${reason}. Run this as the database's owner:\n${create};\n${grant};`,
    { cause },
  );
}

function noTable(): LockUnavailableError {
  return new LockUnavailableError(
    'The fence table is missing, and this connection cannot make it.',
  );
}
