import { Injectable, type OnModuleInit } from '@nestjs/common';
import { Database } from '../database/database.js';
import { migrate } from '../database/migrate.js';
import { StaleTokenException } from './wallet.exceptions.js';
import { WALLET_SCHEMA } from './wallet.schema.js';
import type { Booking, Entry, EntryKind } from './wallet.types.js';

/** `pg` returns a bigint as text, and PGlite as a number. */
type BigIntColumn = string | number;

const STATEMENT_LENGTH = 100;

@Injectable()
export class AccountsRepository implements OnModuleInit {
  constructor(private readonly database: Database) {}

  onModuleInit(): Promise<void> {
    return migrate(this.database, 'wallet', WALLET_SCHEMA);
  }

  /**
   * Reads a balance in order to change it, opening the account if need be. The token is left in
   * the row, so from here on no earlier lock holder can write, however long it was paused.
   */
  async claim(userId: number, token: number): Promise<number> {
    const { rows } = await this.database.query<{ balance: BigIntColumn }>(
      `INSERT INTO accounts (user_id, fence) VALUES ($1, $2)
       ON CONFLICT (user_id) DO UPDATE SET fence = $2 WHERE accounts.fence <= $2
       RETURNING balance`,
      [userId, token],
    );
    if (!rows[0]) throw new StaleTokenException();
    return Number(rows[0].balance);
  }

  /** Writes all the bookings, or none if a later holder has claimed any of their rows. */
  book(kind: EntryKind, bookings: Booking[]): Promise<void> {
    // One order for all, so that not even holders of lost locks deadlock in the database.
    const ordered = bookings.toSorted((a, b) => a.wallet.userId - b.wallet.userId);
    return this.database.transaction(async (transaction) => {
      for (const { wallet, amount, token } of ordered) {
        const { rows } = await transaction.query(
          'UPDATE accounts SET balance = $3 WHERE user_id = $1 AND fence = $2 RETURNING user_id',
          [wallet.userId, token, wallet.balance],
        );
        if (!rows[0]) throw new StaleTokenException();
        await transaction.query('INSERT INTO entries (user_id, kind, amount) VALUES ($1, $2, $3)', [
          wallet.userId,
          kind,
          amount,
        ]);
      }
    });
  }

  async balance(userId: number): Promise<number> {
    const { rows } = await this.database.query<{ balance: BigIntColumn }>(
      'SELECT balance FROM accounts WHERE user_id = $1',
      [userId],
    );
    return Number(rows[0]?.balance ?? 0);
  }

  async latestEntries(userId: number): Promise<Entry[]> {
    const { rows } = await this.database.query<Omit<Entry, 'amount'> & { amount: BigIntColumn }>(
      `SELECT kind, amount, booked_at AS "bookedAt" FROM entries
       WHERE user_id = $1 ORDER BY id DESC LIMIT $2`,
      [userId, STATEMENT_LENGTH],
    );
    return rows.map((row) => ({ ...row, amount: Number(row.amount) }));
  }

  /** The users whose balance is not the sum of their entries. */
  async unbalanced(): Promise<number[]> {
    const { rows } = await this.database.query<{ user_id: BigIntColumn }>(
      `SELECT user_id FROM accounts LEFT JOIN entries USING (user_id)
       GROUP BY user_id, balance HAVING balance <> coalesce(sum(amount), 0) ORDER BY user_id`,
    );
    return rows.map((row) => Number(row.user_id));
  }
}
