import { AsyncLocalStorage } from 'node:async_hooks';
import type { Call, GuardedCall, Outcome } from '../core/call/call.js';
import { type LockError, LockLostError, StaleTokenError } from '../core/errors.js';
import { within } from '../core/support/async.js';
import type { Claim, ClaimDatabase, FencedHold, OpenTransaction } from './fenced-hold.js';
import type { FenceTable, Status, Wire } from './sql/dialect.js';
import type { Effect } from './sql/plan.js';

/** How long a call that has lost its lock waits to hear whether it was overtaken. */
const VERIFY_MS = 1000;

/** A wrapped connection, as the fence's own statements use it. `Session` explains the members. */
export interface Connection {
  readonly wire: Wire;
  readonly database: TableSource;
  hasOwnSettings: boolean;
  status(): Status | Promise<Status>;
  rollBack(): Promise<void>;
  ping(): Promise<boolean>;
  pinLater(transaction: OpenTransaction, one: Claim): Promise<void>;
  queryFor(call: FencedCall, sql: string): Promise<string[]>;
}

/** What those statements use of the connection's `Database`. */
export interface TableSource {
  readonly table: FenceTable | undefined;
  readonly claiming: Map<Connection, number>;
  readonly poolSize: number;
  tableFor(session: Connection): Promise<FenceTable>;
  forgetTable(): void;
}

/** Work of the library's own, for the connection that the next statement in this context gets. */
export type Errand = (session: Connection) => Promise<void>;

/** What the running code's statements are under. Engines share it, since they can share a pool. */
export const contexts = new AsyncLocalStorage<FencedCall | Errand | undefined>();

/** A stored format, which docs/internals.md specifies. */
export interface IdempotencyRecord {
  readonly hash: string;
  readonly fingerprint: string;
  /** `{ "result": … }` in base64, `NOT_KEPT`, or `UNFINISHED`. */
  result: string;
  readonly keepMs: number;
  /** The next commit of the call's writes must store it. */
  isDue: boolean;
  /** The database that has committed it. */
  storedIn?: object;
}

/** Which statements in a call's async context are still fenced with its holds. */
type State =
  | { name: 'running' }
  /** None: what a call leaves running when it returns is background work. */
  | { name: 'returned' }
  /** It may have left half of its work running, as `Promise.all` does. That may still add rows. */
  | { name: 'threw'; until: number }
  /** All: it was refused, or its subscriber left while its work went on. */
  | { name: 'stopped'; at: number };

let callCount = 0;

/** One call's statements on the fenced databases, and what became of them. */
export class FencedCall implements GuardedCall {
  readonly id = ++callCount;
  /** The first refusal of a statement that ran under this call. */
  refusal: LockError | undefined;
  hasTouched = false;
  hasStored = false;
  /** The database has refused one of its statements over a row that changed after the snapshot. */
  hasConflicted = false;
  /** How many checks its statements have passed. */
  checks = 0;
  /** Its idempotency key's record, which its writes' first commit stores. */
  record: IdempotencyRecord | undefined;
  /** Its neighbours among the engine's running calls. */
  previous: FencedCall | undefined;
  next: FencedCall | undefined;

  private state: State = { name: 'running' };
  private isAbandoned = false;
  private parent: FencedCall | undefined;

  /** Without a `call`, it stands for one explicit `fence(tx)`. */
  constructor(
    private holds: readonly FencedHold[],
    private call?: Call,
    private readonly ready?: Promise<unknown>,
  ) {
    const parent = currentCall();
    // A locked call that is made later in a failed call's context, as by a timer, is no part of it.
    const state = parent?.state;
    const isLater = state?.name === 'stopped' && call !== undefined && call.startedAt > state.at;
    this.parent = state?.name === 'threw' || isLater ? parent!.enclosing : parent;
  }

  get waitMs(): number {
    return this.call?.settings.waitMs ?? 0;
  }

  hasUncommittedWritesFor({ hash }: IdempotencyRecord): boolean {
    return this.holds.flatMap((hold) => hold.transactions).some((open) => open.hasWritesFor(hash));
  }

  get isExplicit(): boolean {
    return this.call === undefined && this.state.name === 'running';
  }

  /** The nearest call around this one whose holds may still count. */
  get enclosing(): FencedCall | undefined {
    while (this.parent?.isOver) this.parent = this.parent.parent;
    return this.parent;
  }

  get isOver(): boolean {
    const { state } = this;
    return state.name === 'returned' || (state.name === 'threw' && performance.now() > state.until);
  }

  /** This call, and those around it. One whose key this call has waited for is no part of it. */
  chain(): FencedCall[] {
    const calls: FencedCall[] = [this];
    if (!this.enclosing) return calls;
    const byHash = new Map(this.holds.map((hold) => [hold.hash, hold]));
    for (let call: FencedCall | undefined = this.enclosing; call; call = call.enclosing) {
      if (call.holds.some((hold) => (byHash.get(hold.hash) ?? hold) !== hold)) continue;
      for (const hold of call.holds) byHash.set(hold.hash, hold);
      calls.push(call);
    }
    return calls;
  }

  /** The holds that a statement runs under. */
  holdsFor(effect: Effect): FencedHold[] {
    if (this.state.name === 'running' && !this.enclosing)
      return this.holds.filter((hold) => !hold.wasGivenUp);
    const mayChange = effect === 'call' || effect === 'change';
    const calls = this.chain().filter(({ state }) => mayChange || state.name !== 'threw');
    return [...new Set(calls.flatMap(({ holds }) => holds))].filter((hold) => !hold.wasGivenUp);
  }

  /** Throws if this call, or one around it, has ended by saying that nothing of it is stored. */
  throwIfStopped(): void {
    for (const { state, refusal } of this.chain()) {
      if (state.name === 'stopped' && refusal) throw (this.refusal ??= refusal);
    }
  }

  /** The work goes on after the call, so its later statements stay fenced. */
  abandon(): void {
    this.isAbandoned = true;
  }

  /** Runs a write that may turn out to send nothing, and asks the database if it did not. */
  async checkEvenIfUnchanged<T>(write: () => Promise<T>): Promise<T> {
    const { checks } = this;
    const result = await write();
    if (this.checks > checks) return result;
    const verdicts = await Promise.all(this.holdsFor('change').map((hold) => hold.verify()));
    const refusal = verdicts.find(Boolean);
    if (!refusal) return result;
    this.markRefused();
    throw refusal;
  }

  /** Keeps the rows of a call that has run for `ageMs` from being pruned. */
  async refreshOldClaims(database: ClaimDatabase, ageMs: number): Promise<void> {
    if (!this.call || performance.now() - this.call.startedAt < ageMs) return;
    for (const claim of this.holds.flatMap((hold) => [...hold.claims.values()])) {
      const isFree = claim.isCommitted && claim.transactions.size === 0;
      if (claim.database === database && isFree) await database.touch(claim).catch(() => {});
    }
  }

  markStored(): void {
    for (const call of this.chain()) call.hasStored = true;
  }

  /** Tells this call and those around it that a statement was refused, if it was for their holds. */
  markRefused(): void {
    let refusal: LockError | undefined;
    for (const call of this.chain().reverse()) {
      refusal ??= call.holds.find((hold) => hold.refusal)?.refusal;
      call.refusal ??= refusal;
    }
  }

  /** The work may catch a nested call's error, as `@OnEvent` does, and must not pass for whole. */
  markSkipped(loss: LockLostError): void {
    for (const one of this.chain())
      if (one.call?.loss === loss) one.refusal ??= nothingStored(loss);
  }

  async run<T>(work: () => Promise<T>): Promise<T> {
    let end: State = { name: 'returned' };
    for (const hold of this.holds) hold.enter();
    try {
      if (this.ready) await this.ready;
      return await contexts.run(this, work);
    } catch (error) {
      end = { name: 'threw', until: performance.now() + (this.call?.settings.leaseMs ?? 0) };
      // A call inside it was refused, and that call's siblings may still be about to write.
      if (error instanceof StaleTokenError && !this.hasStored) this.refusal ??= error;
      throw error;
    } finally {
      const isStopped = this.isAbandoned || this.refusal !== undefined;
      this.state = isStopped ? { name: 'stopped', at: performance.now() } : end;
      const last = this.holds.filter((hold) => hold.leave());
      const unsettled = this.call ? last.filter((hold) => !hold.isSettled) : [];
      if (unsettled.length > 0) {
        const work = this.isAbandoned ? 'abandoned' : isStopped ? 'refused' : 'ended';
        await Promise.all(unsettled.map((hold) => hold.settle(work)));
      }
      for (const hold of last) hold.isOver = hold.calls === 0;
    }
  }

  async judge<T>(outcome: Outcome<T>): Promise<Outcome<T> | undefined> {
    const { holds } = this;
    const { loss } = this.call!;
    // Timers and sockets that the work made keep its context alive.
    this.call = undefined;
    if (this.state.name === 'returned') this.holds = [];
    if (!this.hasTouched) return undefined;

    if (loss && !this.refusal && !this.hasStored && ('result' in outcome || this.hasConflicted)) {
      // A later holder can make an ORM find nothing to write, or the database refuse the write itself.
      const asked = within(VERIFY_MS, Promise.all(holds.map((hold) => hold.verify())));
      const verdicts = await asked.catch(() => undefined);
      this.refusal = verdicts ? verdicts.find(Boolean) : nothingStored(loss);
    }
    const error = 'error' in outcome ? outcome.error : undefined;
    const refusal = this.refusal ?? (error instanceof StaleTokenError ? error : undefined);
    if (refusal) return { error: this.hasStored ? partlyStored(refusal, outcome) : refusal };
    if (!loss || this.hasStored || !isCausedBy(error, loss)) return outcome;
    return { error: nothingStored(loss) };
  }
}

/** The innermost call whose holds may count for the running code. */
export function currentCall(): FencedCall | undefined {
  const context = contexts.getStore();
  if (!(context instanceof FencedCall)) return undefined;
  return context.isOver ? context.enclosing : context;
}

function nothingStored(loss: LockLostError): StaleTokenError {
  const message = `${loss.message} Nothing was stored, so the call can be repeated.`;
  return new StaleTokenError(message, { key: loss.key, cause: loss });
}

function partlyStored<T>(refusal: LockError, outcome: Outcome<T>): LockLostError {
  const message =
    'A part of this call was stored, and the rest was refused. Do not repeat it blindly: ' +
    'look at what it stored first.';
  const result = 'result' in outcome ? outcome.result : undefined;
  return new LockLostError(message, { key: refusal.key, cause: refusal, result });
}

/** `assertHeld` throws the loss itself, and an API that was given `lock.signal` wraps it. */
function isCausedBy(error: unknown, loss: LockLostError): boolean {
  return error === loss || (error instanceof Error && error.cause === loss);
}
