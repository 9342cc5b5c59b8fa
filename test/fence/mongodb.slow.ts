import { afterAll, beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { MongoClient } from 'mongodb';
import mongoose from 'mongoose';
import { MemoryLockStore, StaleTokenError } from 'nestjs-distributed-lock';
import { createLocks } from 'nestjs-distributed-lock/core';
import { startMongodb } from '../support/mongodb.mjs';
import { gate, until } from '../support/wait.mjs';
import { holder, LEASE_MS } from './protocol.suite.js';

const LIBRARIES = {
  async 'the driver'(url) {
    const client = await MongoClient.connect(url);
    return { sessions: client, accounts: client.db().collection('accounts') };
  },
  async Mongoose(url) {
    const connection = await mongoose.createConnection(url).asPromise();
    const schema = new mongoose.Schema({ balance: Number });
    return { sessions: connection, accounts: connection.model('Account', schema) };
  },
};

let server;
beforeAll(async () => void (server = await startMongodb(MongoClient)), 600_000);
afterAll(() => server.stop());

describe.each(Object.keys(LIBRARIES))('fence(session) with %s', (name) => {
  let admin, fences, sessions, accounts;
  beforeAll(async () => {
    const url = `${server.url}/${name.replace(' ', '_')}`;
    admin = await MongoClient.connect(url);
    fences = admin.db().collection('nest_lock_fences');
    ({ sessions, accounts } = await LIBRARIES[name](url));
  });
  beforeEach(async () => {
    await fences.deleteMany({});
    await accounts.updateOne({}, { $set: { balance: 100 } }, { upsert: true });
  });
  afterAll(() => Promise.all([admin.close(), sessions.close()]));

  const balance = async (session?) => (await accounts.findOne({}, ...optionsOf(session))).balance;
  const optionsOf = (session) => (name === 'Mongoose' ? [null, { session }] : [{ session }]);
  const write = (session, to) => accounts.updateOne({}, { $set: { balance: to } }, { session });
  const age = (ms) => fences.updateMany({}, [{ $set: { fencedAt: { $add: ['$fencedAt', -ms] } } }]);

  async function transaction(work) {
    const session = await sessions.startSession();
    return session.withTransaction(work).finally(() => session.endSession());
  }
  const deposit = (fence) =>
    transaction(async (session) => {
      await fence(session);
      await write(session, (await balance(session)) + 1);
    });

  it('refuses a holder that lost its lock, once the next one has committed', async () => {
    const locks = createLocks({ store: new MemoryLockStore(), logger: { warn() {}, error() {} } });
    const fence = (session) => locks.fence(session);
    const stale = locks.withLock('a', async () => {
      await locks.forceUnlock('a');
      await locks.detached(() => locks.withLock('a', () => deposit(fence)));
      await expect(deposit(fence)).rejects.toMatchObject({ code: 'LOCK_STALE', key: 'a' });
    });
    await expect(stale).rejects.toMatchObject({ code: 'LOCK_LOST' });
    await locks.close();
    expect(await balance()).toBe(101);
  });

  it('commits rising and equal tokens, and records none of several if one is stale', async () => {
    for (const a of [1, 2 ** 52, 2 ** 52]) await deposit(holder({ a }));
    await expect(deposit(holder({ A: 9, a: 2 ** 52 - 1 }))).rejects.toThrow(StaleTokenError);
    expect(await balance()).toBe(103);
    expect(await fences.find().toArray()).toMatchObject([{ token: 2 ** 52 }]);
  });

  it('stores nothing of a transaction that catches the refusal', async () => {
    await deposit(holder({ a: 2 }));
    const session = await sessions.startSession();
    session.startTransaction();
    await write(session, 0);
    await expect(holder({ a: 1 })(session)).rejects.toThrow(StaleTokenError);
    await expect(write(session, 0)).rejects.toThrow('aborted');
    await expect(session.commitTransaction()).rejects.toThrow('aborted');
    await session.endSession();
    expect(await balance()).toBe(101);
  });

  it('runs the next holder again until one that has fenced commits', async () => {
    const [fenced, resumed] = [gate(), gate()];
    const first = deposit(async (session) => {
      await holder({ a: 1 })(session);
      fenced.open();
      await resumed.promise;
    });
    await fenced.promise;
    const next = holder({ a: 2 });
    let tries = 0;
    await deposit((session) => {
      if (++tries === 2) resumed.open();
      return next(session);
    });
    await first;
    expect(await balance()).toBe(102);
  });

  it('runs a transaction again that read before its fence and is out of date', async () => {
    const reads: number[] = [];
    await deposit(holder({ a: 1 }));
    await transaction(async (session) => {
      if (reads.push(await balance(session)) === 1) await deposit(holder({ a: 1 }));
      await holder({ a: 2 })(session);
    });
    expect(reads).toEqual([101, 102]);
  });

  it('refuses a session that has no transaction', async () => {
    const session = await sessions.startSession();
    await expect(holder({ a: 1 })(session)).rejects.toThrow('outside a transaction');
    await session.endSession();
    expect(await fences.countDocuments()).toBe(0);
  });

  it('refuses a fallen token for one lease, and then the higher one that it replaced', async () => {
    const paused = holder({ a: 100 });
    await deposit(paused);
    await age(LEASE_MS - 5000);
    await expect(deposit(holder({ a: 1 }))).rejects.toThrow(StaleTokenError);
    await age(7000);
    await expect(deposit(holder({ a: 1 }, 60_000))).rejects.toThrow(StaleTokenError);
    await deposit(holder({ a: 1 }));
    // As if the pause had taken that long.
    await age(-5000);
    await expect(deposit(paused)).rejects.toThrow(StaleTokenError);
  });

  it('lets a document expire after 30 days without a fence', async () => {
    await deposit(holder({ busy: 2, idle: 1 }));
    await age(30 * 86_400_000 - 60_000);
    await deposit(holder({ busy: 2 }));
    await age(120_000);
    await until(async () => (await fences.countDocuments()) < 2, { everyMs: 100 });
    expect(await fences.find().toArray()).toMatchObject([{ token: 2 }]);
  });
});

it('names the cure when the user may not create the collection', async () => {
  const client = await MongoClient.connect(server.url);
  const data = { failCommands: ['createIndexes'], errorCode: 13 };
  await client.db('admin').command({ configureFailPoint: 'failCommand', mode: { times: 1 }, data });
  const fence = () => client.withSession((s) => s.withTransaction(() => holder({ a: 1 })(s)));
  await expect(fence()).rejects.toThrow(/test\.nest_lock_fences.*in the connection string/);
  await fence();
  await client.close();
});
