import type { Database } from '../database.js';
import { Session } from '../session.js';
import type { Status, Wire } from '../sql/dialect.js';
import { POSTGRES } from '../sql/postgres.js';
import type { Statement } from '../transaction.js';
import type { Method } from './patches.js';

const STATUSES: Record<string, Status> = { I: 'idle', T: 'open', E: 'failed' };
const AS_TEXT = { getTypeParser: () => String };

/** Wraps a client of `pg`. It must not be in a transaction. */
export function wrapPg(database: Database, client: any): void {
  database.patches.add(client, 'query', (original) => {
    const query = original.bind(client);
    const session = new Session(database, wireOf(database, client, query));
    // The fence's statements keep a client checked out for longer, and pg throws an error that nobody hears.
    database.patches.listen(client, 'error', (error) => {
      if (!session.isBusy && client.listenerCount('error') === 1) throw error;
    });
    return (...args) => {
      const [config, values] = args;
      if (!session.intercepts || !config) return query(...args);
      const callback = [args[2], values, config.callback].find((arg) => typeof arg === 'function');
      if (typeof config.submit === 'function') {
        if (callback) config.callback ??= callback;
        return submit(session, client, config, query);
      }
      const result = session.execute(statementOf(query, config, values));
      if (!callback) return result;
      result.then(
        (value) => process.nextTick(callback, null, value),
        (error: unknown) => process.nextTick(callback, error),
      );
      return undefined;
    };
  });
}

function wireOf({ patches }: Database, client: any, query: Method): Wire {
  let status: Status = 'idle';
  let hasEnded = false;
  const onReady = (message: { status: string }): void => void (status = STATUSES[message.status]!);
  const onEnd = (): void => void (hasEnded = true);
  patches.listen(client.connection, 'readyForQuery', onReady);
  patches.listen(client, 'end', onEnd);
  return {
    dialect: POSTGRES,
    status() {
      if (hasEnded) return 'idle';
      if (client.readyForQuery) return status;
      // pg reports an error before the server has said what became of the transaction.
      return new Promise((resolve) => {
        const finish = (): void => {
          client.off('drain', finish).off('end', finish);
          resolve(hasEnded ? 'idle' : status);
        };
        client.on('drain', finish).on('end', finish);
        // A client that has never run a query emits no 'drain'.
        if (!client.hasExecuted) query('').catch(finish);
      });
    },
    query: async (text) => firstColumn([await query({ text, types: AS_TEXT })].flat()),
  };
}

function statementOf(query: Method, config: any, given: unknown): Statement<unknown> {
  const values = typeof given === 'function' ? undefined : given;
  const sql = String(config.text ?? config);
  const withPromise = config.callback
    ? Object.create(config, { callback: { value: undefined, writable: true } })
    : config;
  const isText = !(values ?? config.values)?.length && !config.name && !config.queryMode;
  return {
    sql,
    send: () => query(withPromise, values),
    sendAfter:
      isText && !config.rows
        ? async (prefix) => {
            const results = await query({ text: `${prefix};\n${sql}`, types: AS_TEXT });
            return { result: results.pop(), rows: firstColumn(results) };
          }
        : undefined,
  };
}

/** For a cursor, a stream or a COPY, which the app has in hand before it is sent. */
function submit(session: Session, client: any, submittable: any, query: Method): unknown {
  const { handleError, handleReadyForQuery } = submittable;
  const cursor = submittable.cursor ?? submittable;
  const { close } = cursor;
  let state: 'waiting' | 'closed' | 'sent' | 'answered' | 'failed' = 'waiting';
  // A cursor that is closed before it is sent would open a portal that nobody closes.
  if (close) {
    cursor.close = (...args: unknown[]): unknown => {
      if (state === 'waiting') state = 'closed';
      return close.apply(cursor, args);
    };
  }
  const send = (): Promise<void> =>
    new Promise((resolve, reject) => {
      if (state === 'closed') return resolve();
      state = 'sent';
      submittable.handleReadyForQuery = (): void => {
        state = 'answered';
        resolve();
      };
      submittable.handleError = (error: unknown, connection: unknown): void => {
        state = 'failed';
        reject(error);
        handleError.call(submittable, error, connection);
      };
      query(submittable);
    });
  // The app hears of the end only after the commit.
  const finish = (error?: unknown): void => {
    if (state === 'closed' || state === 'failed') return;
    // A cursor that has ended would answer an error with a message that the server does not expect.
    const isLate = state === 'answered' && close;
    if (error && !isLate) handleError.call(submittable, error, client.connection);
    else handleReadyForQuery.call(submittable, client.connection);
  };
  session.execute({ sql: String(cursor.text), send, isStream: true }).then(
    () => process.nextTick(finish),
    (error: unknown) => process.nextTick(finish, error),
  );
  return submittable;
}

function firstColumn(results: { rows: object[] }[]): string[] {
  return results.flatMap(({ rows }) => rows.map((row) => String(Object.values(row)[0])));
}
