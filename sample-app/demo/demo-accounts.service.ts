import { randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { Injectable, type OnModuleInit } from '@nestjs/common';
import { WithLock } from 'nestjs-distributed-lock';
import { Database } from '../database/database.js';
import { migrate } from '../database/migrate.js';

export interface Deposit {
  read: number;
  wrote: number;
  /** The balance had changed since it was read, so this write erased somebody's deposit. */
  overwrote: boolean;
}

const PROVIDER_LATENCY_MS = 25;

/** Throwaway accounts in a table of their own, so that unlocked writes can't reach a wallet. */
@Injectable()
export class DemoAccountsService implements OnModuleInit {
  constructor(private readonly database: Database) {}

  onModuleInit(): Promise<void> {
    return migrate(this.database, 'demo', [
      'CREATE TABLE demo_accounts (id text PRIMARY KEY, balance integer NOT NULL DEFAULT 0)',
    ]);
  }

  async open(): Promise<string> {
    const accountId = `demo-${randomUUID()}`;
    await this.database.query('INSERT INTO demo_accounts (id) VALUES ($1)', [accountId]);
    return accountId;
  }

  /** Deletes the account and returns its last balance. */
  close(accountId: string): Promise<number> {
    return this.balanceFrom('DELETE FROM demo_accounts WHERE id = $1 RETURNING balance', accountId);
  }

  @WithLock('demo:#{accountId}', { idempotencyKey: '_requestId' })
  lockedDeposit(accountId: string, amount: number, _requestId?: string): Promise<Deposit> {
    return this.deposit(accountId, amount);
  }

  async deposit(accountId: string, amount: number): Promise<Deposit> {
    const read = await this.balanceFrom(
      'SELECT balance FROM demo_accounts WHERE id = $1',
      accountId,
    );
    await setTimeout(PROVIDER_LATENCY_MS);
    const wrote = read + amount;
    const replaced = await this.balanceFrom(
      `UPDATE demo_accounts SET balance = $2
       FROM (SELECT balance FROM demo_accounts WHERE id = $1 FOR UPDATE) AS previous
       WHERE id = $1 RETURNING previous.balance`,
      accountId,
      wrote,
    );
    return { read, wrote, overwrote: replaced !== read };
  }

  private async balanceFrom(sql: string, ...values: unknown[]): Promise<number> {
    const { rows } = await this.database.query<{ balance: number }>(sql, values);
    return rows[0]!.balance;
  }
}
