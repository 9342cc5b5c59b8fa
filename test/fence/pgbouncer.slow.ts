import { expect, it } from '@jest/globals';
import { StaleTokenError } from 'nestjs-distributed-lock';
import { Client } from 'pg';
import { startPgBouncer } from '../support/pgbouncer.mjs';
import { startPostgres } from '../support/postgres.mjs';
import { holder, reset } from './protocol.suite.js';

it('a fence works through PgBouncer, and leaves nothing in the shared session', async () => {
  const server = await startPostgres();
  const database = await server.createDatabase();
  await reset(database, 'postgres');
  const bouncer = await startPgBouncer(server, { poolSize: 1 });
  const [first, second] = [1, 2].map(() => new Client(bouncer.urlOf(database)));
  async function fence(client, token, begin = 'BEGIN') {
    await client.query(begin);
    await holder({ a: token })(client).finally(() => client.query('COMMIT'));
  }
  try {
    await Promise.all([first.connect(), second.connect()]);
    await fence(first, 2);
    await expect(fence(second, 1)).rejects.toThrow(StaleTokenError);
    await expect(fence(second, 3, 'BEGIN; TABLE accounts')).rejects.toThrow('first statement');
    await expect(fence(second, 3, 'SELECT 1')).rejects.toThrow('outside a transaction');
    await fence(second, 3);
    expect(await database.query('SELECT token FROM nest_lock_fences')).toEqual([{ token: '3' }]);
  } finally {
    await Promise.all([first.end(), second.end()]);
    await bouncer.stop();
    await server.stop();
  }
}, 300_000);
