import { LockConfigError } from '../../core/errors.js';
import type { FenceTransaction } from '../../core/lock.js';
import type { FenceDialect } from '../table.js';

/** Runs one statement, which has no parameters, in the caller's transaction. */
export type RunSql = (sql: string) => PromiseLike<unknown>;

export interface Transaction {
  dialect: FenceDialect;
  run: RunSql;
  /** The savepoints that the caller's library has open, as far as they are known. */
  savepoints: string[];
  /** Its function takes no statement, as in `postgres: async () => {}`. */
  isStub?: boolean;
}

/** The members by which the kinds of transaction are told apart. */
interface Members extends Partial<Record<FenceDialect | 'query', RunSql>> {
  /** A `pg` client has this, and its pool does not. */
  escapeLiteral?: unknown;
  /** Both of mysql2's interfaces have `escapeId`. Only the one with callbacks has `promise`. */
  escapeId?: unknown;
  promise?: unknown;
  /** TypeORM's data source, under its names from 1.0 on and before. */
  dataSource?: { options?: { type?: string } };
  connection?: { options?: { type?: string } };
  /** A TypeORM query runner counts its nested transactions, and a manager has a query runner. */
  transactionDepth?: number;
  queryRunner?: Members;
}

const TYPEORM_DIALECTS: Partial<Record<string, FenceDialect>> = {
  postgres: 'postgres',
  mysql: 'mysql',
  mariadb: 'mysql',
};

export function adapt(tx: FenceTransaction): Transaction {
  const members = (tx ?? {}) as Members;
  const named = (['postgres', 'mysql'] as const).find((name) => members[name]);
  const dialect = named ?? dialectOf(members);
  const method = members[named ?? 'query'];
  if (!dialect || typeof method !== 'function') {
    throw new LockConfigError(
      'fence(tx) takes an open transaction, not a pool or a DataSource: a pg client, a ' +
        'mysql2/promise connection, the manager that TypeORM passes to transaction(), or a MongoDB ' +
        'session. With another library, pass { postgres: (sql) => … } or { mysql: (sql) => … }, ' +
        'with a function that runs sql in the transaction.',
    );
  }
  const run: RunSql = (sql) => {
    const result = method.call(tx, sql);
    if (typeof result?.then !== 'function') throw notRun();
    return result;
  };
  return { dialect, run, savepoints: savepointsOf(members), isStub: method.length === 0 };
}

/**
 * An async function gives a promise even if it has only built its statement, or has not waited for
 * it. One that passes on no answer must at least have waited: no reply comes within one tick.
 */
export function requireAnswers(tx: Transaction): Transaction {
  const run: RunSql = async (sql) => {
    let hasWaited = false;
    queueMicrotask(() => process.nextTick(() => (hasWaited = true)));
    const answer = (await tx.run(sql)) as { execute?: unknown } | null | undefined;
    if ((answer === undefined && !hasWaited) || typeof answer?.execute === 'function')
      throw notRun();
    return answer;
  };
  return { ...tx, run };
}

function notRun(): LockConfigError {
  return new LockConfigError(
    'The function given to fence() must run the statement and return its promise, which resolves ' +
      "with the database's answer: (sql) => tx.execute(sql), with no braces around the body.",
  );
}

/** If TypeORM misses one of these, it puts the connection back in its pool without a rollback. */
function savepointsOf(tx: Members): string[] {
  const { transactionDepth = 1 } = tx.queryRunner ?? tx;
  return Array.from({ length: transactionDepth - 1 }, (_, i) => `typeorm_${i + 1}`);
}

function dialectOf(tx: Members): FenceDialect | undefined {
  if (tx.escapeLiteral) return 'postgres';
  if (tx.escapeId && !tx.promise) return 'mysql';
  return TYPEORM_DIALECTS[(tx.dataSource ?? tx.connection)?.options?.type ?? ''];
}
