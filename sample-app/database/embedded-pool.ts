import { PGlite } from '@electric-sql/pglite';
import { Database, type Work } from './database.js';

/** PostgreSQL in this process's memory, through PGlite. */
export class EmbeddedDatabase extends Database {
  private readonly pglite = new PGlite();

  query<Row>(sql: string, values?: unknown[]): Promise<{ rows: Row[] }> {
    return this.pglite.query<Row>(sql, values);
  }

  close(): Promise<void> {
    return this.pglite.close();
  }

  protected runTransaction<T>(work: Work<T>): Promise<T> {
    return this.pglite.transaction(work);
  }
}
