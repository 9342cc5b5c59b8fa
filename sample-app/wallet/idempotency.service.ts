import { BadRequestException, HttpException, HttpStatus, Injectable } from '@nestjs/common';
import { lockKey, LockService } from 'nestjs-distributed-lock';
import { Database, type Queryable } from '../database/database.js';
import { KeyReusedException } from './wallet.exceptions.js';

/** Call it in the payment's transaction, so that both are kept or neither. It returns `reply`. */
export type SaveReply = <T>(tx: Queryable, reply: T) => Promise<T>;

interface Reply {
  /** What was asked for, to tell a repeat from another request with the same key. */
  request: string;
  refused: boolean;
  body: unknown;
}

const REFUSED: number = HttpStatus.UNPROCESSABLE_ENTITY;

/** A repeat waits for the first request, which has waits of its own. */
const REPEAT_WAIT_MS = 30_000;

@Injectable()
export class IdempotencyService {
  constructor(
    private readonly locks: LockService,
    private readonly database: Database,
  ) {}

  /** Runs `pay`, unless the key has a reply already. Without a key, it always runs. */
  async once<T>(
    key: string | undefined,
    input: unknown[],
    pay: (save: SaveReply) => Promise<T>,
  ): Promise<T> {
    if (key === undefined) return pay(async (_tx, reply) => reply);
    if (!/^[ -~]{1,255}$/.test(key)) {
      throw new BadRequestException('Idempotency-Key must be 1 to 255 ASCII characters');
    }
    const request = JSON.stringify(input);
    return this.locks.withLock(
      lockKey`request:${key}`,
      async () => {
        const first = await this.find(key);
        return first ? (replay(first, request) as T) : this.payAndSave(key, request, pay);
      },
      { waitMs: REPEAT_WAIT_MS, template: 'request:#{key}' },
    );
  }

  /** A refusal is final too. After any other failure nothing is saved, and a repeat tries again. */
  private async payAndSave<T>(
    key: string,
    request: string,
    pay: (save: SaveReply) => Promise<T>,
  ): Promise<T> {
    try {
      return await pay(async (tx, body) => {
        await this.save(tx, key, { request, refused: false, body });
        return body;
      });
    } catch (error) {
      if (error instanceof HttpException && error.getStatus() === REFUSED) {
        await this.save(this.database, key, { request, refused: true, body: error.getResponse() });
      }
      throw error;
    }
  }

  private async find(key: string): Promise<Reply | undefined> {
    const { rows } = await this.database.query<Reply>(
      'SELECT request, refused, body FROM replies WHERE idempotency_key = $1',
      [key],
    );
    return rows[0];
  }

  private async save(tx: Queryable, key: string, { request, refused, body }: Reply): Promise<void> {
    await tx.query(
      'INSERT INTO replies (idempotency_key, request, refused, body) VALUES ($1, $2, $3, $4)',
      [key, request, refused, body],
    );
  }
}

function replay(first: Reply, request: string): unknown {
  if (first.request !== request) throw new KeyReusedException();
  if (first.refused) throw new HttpException(first.body as object, REFUSED);
  return first.body;
}
