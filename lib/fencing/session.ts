import { LockError } from '../core/errors.js';
import { claim, pin } from './claim.js';
import { commit, rewrite, storeRecords } from './commit.js';
import type { Database } from './database.js';
import { noTransaction } from './explicit/refusals.js';
import { type Connection, contexts, currentCall, type FencedCall } from './fenced-call.js';
import { type Claim, type FencedHold, turnsOf } from './fenced-hold.js';
import { isAnswer, type Status, type Wire } from './sql/dialect.js';
import { type Plan, planOf } from './sql/plan.js';
import { type Statement, Transaction } from './transaction.js';

const NO_CLAIMS = { claims: [], isSent: false };
const LOCK_TABLES = /^\s*lock\s+table/i;

/** A statement, with what it does and what it runs under. */
interface Request<R> {
  readonly statement: Statement<R>;
  readonly plan: Plan;
  readonly call: FencedCall | undefined;
  readonly holds: readonly FencedHold[];
}

/** One wrapped connection. It runs the app's statements in order, with the fence's between them. */
export class Session implements Connection {
  /** Since its last claim, no statement can have changed its role or another setting. */
  hasOwnSettings = false;
  /** Set from a hold's first statement in a transaction, until that ends. */
  private transaction: Transaction | undefined;
  /** A transaction that the app knows nothing of is still open, after its statement failed. */
  private mustRollBack = false;
  private mayHaveLockedTables = false;
  /** What MySQL's `ROW_COUNT()` would give, had the check not run since. */
  private rowCount: unknown;
  private waiting = 0;
  private last: Promise<unknown> = Promise.resolve();

  constructor(
    readonly database: Database,
    readonly wire: Wire,
  ) {}

  get isBusy(): boolean {
    return this.waiting > 0;
  }

  /** Whether the running code's next statement goes to `execute`, or straight to the driver. */
  get intercepts(): boolean {
    if (this.waiting > 0 || this.transaction) return true;
    const context = contexts.getStore();
    if (context !== undefined && (typeof context === 'function' || currentCall())) return true;
    this.hasOwnSettings = false;
    return false;
  }

  /** For a statement that goes straight to a MySQL driver. */
  notePassed(sql: string): void {
    this.rowCount = undefined;
    this.mayHaveLockedTables ||= LOCK_TABLES.test(sql);
  }

  execute<R>(statement: Statement<R>): Promise<R> {
    const context = contexts.getStore();
    if (typeof context === 'function') {
      return this.enqueue(() => context(this).then(() => statement.send()));
    }
    const call = currentCall();
    const plan = planOf(statement.sql, this.wire.dialect.name);
    const holds = call ? this.holdsOf(call, plan) : [];
    if (holds.length === 0) return this.enqueue(() => this.run({ statement, plan, holds, call }));

    let finish!: () => void;
    const finished = new Promise<void>((resolve) => (finish = resolve));
    for (const hold of holds) hold.statements.add(finished);
    const done = (): void => {
      for (const hold of holds) hold.statements.delete(finished);
      finish();
    };
    // A read needs the lock no longer once it is on its way, and a cursor may stay open for long.
    const isRead = plan.kind === 'data' && plan.effect === 'none' && !plan.commits;
    const onSend = isRead ? done : undefined;
    const result = this.enqueue(() => this.run({ statement, plan, holds, call }, onSend));
    result.then(done, done);
    return result;
  }

  /** In an errand: runs a statement of the library's own as one of the call's. */
  queryFor(call: FencedCall, sql: string): Promise<string[]> {
    const plan = planOf(sql, this.wire.dialect.name);
    const statement = { sql, send: () => this.wire.query(sql) };
    return this.run({ statement, plan, call, holds: this.holdsOf(call, plan) });
  }

  /** Runs `action` after the statements given so far, and before any later one. */
  enqueue<T>(action: () => Promise<T>): Promise<T> {
    this.waiting++;
    const result = this.last.then(action);
    // The app hears of a failure at once, since after a timeout the statement may still be running.
    const leave = (): number => this.waiting--;
    const finish = (): unknown => (this.mustRollBack ? this.rollBack().then(leave) : leave());
    this.last = result.then(finish, finish);
    return result;
  }

  /** Resolves `true` if the connection was free to show whether its transaction is still open. */
  async ping(): Promise<boolean> {
    if (this.isBusy) return false;
    await this.enqueue(async () => {
      try {
        if ((await this.status()) === 'open') await this.wire.query('SELECT 1');
      } catch {
        this.transaction?.end(false);
      }
    });
    return true;
  }

  pinLater(transaction: Transaction, one: Claim): Promise<void> {
    return this.enqueue(async () => {
      const isOpen = (await this.status()) === 'open' && one.transactions.has(transaction);
      if (isOpen) await pin(transaction, [one]);
    });
  }

  /** Never rejects: on a broken connection the transaction is gone anyway. */
  async rollBack(): Promise<void> {
    this.mustRollBack = false;
    try {
      if ((await this.wire.status()) !== 'idle') await this.wire.query('ROLLBACK');
    } catch {}
    this.forgetTransaction();
  }

  /** Also catches up with a transaction that an error or a reset has ended. */
  status(): Status | Promise<Status> {
    const status = this.wire.status();
    return typeof status === 'string' ? this.catchUp(status) : status.then((s) => this.catchUp(s));
  }

  private catchUp(status: Status): Status {
    if (status === 'idle') this.forgetTransaction();
    if (status === 'failed') this.transaction?.rollBackTo();
    return status;
  }

  private holdsOf(call: FencedCall, { effect }: Plan): FencedHold[] {
    const holds = call.holdsFor(effect).filter((hold) => this.database.fences(hold));
    if (holds.length > 0) for (const enclosing of call.chain()) enclosing.hasTouched = true;
    return holds;
  }

  private async run<R>(request: Request<R>, onSend?: () => void): Promise<R> {
    const { statement, plan, call, holds } = request;
    this.keepRowCount(statement);
    const calls = this.transaction?.calls;
    try {
      if (plan.kind === 'setting' && !plan.configures) return await statement.send();
      const status = await this.status();
      if (plan.kind === 'data' || plan.effect !== 'none') {
        for (const { refusal } of holds) if (refusal) throw refusal;
        call?.throwIfStopped();
      }
      if (status === 'idle') return await this.runOutside(request, onSend);
      return await this.runInside(request, status, onSend);
    } catch (error) {
      if (call && this.wire.dialect.diagnose(error) === 'conflict') call.hasConflicted = true;
      if (error instanceof LockError) {
        call?.markRefused();
        if (plan.kind === 'commit') for (const other of calls ?? []) other.markRefused();
      }
      throw error;
    } finally {
      if (plan.maySet) this.hasOwnSettings = false;
      this.mayHaveLockedTables ||=
        this.wire.dialect.name === 'mysql' && LOCK_TABLES.test(statement.sql);
    }
  }

  private async runOutside<R>(request: Request<R>, onSend?: () => void): Promise<R> {
    const { statement, plan, call } = request;
    if (call?.isExplicit) throw noTransaction();
    if (plan.kind === 'begin') return this.begin(request);
    // MySQL's SET TRANSACTION is for the next transaction, which must not be the claim's.
    if (plan.configures && plan.kind === 'setting') await this.claimFor(request).catch(() => {});
    // A BEGIN of ours would end MySQL's LOCK TABLES.
    const hasLockedTables = this.mayHaveLockedTables && (await this.hasLockedTables());
    const isFenced = plan.kind === 'data' && !hasLockedTables;
    const isWrite = plan.effect !== 'none' || plan.commits !== undefined;
    const begin = isWrite ? this.own('BEGIN') : undefined;
    const { claims, isSent } = isFenced ? await this.claimFor(request, begin) : NO_CLAIMS;
    onSend?.();
    if (claims.length === 0 || !begin) {
      if (hasLockedTables && plan.effect !== 'none') call?.markStored();
      return statement.send();
    }
    if (!isSent) await begin.send();
    return plan.configures ? this.writeAfterCheck(request, claims) : this.write(request, claims);
  }

  /** A BEGIN that fails makes some libraries leak the connection, so the next statement is refused. */
  private async begin<R>(request: Request<R>): Promise<R> {
    const { statement, plan } = request;
    let sent: { result: R } | undefined;
    let claims: Claim[] = [];
    try {
      claims = await this.claimsOf(request);
      const missing = claims.filter((one) => !one.isMade);
      const next = plan.isSeveral ? undefined : statement;
      if (missing.length > 0) sent = await claim(this, missing, next);
    } catch (error) {
      if (plan.effect !== 'none') throw error;
    }
    const result = sent ? sent.result : await statement.send();
    await this.open(request, claims);
    return result;
  }

  /** A write outside a transaction runs in one of ours, which has begun, so that it can be checked. */
  private async write<R>(request: Request<R>, claims: Claim[]): Promise<R> {
    const { statement, plan } = request;
    this.mustRollBack = true;
    await this.open(request, claims);
    let result: R;
    try {
      result = await this.sendInside(request, this.transaction!, claims);
    } catch (error) {
      const failure = this.wire.dialect.diagnose(error);
      if (failure === 'no-transaction-allowed' && !plan.isSeveral && !statement.isStream) {
        await this.rollBack();
        await this.wire.query('BEGIN');
        return this.writeAfterCheck(request, claims);
      }
      // MySQL would have kept the statements before the one that failed.
      const keepsPart = plan.isSeveral && !plan.commits && this.wire.dialect.name === 'mysql';
      if (keepsPart && isAnswer(error)) await this.commitOwn();
      throw error;
    }
    // A write that has outlasted a call which returned is background work after all.
    for (const one of claims.filter(
      ({ hold }) => hold.isOver && !request.call!.holdsFor(plan.effect).includes(hold),
    ))
      this.transaction?.leave(one);
    if (!plan.begins) await this.commitOwn(plan.effect === 'call');
    this.mustRollBack = false;
    const { affectedRows, numAffectedRows } = Object(result);
    this.rowCount = affectedRows ?? numAffectedRows;
    return result;
  }

  /** For a write that can't run in the transaction that we have begun. */
  private async writeAfterCheck<R>(request: Request<R>, claims: Claim[]): Promise<R> {
    await this.open({ ...request, plan: { kind: 'begin', effect: 'none' } }, claims);
    await storeRecords(this.transaction!, request.call);
    await this.commitOwn();
    request.call!.markStored();
    for (const one of claims) one.owesWrite = true;
    const result = await request.statement.send();
    if (request.plan.begins) await this.open(request, claims);
    return result;
  }

  private async commitOwn(isCall = false): Promise<void> {
    if ((await this.status()) !== 'idle') await this.commit(this.own('COMMIT'), isCall);
  }

  private own(sql: string): Statement<unknown> {
    const { wire } = this;
    const sendAfter = async (prefix: string): Promise<{ rows: string[]; result: unknown }> => {
      return { rows: await wire.query(`${prefix}; ${sql}`), result: undefined };
    };
    return {
      sql,
      send: () => wire.query(sql),
      ...(wire.dialect.name === 'postgres' && { sendAfter }),
    };
  }

  private async runInside<R>(request: Request<R>, status: Status, onSend?: () => void): Promise<R> {
    const { statement, plan, call } = request;
    const isImplicitCommit = plan.kind === 'begin' && this.wire.dialect.name === 'mysql';
    if (plan.kind === 'rollback' || plan.kind === 'commit' || isImplicitCommit) {
      const { claims = [], pins = [] } = this.transaction ?? {};
      const isCommit = plan.kind !== 'rollback' && status === 'open';
      const result = await (isCommit ? this.commit(statement) : statement.send());
      this.forgetTransaction();
      const held = claims.filter(({ hold }) => request.holds.includes(hold));
      if (plan.begins || isImplicitCommit) await this.open(request, held);
      // While it had the row locked, the hold's other connections committed without writing it.
      else for (const one of pins) if (one.owesWrite && !isCommit) await rewrite(this, one);
      return result;
    }

    const needsClaims = status === 'open' && plan.kind !== 'setting';
    const isQuiet = plan.kind !== 'data' && plan.effect === 'none';
    let claims: Claim[] = [];
    if (needsClaims && request.holds.length > 0 && (!isQuiet || plan.kind === 'savepoint')) {
      const transaction = (this.transaction ??= new Transaction(this));
      transaction.calls.add(call!);
      try {
        claims = await this.claimsOf(request);
        const fresh = claims.filter((one) => !one.transactions.has(transaction));
        if (fresh.length > 0) await pin(transaction, fresh);
      } catch (error) {
        if (!isQuiet || !(error instanceof LockError)) throw error;
      }
    }
    onSend?.();
    const { transaction } = this;
    if (!transaction || status === 'failed') {
      const result = await statement.send();
      if (plan.kind === 'rollback-to') transaction?.rollBackTo(plan.savepoint);
      return result;
    }
    return this.sendInside(request, transaction, claims);
  }

  private async sendInside<R>(
    request: Request<R>,
    transaction: Transaction,
    claims: Claim[],
  ): Promise<R> {
    const { statement, plan, call } = request;
    const isWrite = plan.effect !== 'none';
    if (plan.commits || call?.isExplicit || (statement.isStream && isWrite && this.mustRollBack)) {
      await pin(transaction, transaction.claims).catch((error: unknown) => {
        // As after a COMMIT that is refused.
        this.mustRollBack ||= plan.commits === 'surely';
        throw error;
      });
    }
    if (plan.commits) {
      await storeRecords(transaction, isWrite ? call : undefined);
      for (const writer of transaction.writers) writer.markStored();
      if (isWrite) call?.markStored();
      for (const one of transaction.claims) one.owesWrite = true;
    }
    const result = await statement.send();
    if (plan.maySet) this.hasOwnSettings = false;
    transaction.hasWritten ||= isWrite && plan.effect !== 'call' && Object(result).rowCount > 0;
    if (isWrite && claims.length > 0 && !storedNothing(plan, result)) transaction.addWriter(call!);
    if (plan.readOnly !== undefined) {
      transaction.isReadOnly = plan.readOnly && transaction.writers.length === 0;
    }
    if (plan.kind === 'savepoint') transaction.addSavepoint(plan.savepoint!);
    if (plan.kind === 'release') transaction.releaseSavepoint(plan.savepoint!);
    if (plan.kind === 'rollback-to') transaction.rollBackTo(plan.savepoint);
    if (plan.commits === 'surely') {
      this.forgetTransaction();
      if (plan.begins) await this.open(request, claims);
    }
    return result;
  }

  private async commit<R>(statement: Statement<R>, isCall = false): Promise<R> {
    const { transaction } = this;
    this.transaction = undefined;
    return transaction?.claims.length ? commit(transaction, statement, isCall) : statement.send();
  }

  /** A transaction has begun after these claims, so its snapshot can't be too old for them. */
  private async open({ plan, call }: Request<unknown>, claims: Claim[]): Promise<void> {
    if (claims.length === 0) return;
    const made = claims.filter((one) => one.isMade);
    const transaction = (this.transaction = new Transaction(this));
    transaction.isReadOnly = plan.readOnly ?? false;
    transaction.calls.add(call!);
    for (const one of made) transaction.join(one);
    if (plan.effect !== 'none' && (plan.kind === 'begin' || plan.begins)) {
      transaction.addWriter(call!);
    }
    // A commit that is under way did not know of this transaction, and may be writing the row.
    await turnsOf(made);
  }

  private forgetTransaction(): void {
    this.transaction?.end(false);
    this.transaction = undefined;
  }

  private async claimsOf({ holds }: Request<unknown>): Promise<Claim[]> {
    if (holds.length === 0) return [];
    const table = await this.database.findTable(this);
    return table ? holds.map((hold) => hold.claimOn(this.database, table)) : [];
  }

  /** Claims what is not claimed yet. On a read-only connection, that gives none. */
  private async claimFor(
    request: Request<unknown>,
    next?: Statement<unknown>,
  ): Promise<{ claims: Claim[]; isSent: boolean }> {
    const claims = await this.claimsOf(request);
    const isRead = request.plan.effect === 'none';
    const missing = claims.filter((one) => !one.isMade && !(isRead && one.readOnlyOn === this));
    const isSent = missing.length > 0 && (await claim(this, missing, next)) !== undefined;
    return { claims: claims.filter((one) => one.isMade), isSent };
  }

  /** Many statements end MySQL's LOCK TABLES, so this asks. While it lasts, ours is out of reach. */
  private async hasLockedTables(): Promise<boolean> {
    const { wire } = this;
    const { name } = await this.database.tableFor(this);
    return (this.mayHaveLockedTables = await wire.query(`SELECT 1 FROM ${name} LIMIT 0`).then(
      () => false,
      (error: unknown) => wire.dialect.diagnose(error) === 'read-only',
    ));
  }

  private keepRowCount(statement: Statement<unknown>): void {
    const { rowCount } = this;
    this.rowCount = undefined;
    if (rowCount === undefined || this.wire.dialect.name !== 'mysql') return;
    statement.sql = statement.sql.replace(
      /^(\s*select\s+)(row_count\(\))(\s+as\b|\s+\w+\s*;?\s*$)?/i,
      (_, select: string, name: string, alias?: string) =>
        `${select}${Number(rowCount)}${alias ?? ` AS \`${name}\``}`,
    );
  }
}

/** MySQL's drivers say so for an update that matched no row. */
function storedNothing({ effect }: Plan, result: unknown): boolean {
  return effect !== 'call' && Object(result).affectedRows === 0;
}
