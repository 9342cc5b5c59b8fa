import { Injectable } from '@nestjs/common';
import { type BigIntColumn, Database, type Queryable } from '../database/database.js';
import { BalanceLimitException, InsufficientFundsException } from './wallet.exceptions.js';
import type { Entry, EntryKind, Wallet } from './wallet.types.js';

const STATEMENT_LENGTH = 100;

@Injectable()
export class AccountsRepository {
  constructor(private readonly database: Database) {}

  /** Adds `amount`, which may be negative, to a balance and its entries. Hold the user's lock. */
  async book(tx: Queryable, kind: EntryKind, userId: number, amount: number): Promise<Wallet> {
    const balance = (await this.balance(userId, tx)) + amount;
    if (balance < 0) throw new InsufficientFundsException();
    if (!Number.isSafeInteger(balance)) throw new BalanceLimitException();
    await tx.query(
      `INSERT INTO accounts (user_id, balance) VALUES ($1, $2)
       ON CONFLICT (user_id) DO UPDATE SET balance = $2`,
      [userId, balance],
    );
    await tx.query('INSERT INTO entries (user_id, kind, amount) VALUES ($1, $2, $3)', [
      userId,
      kind,
      amount,
    ]);
    return { userId, balance };
  }

  async balance(userId: number, source: Queryable = this.database): Promise<number> {
    const { rows } = await source.query<{ balance: BigIntColumn }>(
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
