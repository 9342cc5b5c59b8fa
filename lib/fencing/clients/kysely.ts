import type { Database } from '../database.js';
import { contexts } from '../fenced-call.js';
import { Session } from '../session.js';
import type { Dialect, Status, Wire } from '../sql/dialect.js';
import { MYSQL } from '../sql/mysql.js';
import { POSTGRES } from '../sql/postgres.js';
import type { Statement } from '../transaction.js';
import { PLAIN } from './mysql.js';
import type { Method } from './patches.js';

export const KYSELY_DIALECTS: Partial<Record<string, Dialect>> = {
  PostgresConnection: POSTGRES,
  MysqlConnection: MYSQL,
};

/** Kysely hides the driver, so the status follows from the statements, or has to be asked for. */
class KyselyWire implements Wire {
  readonly dropsRows = true;
  private known: Status | undefined;

  constructor(
    readonly dialect: Dialect,
    private readonly execute: Method,
  ) {}

  async status(): Promise<Status> {
    return (this.known ??= await (this.dialect === MYSQL ? this.askMysql() : this.askPostgres()));
  }

  async query(sql: string): Promise<string[]> {
    const { rows } = await this.send(rawQuery(sql));
    return rows.map((row: object) => String(Object.values(row)[0]));
  }

  async send(query: { sql: string }, ...rest: unknown[]): Promise<any> {
    const before = this.known;
    try {
      // The pool under Kysely may be wrapped as well, and must not fence the statement again.
      const result = await contexts.run(undefined, this.execute, query, ...rest);
      this.known = statusAfter(query.sql, before);
      return result;
    } catch (error) {
      this.known = undefined;
      throw error;
    }
  }

  /** For a statement whose reply is not seen. */
  pass(sql: string): void {
    if (this.known !== 'idle' || !PLAIN.test(sql)) this.known = undefined;
    // Asking would take PostgreSQL's snapshot, before the app has chosen its isolation level.
    if (BEGIN.test(sql)) this.known = 'open';
  }

  private askPostgres(): Promise<Status> {
    return this.query('SELECT CAST(now() = statement_timestamp() AS text)').then(
      ([isFirst]) => (isFirst === 'true' ? 'idle' : 'open'),
      (error) => (error.code === '25P02' ? 'failed' : Promise.reject(error)),
    );
  }

  /** A savepoint outlives its statement only in a transaction. */
  private async askMysql(): Promise<Status> {
    await this.query('SAVEPOINT nest_lock');
    return this.query('RELEASE SAVEPOINT nest_lock').then(
      () => 'open',
      (error) => (error.errno === 1305 ? 'idle' : Promise.reject(error)),
    );
  }
}

const BEGIN = /(?:^|;\s*)(?:begin|start transaction)\b[^;]*$/i;

function statusAfter(sql: string, before: Status | undefined): Status | undefined {
  if (BEGIN.test(sql)) return 'open';
  if (/(?:^|;\s*)(?:commit|rollback)$/i.test(sql)) return 'idle';
  // On MySQL, asking would use up what SET TRANSACTION has chosen.
  return PLAIN.test(sql) || /^set transaction\b[^;]*$/i.test(sql) ? before : undefined;
}

export function rawQuery(sql: string): { sql: string } & Record<string, unknown> {
  const query = { kind: 'RawNode', sqlFragments: [sql], parameters: [] };
  return { sql, parameters: [], query, queryId: { queryId: 'nest-lock' } };
}

/** Wraps one of Kysely's own `DatabaseConnection`s. */
export function wrapKysely(database: Database, connection: any): void {
  const dialect = KYSELY_DIALECTS[connection.constructor.name]!;
  const wire = new KyselyWire(dialect, connection.executeQuery.bind(connection));
  const session = new Session(database, wire);

  function pass(original: Method, query: { sql: string }, rest: unknown[]): unknown {
    wire.pass(query.sql);
    if (dialect === MYSQL) session.notePassed(query.sql);
    return original.call(connection, query, ...rest);
  }

  database.patches.add(connection, 'executeQuery', (original) => (query, ...rest) => {
    if (!session.intercepts) return pass(original, query, rest);
    const send = (sql: string): Promise<unknown> => wire.send({ ...query, sql }, ...rest);
    const statement: Statement<unknown> = { sql: query.sql, send: () => send(statement.sql) };
    if (dialect === POSTGRES && query.parameters.length === 0) {
      statement.sendAfter = async (sql) => ({
        rows: [],
        result: await send(`${sql};\n${query.sql}`),
      });
    }
    return session.execute(statement);
  });

  database.patches.add(connection, 'streamQuery', (original) => (query, ...rest) => {
    if (!session.intercepts) return pass(original, query, rest);
    return stream(session, query.sql, () => pass(original, query, rest) as AsyncIterator<unknown>);
  });
}

/** The statement lasts as long as the app reads. */
async function* stream(
  session: Session,
  sql: string,
  open: () => AsyncIterator<unknown>,
): AsyncGenerator {
  let end!: { resolve(): void; reject(error: unknown): void };
  let done!: Promise<void>;
  await new Promise<void>((start, refuse) => {
    const send = (): Promise<void> => {
      start();
      return new Promise((resolve, reject) => (end = { resolve, reject }));
    };
    done = session.execute({ sql, send, isStream: true });
    done.catch(refuse);
  });
  const rows = open();
  try {
    for (;;) {
      const next = await contexts.run(undefined, () => rows.next());
      if (next.done) return;
      yield next.value;
    }
  } catch (error) {
    end.reject(error);
  } finally {
    await rows.return?.();
    end.resolve();
    await done;
  }
}
