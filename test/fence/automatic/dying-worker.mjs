// Books deposits that arrive as messages, and dies by SIGKILL at the step that the message names.
// A step is the moment before or after a statement goes to the database, or before the answer.
import { Socket } from 'node:net';
import pg from 'pg';
import { createLocks } from '../../../dist/esm/core.js';

const [redis, connectionString] = process.argv.slice(2);
let stepsLeft = Infinity;

function step() {
  if (stepsLeft-- === 0) process.kill(process.pid, 'SIGKILL');
}

class MortalSocket extends Socket {
  _write(chunk, encoding, done) {
    this._writev([{ chunk, encoding }], done);
  }
  _writev(chunks, done) {
    step();
    super._writev(chunks, done);
    step();
  }
}

const pool = new pg.Pool({ connectionString, stream: () => new MortalSocket() });
const locks = createLocks({ redis, database: pool });
await locks.connect();
await locks.withLock('warm-up', () => {}, { idempotencyKey: 'warm-up' });

async function deposit(id) {
  const client = await pool.connect();
  await client.query('BEGIN');
  const { rows } = await client.query('SELECT cents FROM accounts WHERE id = 1');
  await client.query('UPDATE accounts SET cents = $1 WHERE id = 1', [rows[0].cents + 1]);
  await client.query('INSERT INTO entries VALUES ($1)', [id]);
  await client.query('COMMIT');
  client.release();
  return `booked ${id}`;
}

process.on('message', async ({ id, dieAt }) => {
  stepsLeft = dieAt;
  const call = locks.withLock('asset:1', () => deposit(id), { idempotencyKey: id });
  const answer = await call.catch((error) => error.code);
  step();
  stepsLeft = Infinity;
  process.send(answer);
});
process.send('ready');
