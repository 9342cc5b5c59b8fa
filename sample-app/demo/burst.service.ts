import { randomUUID } from 'node:crypto';
import { Injectable } from '@nestjs/common';
import { LockTimeoutError } from 'nestjs-distributed-lock';
import type { BurstDto } from './burst.dto.js';
import { type Deposit, DemoAccountsService } from './demo-accounts.service.js';
import { Timeline, type Times } from './timeline.js';

interface Trace {
  times: Times;
  /** Absent if the request gave up waiting for the lock. */
  deposit?: Deposit;
}

export interface Burst {
  /** The sum of the deposits that succeeded. Repeats count once. */
  expected: number;
  actual: number;
  requests: Trace[];
}

const AMOUNT = 1000;

@Injectable()
export class BurstService {
  constructor(private readonly accounts: DemoAccountsService) {}

  /** Makes all the deposits at once, into a new account. */
  async fire({ deposits, locked, repeated }: BurstDto): Promise<Burst> {
    const accountId = await this.accounts.open();
    const requestId = repeated ? randomUUID() : undefined;
    using timeline = new Timeline();
    const outcomes = await Promise.allSettled(
      Array.from({ length: deposits }, async (): Promise<Trace> => {
        const times: Times = {};
        const deposit = await timeline.record(times, () =>
          this.deposit(accountId, locked, requestId),
        );
        return { times, deposit };
      }),
    );
    const actual = await this.accounts.close(accountId);
    const requests = outcomes.map((outcome) => {
      if (outcome.status === 'rejected') throw outcome.reason;
      return outcome.value;
    });
    const answered = requests.filter((request) => request.deposit).length;
    const expected = (repeated ? Math.min(answered, 1) : answered) * AMOUNT;
    return { expected, actual, requests };
  }

  private async deposit(
    accountId: string,
    locked: boolean,
    requestId?: string,
  ): Promise<Deposit | undefined> {
    if (!locked) return this.accounts.deposit(accountId, AMOUNT);
    try {
      return await this.accounts.lockedDeposit(accountId, AMOUNT, requestId);
    } catch (error) {
      if (error instanceof LockTimeoutError) return undefined;
      throw error;
    }
  }
}
