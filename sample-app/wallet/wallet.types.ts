/** All money is in whole minor units, such as cents. */
export interface Wallet {
  userId: number;
  balance: number;
}

export interface Transfer {
  from: Wallet;
  to: Wallet;
}

export type EntryKind = 'deposit' | 'withdrawal' | 'transfer';

export interface Entry {
  kind: EntryKind;
  /** Negative for money that left. */
  amount: number;
  bookedAt: Date;
}

export interface Statement extends Wallet {
  /** The latest entries, newest first. */
  entries: Entry[];
}

/** A change to one wallet that is worked out, but not yet written. */
export interface Booking {
  /** The wallet as it will be. */
  wallet: Wallet;
  amount: number;
  /** The fencing token that the old balance was read with. */
  token: number;
}
