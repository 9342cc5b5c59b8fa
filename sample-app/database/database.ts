export interface Queryable {
  query<Row>(sql: string, values?: unknown[]): Promise<{ rows: Row[] }>;
}

/** What the wallet needs of PostgreSQL, and the token to inject it by. */
export abstract class Database implements Queryable {
  abstract query<Row>(sql: string, values?: unknown[]): Promise<{ rows: Row[] }>;
  /** Commits if `work` returns, and rolls back if it throws. */
  abstract transaction<T>(work: (transaction: Queryable) => Promise<T>): Promise<T>;
  abstract close(): Promise<void>;
}
