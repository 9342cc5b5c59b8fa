import type { Database } from '../database.js';
import { Session } from '../session.js';
import type { Status, Wire } from '../sql/dialect.js';
import { MYSQL } from '../sql/mysql.js';
import type { Statement } from '../transaction.js';
import type { Method } from './patches.js';

const IN_TRANSACTION = 1;
const AUTOCOMMIT = 2;
/** Statements that neither begin nor end a transaction, unless they fail. */
export const PLAIN = /^\s*(?:select|insert|update|delete)\b[^;]*;?\s*$/i;
/** Whatever the app has configured, rows come as arrays of plain values. */
const PLAIN_ROWS = {
  rowsAsArray: true,
  nestTables: false,
  namedPlaceholders: false,
  metaAsArray: false,
  typeCast: (_: unknown, next: () => unknown): unknown => next(),
};

/** The server reports its status with a reply that has no rows, and never with an error. */
class MysqlWire implements Wire {
  readonly dialect = MYSQL;
  private flags: number | undefined;

  constructor(
    private readonly run: (sql: string) => Promise<unknown>,
    private readonly flagsOf: (result: any) => number | undefined,
  ) {}

  async status(): Promise<Status> {
    if (this.flags === undefined) await this.query('DO 0');
    return (this.flags! & (IN_TRANSACTION | AUTOCOMMIT)) === AUTOCOMMIT ? 'idle' : 'open';
  }

  async query(sql: string): Promise<string[]> {
    const result = await this.track(sql, this.run(sql));
    return Array.isArray(result) ? result.map((row) => String(row[0])) : [];
  }

  async track<R>(sql: string, reply: Promise<R>): Promise<R> {
    const before = this.flags;
    this.flags = undefined;
    const result = await reply;
    this.flags = this.flagsOf(result) ?? (PLAIN.test(sql) ? before : undefined);
    return result;
  }

  /** For a statement whose reply is not seen, or a reset. */
  pass(sql?: string): void {
    const isIdle = (this.flags! & (IN_TRANSACTION | AUTOCOMMIT)) === AUTOCOMMIT;
    if (!isIdle || (sql !== undefined && !PLAIN.test(sql))) this.flags = undefined;
  }
}

/** Wraps a connection of mysql2 where all its commands pass: queries, prepared statements, streams. */
export function wrapMysql2(database: Database, connection: any): void {
  database.patches.add(connection, 'addCommand', (original) => {
    // A closed connection has replaced the method by one that fails the command.
    const isClosed = (): boolean => connection._closing || connection._fatalError;
    const add = (command: unknown): unknown =>
      isClosed() ? connection._addCommandClosedState(command) : original.call(connection, command);
    const run = (sql: string): Promise<unknown> =>
      new Promise((resolve, reject) => {
        const onResult = (error: unknown, result: unknown): void =>
          error ? reject(error) : resolve(result);
        const { constructor, config } = connection;
        add(constructor.createQuery({ sql, ...PLAIN_ROWS }, undefined, onResult, config));
      });
    const wire = new MysqlWire(run, (result) => result?.serverStatus);
    const session = new Session(database, wire);

    return (command) => {
      const sql: string | undefined = command.sql ?? command.statement?.query;
      if (sql !== undefined && session.intercepts) {
        deferCommand(session, wire, sql, command, add);
      } else if (session.isBusy) {
        void session.enqueue(async () => passCommand(session, wire, command, add));
      } else {
        passCommand(session, wire, command, add);
      }
      return command;
    };
  });
}

function passCommand(session: Session, wire: MysqlWire, command: any, add: Method): void {
  // Preparing a statement changes nothing. A reset or a change of user ends the transaction.
  if (command.query === undefined) {
    const sql = command.sql ?? command.statement?.query ?? '';
    wire.pass(sql);
    session.notePassed(sql);
  }
  add(command);
}

/** The app hears of the command's end only after the commit, so a pool releases it only then. */
function deferCommand(
  session: Session,
  wire: MysqlWire,
  sql: string,
  command: any,
  add: Method,
): void {
  const { onResult } = command;
  const emit = command.emit.bind(command);
  /** mysql2 has told the app itself that the statement could not be prepared. */
  const unprepared = new Error('The statement was not prepared.');
  let fields: unknown;
  let settle: Record<'resolve' | 'reject', (value: unknown) => void> | undefined;
  command.emit = (event: string, ...args: unknown[]): boolean => {
    if (event === 'error' && !Object.hasOwn(command, 'start')) settle?.reject(args[0]);
    else if (event !== 'end') emit(event, ...args);
    else if (Object.hasOwn(command, 'start')) settle?.reject(unprepared);
    else if (!onResult) settle?.resolve(undefined);
    return true;
  };
  if (onResult) {
    command.onResult = (error: unknown, rows: unknown, columns: unknown): void => {
      fields = columns;
      if (error) settle?.reject(error);
      else settle?.resolve(rows);
    };
  }
  const statement: Statement<unknown> = {
    sql,
    isStream: !onResult,
    send() {
      if (command.sql !== undefined) command.sql = statement.sql;
      const reply = new Promise((resolve, reject) => (settle = { resolve, reject }));
      add(command);
      return wire.track(sql, reply);
    },
  };
  const finish = (error: unknown, rows?: unknown): void => {
    if (error && error !== unprepared) (onResult ?? emit.bind(null, 'error')).call(command, error);
    emit('end');
    if (!error) onResult?.call(command, null, rows, fields);
  };
  session.execute(statement).then(
    (rows) => process.nextTick(finish, null, rows),
    (error: unknown) => process.nextTick(finish, error),
  );
}

const CONTROLS = { beginTransaction: 'BEGIN', commit: 'COMMIT', rollback: 'ROLLBACK' };

/** A pool of `mariadb` hands out a new object for a connection each time, but the same `info`. */
const mariadbSessions = new WeakMap<object, { session: Session; wire: MysqlWire }>();

/** Wraps a connection of `mariadb` or `mariadb/callback`. */
export function wrapMariadb(database: Database, connection: any): void {
  const { info, query } = connection;
  const hasCallbacks = connection.commit.length > 0;
  /** Resolves with the result, and puts all of a callback's arguments in `extras`. */
  const call = (method: Method, args: unknown[], extras: unknown[] = []): Promise<unknown> =>
    hasCallbacks
      ? new Promise((resolve, reject) => {
          method.call(connection, ...args, (error: unknown, ...results: unknown[]) => {
            extras.push(...results);
            return error ? reject(error) : resolve(results[0]);
          });
        })
      : method.apply(connection, args);

  let known = mariadbSessions.get(info);
  if (known?.session.database !== database) {
    const run = (sql: string): Promise<unknown> => call(query, [{ sql, ...PLAIN_ROWS }]);
    const wire = new MysqlWire(run, () => info.status);
    mariadbSessions.set(info, (known = { session: new Session(database, wire), wire }));
  }
  const { session, wire } = known!;

  for (const name of ['query', 'execute', 'batch', ...Object.keys(CONTROLS)]) {
    // With callbacks, it calls `query`.
    if (name === 'beginTransaction' && hasCallbacks) continue;
    database.patches.add(connection, name, (original) => (...args) => {
      const control = CONTROLS[name as keyof typeof CONTROLS] as string | undefined;
      const sql = control ?? String(args[0]?.sql ?? args[0]);
      const callback = typeof args.at(-1) === 'function' ? (args.at(-1) as Method) : undefined;
      // Without a callback, `query` returns a stream at once, which can't be held back.
      if (!session.intercepts || (hasCallbacks && !callback && !control)) {
        wire.pass(sql);
        session.notePassed(sql);
        return original.apply(connection, args);
      }
      if (callback) args.pop();
      const extras: unknown[] = [];
      const statement: Statement<unknown> = {
        sql,
        send() {
          if (statement.sql !== sql) {
            args[0] = args[0].sql ? { ...args[0], sql: statement.sql } : statement.sql;
          }
          return wire.track(sql, call(original, args, extras));
        },
      };
      const result = session.execute(statement);
      if (!hasCallbacks) return result;
      result.then(
        () => callback && process.nextTick(callback, null, ...extras),
        (error: unknown) => callback && process.nextTick(callback, error),
      );
      return undefined;
    });
  }
  // Each of these rolls back, which must not overtake a statement that is held back.
  for (const name of ['release', 'end', 'reset'].filter((one) => one in connection)) {
    database.patches.add(connection, name, (original) => (...args) => {
      const reset = (): unknown => {
        wire.pass();
        return original.apply(connection, args);
      };
      return session.isBusy ? session.enqueue(async () => reset()) : reset();
    });
  }
}
