import { Injectable } from '@nestjs/common';
import { Pool } from 'pg';

export interface Queryable {
  query<Row>(sql: string, values?: unknown[]): Promise<{ rows: Row[] }>;
}

/** `pg` returns a bigint as text. */
export type BigIntColumn = string;

/** What the wallet needs of PostgreSQL. */
@Injectable()
export class Database implements Queryable {
  constructor(private readonly pool: Pool) {}

  query<Row>(sql: string, values?: unknown[]): Promise<{ rows: Row[] }> {
    return this.pool.query<Row & object>(sql, values);
  }

  /** Commits if `work` returns, and rolls back if it throws. */
  async transaction<T>(work: (tx: Queryable) => Promise<T>): Promise<T> {
    const client = await this.pool.connect();
    try {
      await client.query('BEGIN');
      const result = await work(client);
      await client.query('COMMIT');
      client.release();
      return result;
    } catch (error) {
      await client.query('ROLLBACK').then(
        () => client.release(),
        (broken: Error) => client.release(broken),
      );
      throw error;
    }
  }
}
