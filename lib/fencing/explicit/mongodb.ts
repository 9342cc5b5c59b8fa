import { LockConfigError } from '../../core/errors.js';
import type { FenceTransaction } from '../../core/lock.js';
import { TABLE } from '../table.js';
import { diagnose, type FenceRow, staleToken } from './refusals.js';

const UNAUTHORIZED = '13';

/** MongoDB deletes a document this long after its last fence. No paused process outlasts it. */
const KEEP_SECONDS = 30 * 24 * 60 * 60;

/** A stored format. `_id` is the key's hash, and `previous` is what the last fence replaced. */
interface FenceDocument {
  token: number;
  fencedAt: Date;
  previous: { token?: number; fencedAt?: Date };
}

/** What is used of the driver, which Mongoose's sessions come from too. */
interface Session {
  inTransaction(): boolean;
  client: { db(): { databaseName: string; collection(name: string): Collection } };
}

interface Collection {
  createIndex(keys: object, options: object): Promise<unknown>;
  findOneAndUpdate(filter: object, update: object, options: object): Promise<{ value: unknown }>;
  insertOne(document: object, options: object): Promise<unknown>;
}

const clientsWithIndex = new WeakSet<object>();

export function isMongoSession(tx: FenceTransaction): tx is Session {
  const session = tx as Partial<Session> | undefined;
  return typeof session?.inTransaction === 'function' && typeof session.client?.db === 'function';
}

/**
 * MongoDB makes no transaction wait. It fails one that writes a document which another has written
 * since its snapshot, and `withTransaction` runs it again. So the driver's errors pass unchanged, and
 * a late fence needs no check.
 */
export async function fenceMongodb(session: Session, rows: readonly FenceRow[]): Promise<void> {
  if (!session.inTransaction()) {
    throw new LockConfigError(
      'fence(session) ran outside a transaction, where it protects nothing. Call it first in the ' +
        'function that you give to withTransaction().',
    );
  }
  const fences = await openCollection(session);
  for (const row of rows) {
    if (!isOvertaken(row, await record(fences, session, row))) continue;
    // A failed write aborts the transaction on the server. After abortTransaction(), the driver
    // would store each of the session's later writes by itself.
    const duplicate = await fences
      .insertOne({ _id: row.hash }, { session })
      .catch((e: unknown) => e);
    throw staleToken([row], duplicate);
  }
}

/** Creating the index creates the collection, which not every transaction may do. */
async function openCollection({ client }: Session): Promise<Collection> {
  const database = client.db();
  const fences = database.collection(TABLE);
  if (clientsWithIndex.has(client)) return fences;
  try {
    await fences.createIndex({ fencedAt: 1 }, { expireAfterSeconds: KEEP_SECONDS });
  } catch (cause) {
    if (diagnose(cause).code !== UNAUTHORIZED) throw cause;
    throw new LockConfigError(
      `fence(session) may not create ${database.databaseName}.${TABLE}. Name the app's database ` +
        'in the connection string, and give its user the role readWrite there.',
      { cause },
    );
  }
  clientsWithIndex.add(client);
  return fences;
}

async function record(fences: Collection, session: Session, row: FenceRow): Promise<FenceDocument> {
  const fields = {
    token: row.token,
    fencedAt: '$$NOW',
    previous: { token: '$token', fencedAt: '$fencedAt' },
    // An update that changes nothing would conflict with nobody.
    fences: { $add: [{ $ifNull: ['$fences', 0] }, 1] },
  };
  const options = { session, upsert: true, returnDocument: 'after', includeResultMetadata: true };
  const { value } = await fences.findOneAndUpdate({ _id: row.hash }, [{ $set: fields }], options);
  return value as FenceDocument;
}

function isOvertaken(row: FenceRow, { fencedAt, previous }: FenceDocument): boolean {
  const token = Number(previous.token);
  if (!previous.fencedAt || token === row.token) return false;
  // The time is read after the answer, so a pause makes no document look older.
  const writtenAt = Date.now() - (fencedAt.getTime() - previous.fencedAt.getTime());
  return writtenAt >= (token > row.token ? row.higherSince : (row.lowerSince ?? Infinity));
}
