import type { Connection, FencedCall } from './fenced-call.js';
import type { Claim, OpenTransaction } from './fenced-hold.js';

/** One call of the driver by the app. */
export interface Statement<R> {
  sql: string;
  send(): Promise<R>;
  /** Sends `prefix` and the statement as one message, and also gives the prefix's rows. */
  sendAfter?(prefix: string): Promise<{ rows: string[]; result: R }>;
  /** The app gets its rows as they come, so it can be neither repeated nor taken back. */
  readonly isStream?: boolean;
}

/** What has happened in a transaction, in order, so that a rollback to a savepoint can undo it. */
type Entry =
  { savepoint: string } | { joined: Claim } | { pinned: Claim } | { writers: FencedCall[] };

/** An open transaction in which a hold has run a statement. */
export class Transaction implements OpenTransaction {
  isReadOnly = false;
  /** A statement is known to have changed a row. */
  hasWritten = false;
  /** The calls whose statements it has run. A refusal of its commit is theirs. */
  readonly calls = new Set<FencedCall>();
  /** Every claim that it has pinned, also if that has been undone. */
  readonly pins = new Set<Claim>();
  private entries: Entry[] = [];

  constructor(readonly session: Connection) {}

  /** The claims that its commit must check. Of holders that pinned one row in turn, that is the last. */
  get claims(): Claim[] {
    const joined = this.entries.filter((entry) => 'joined' in entry).map((entry) => entry.joined);
    if (this.pins.size === 0) return joined;
    const pinned = this.entries.filter((entry) => 'pinned' in entry).map((entry) => entry.pinned);
    const last = new Map(pinned.map((claim) => [claim.hash, claim]));
    return joined.filter((claim) => claim.pinnedBy !== this || last.get(claim.hash) === claim);
  }

  /** The calls whose writes its commit stores. */
  get writers(): FencedCall[] {
    const writers = new Set<FencedCall>();
    for (const entry of this.entries) {
      if ('writers' in entry) for (const writer of entry.writers) writers.add(writer);
    }
    return [...writers];
  }

  join(claim: Claim): void {
    if (claim.transactions.has(this)) return;
    claim.transactions.add(this);
    this.entries.push({ joined: claim });
  }

  leave(claim: Claim): void {
    claim.transactions.delete(this);
    this.entries = this.entries.filter((entry) => !('joined' in entry && entry.joined === claim));
  }

  pin(claim: Claim): void {
    claim.pinnedBy = this;
    this.pins.add(claim);
    this.entries.push({ pinned: claim });
  }

  /** The claim's hold has ended. Its next holder is to wait for this transaction. */
  keep(claim: Claim): Promise<void> {
    return this.session.pinLater(this, claim);
  }

  ping(): Promise<boolean> {
    return this.session.ping();
  }

  /** Whether its commit would store a write under this idempotency record. */
  hasWritesFor(recordHash: string): boolean {
    return this.writers.some(({ record }) => record?.hash === recordHash);
  }

  /** The calls around the writer are noted now, since they may have ended by the commit. */
  addWriter(writer: FencedCall): void {
    const last = this.entries.at(-1);
    if (last && 'writers' in last && last.writers[0] === writer) return;
    this.entries.push({ writers: writer.chain() });
  }

  addSavepoint(savepoint: string): void {
    this.entries.push({ savepoint });
  }

  releaseSavepoint(name: string): void {
    const later = this.entries.splice(Math.max(this.indexOf(name), 0));
    for (const entry of later) if (!('savepoint' in entry)) this.entries.push(entry);
  }

  /** Without a name, to the last savepoint. One that is not known is older than every entry. */
  rollBackTo(name?: string): void {
    this.dropFrom(this.indexOf(name) + 1);
  }

  end(isCommitted: boolean): void {
    for (const entry of this.entries) {
      if ('pinned' in entry && isCommitted) entry.pinned.isCommitted = true;
    }
    this.dropFrom(0);
  }

  private dropFrom(index: number): void {
    for (const entry of this.entries.splice(index)) {
      if ('joined' in entry) entry.joined.transactions.delete(this);
      if ('pinned' in entry) entry.pinned.pinnedBy = undefined;
    }
  }

  private indexOf(name: string | undefined): number {
    return this.entries.findLastIndex(
      (entry) => 'savepoint' in entry && (name === undefined || entry.savepoint === name),
    );
  }
}
