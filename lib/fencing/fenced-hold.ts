import type { Hold } from '../core/call/call.js';
import { type LockError, StaleTokenError } from '../core/errors.js';
import type { Lease } from '../core/lease/lease.js';
import type { CallSettings } from '../core/options/call-settings.js';
import { quote } from '../core/options/keys.js';
import { within } from '../core/support/async.js';
import type { FenceRow, FenceTable } from './sql/dialect.js';
import { hashOf } from './table.js';

// How long the end of a call waits for each step of `settle`, before its keys are released.
const STATEMENTS_MS = 1000;
const KEEP_MS = 1000;
/** Without that write, the next holder would not notice that its snapshot is too old. */
const OWED_WRITE_MS = 5000;

/** What a hold asks of the database that has its claim. */
export interface ClaimDatabase {
  isCurrent(claim: Claim): Promise<boolean>;
  touch(claim: Claim): Promise<void>;
}

/** What a hold asks of an open transaction in which it has run a statement. */
export interface OpenTransaction {
  keep(claim: Claim): Promise<void>;
  ping(): Promise<boolean>;
  hasWritesFor(recordHash: string): boolean;
}

/** One grant of an exclusive lock, as the databases know it. Nested calls share it. */
export class FencedHold {
  readonly key: string;
  /** The key that the caller knows, which is another if this one is folded. */
  readonly typedKey: string;
  readonly token: number;
  readonly settings: CallSettings;
  /** Once set, every statement under this hold is refused with it. */
  refusal: LockError | undefined;
  /** The calls that are running under it. */
  calls = 0;
  /** Its last call has ended, and has stopped waiting for its statements. */
  isOver = false;
  /** By the identity of each fence table. */
  readonly claims = new Map<string, Claim>();
  /** Statements that have been given to a driver, and may still need the lock. */
  readonly statements = new Set<Promise<unknown>>();

  private cachedHash: string | undefined;
  /** Whether the work had let go of the key when its last call ended. */
  private endedEarly: boolean | undefined;

  /** `owner` is the engine's fencing, which a database must know to fence this hold. */
  constructor(
    readonly owner: { readonly keyPrefix: string },
    private readonly root: Hold,
  ) {
    this.key = root.key;
    this.typedKey = root.typed.key;
    this.token = root.token;
    this.settings = root.call.settings;
  }

  get hash(): string {
    return (this.cachedHash ??= hashOf(this.owner.keyPrefix + this.key));
  }

  /** The work has released the key or handed it over, and goes on without it. */
  get wasGivenUp(): boolean {
    return this.endedEarly ?? (this.root.state === 'ended' && !this.root.nested?.size);
  }

  /** The open transactions in which it has run a statement. */
  get transactions(): OpenTransaction[] {
    return [...this.claims.values()].flatMap((claim) => [...claim.transactions]);
  }

  /** Whether the lock is held, as far as this process knows. */
  get isHeld(): boolean {
    this.lease?.verify(performance.now());
    return this.lease?.isLive ?? false;
  }

  /** Whether the lock is held, as the store says now. */
  async confirm(): Promise<boolean> {
    return this.isHeld && !(await this.lease!.extend(1)) && this.isHeld;
  }

  claimOn(database: ClaimDatabase, table: FenceTable): Claim {
    let claim = this.claims.get(table.identity);
    if (!claim) this.claims.set(table.identity, (claim = new Claim(this, database)));
    return claim;
  }

  /** Names, in other callers' timeouts, who keeps this holder waiting. Without `label`, nobody does. */
  blame(label?: string): void {
    this.lease?.blame(label);
  }

  /** Stops the holder. Its lock counts as lost, so that it is not passed on with a stale token. */
  refuse(error: LockError): LockError {
    this.refusal ??= error;
    this.lease?.lose('the database refused it', error);
    return this.refusal;
  }

  overtaken(cause?: unknown): LockError {
    const message = `A later holder of ${quote(this.typedKey)} has been to the database, which stores nothing more of this one. Take the lock again and repeat the work.`;
    return this.refuse(new StaleTokenError(message, { key: this.typedKey, cause }));
  }

  /** A call begins. A nested one may do so after all earlier ones have ended. */
  enter(): void {
    this.calls++;
    this.isOver = false;
  }

  /** A call ends. Says whether it was the last one. */
  leave(): boolean {
    if (--this.calls > 0) return false;
    this.endedEarly = this.wasGivenUp;
    return true;
  }

  get isSettled(): boolean {
    return this.statements.size === 0 && [...this.claims.values()].every((one) => one.isSettled);
  }

  /**
   * Before the release: lets statements finish, writes the rows that are owed, and has the next holder
   * wait for open transactions. No step uses up the time of a later one.
   */
  async settle(work: 'ended' | 'refused' | 'abandoned'): Promise<void> {
    if (work !== 'abandoned') await within(STATEMENTS_MS, Promise.allSettled(this.statements));
    this.isOver = this.calls === 0;
    const settleClaim = async (claim: Claim): Promise<void> => {
      // First, since the open transaction's own write of the row may yet be rolled back.
      if (claim.owesWrite && !claim.pinnedBy)
        await within(OWED_WRITE_MS, Promise.allSettled([claim.database.touch(claim)]));
      const [open] = claim.transactions;
      if (open && !claim.pinnedBy && work === 'ended') await within(KEEP_MS, open.keep(claim));
    };
    await Promise.allSettled([...this.claims.values()].map(settleClaim));
  }

  /** Asks each database whether a later holder has claimed. An open transaction will, at its commit. */
  async verify(): Promise<LockError | undefined> {
    const claims = [...this.claims.values()].filter(
      (claim) => claim.isCommitted && claim.transactions.size === 0,
    );
    const answers = await Promise.all(claims.map((claim) => claim.database.isCurrent(claim)));
    return answers.every(Boolean) ? undefined : this.overtaken();
  }

  /** A lease that has been passed on to the next caller has another token. */
  private get lease(): Lease | undefined {
    return this.root.lease!.token === this.token ? this.root.lease : undefined;
  }
}

/** One hold's token in one fence table. */
export class Claim implements FenceRow {
  readonly hash: string;
  readonly token: number;
  /** The token has been committed to the row. */
  isCommitted = false;
  /** The open transaction that has the row locked. While it lasts, no other holder can claim. */
  pinnedBy: OpenTransaction | undefined;
  /** The open transactions in which the hold has run a statement. */
  readonly transactions = new Set<OpenTransaction>();
  /** The row's version before a claim that is not committed. If that is undone, it must be back. */
  replaced: string | undefined;
  /** How many of the hold's commits have written the row. */
  commits = 0;
  /** Something has been committed since the row was last written, which a snapshot must not miss. */
  owesWrite = false;
  /** The connection on which the claim was last refused as a write. */
  readOnlyOn: object | undefined;
  /** The end of the queue of those who use the row. */
  turn: Promise<unknown> | undefined;

  constructor(
    readonly hold: FencedHold,
    readonly database: ClaimDatabase,
  ) {
    this.hash = hold.hash;
    this.token = hold.token;
  }

  get isMade(): boolean {
    return this.isCommitted || this.pinnedBy !== undefined;
  }

  /** Unless an open transaction would be refused if the next holder claimed now, or a write is owed. */
  get isSettled(): boolean {
    return this.pinnedBy !== undefined || (this.transactions.size === 0 && !this.owesWrite);
  }
}

/** Runs `action` when no other connection is claiming or committing with one of these claims. */
export function inTurn<T>(claims: readonly Claim[], action: () => Promise<T>): Promise<T> {
  const result = turnsOf(claims)?.then(action) ?? action();
  const end = (): void => {
    for (const claim of claims) if (claim.turn === turn) claim.turn = undefined;
  };
  const turn = result.then(end, end);
  for (const claim of claims) claim.turn = turn;
  return result;
}

/** Resolves when those who use these claims now have finished. Nothing if nobody does. */
export function turnsOf(claims: readonly Claim[]): Promise<unknown> | undefined {
  const inUse = claims.filter((claim) => claim.turn !== undefined);
  return inUse.length > 0 ? Promise.all(inUse.map((claim) => claim.turn!)) : undefined;
}
