import { HttpException, HttpStatus, Injectable } from '@nestjs/common';
import { Database } from '../database/database.js';
import { KeyReusedException } from './wallet.exceptions.js';

/**
 * What an earlier release answered to requests with an idempotency key. A new wallet needs none of
 * this. The table takes no more rows, so reading it needs no lock.
 */
@Injectable()
export class EarlierReplies {
  constructor(private readonly database: Database) {}

  /** Returns the reply to `request`, or throws its refusal. Nothing if the key has neither. */
  async replay<T>(key: string | undefined, request: unknown[]): Promise<T | undefined> {
    if (key === undefined) return undefined;
    const { rows } = await this.database.query<{ request: string; refused: boolean; body: T }>(
      'SELECT request, refused, body FROM replies WHERE idempotency_key = $1',
      [key],
    );
    const [reply] = rows;
    if (!reply) return undefined;
    if (reply.request !== JSON.stringify(request)) throw new KeyReusedException();
    if (reply.refused)
      throw new HttpException(reply.body as object, HttpStatus.UNPROCESSABLE_ENTITY);
    return reply.body;
  }
}
