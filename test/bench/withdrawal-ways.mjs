import { setTimeout as sleep } from 'node:timers/promises';
import { CONTENDERS } from './contenders.mjs';

const READ = 'SELECT cents FROM accounts WHERE id = $1';

/** Takes one cent. It writes back what it read, so two at once would lose an update. */
async function withdraw(pool, id, workMs, sql = {}) {
  const { begin = 'BEGIN', read = READ, commit = 'COMMIT' } = sql;
  const client = await pool.connect();
  await client.query(begin);
  const { rows } = await client.query(read, [id]);
  if (workMs) await sleep(workMs);
  await client.query('UPDATE accounts SET cents = $2 WHERE id = $1', [id, rows[0].cents - 1]);
  await client.query(commit);
  client.release();
  return true;
}

const decorator = (id, options) => ({
  id,
  isFenced: true,
  async open(pool, redis) {
    const { startApp } = await import('./nest-app.mjs');
    const { wallet } = await startApp(redis, { pool, ...options });
    const unlessTimeout = (error) =>
      error.code === 'LOCK_TIMEOUT' ? false : Promise.reject(error);
    return (user, workMs) =>
      wallet.update(user, () => withdraw(pool, user, workMs)).catch(unlessTimeout);
  },
});

const verrou = (variant, id = 'verrou', addSql = async (_pool) => (_user) => undefined) => ({
  id,
  async open(pool, redis) {
    const call = await CONTENDERS['@verrou/core'].open(redis, variant);
    const sqlFor = await addSql(pool);
    return async (user, workMs) => {
      const work = () => withdraw(pool, user, workMs, sqlFor(user));
      const [hasRun] = await call(`asset:${user}`, work);
      return hasRun;
    };
  },
});

/** The library's claim and check, with none of its code around them: what the protocol alone costs. */
async function fenceStatements(pool) {
  const { POSTGRES } = await import('../../dist/esm/fencing/sql/postgres.js');
  const { hashOf } = await import('../../dist/esm/fencing/table.js');
  await pool.query(POSTGRES.create);
  const query = async (text) => (await pool.query({ text, rowMode: 'array' })).rows.flat();
  const table = await POSTGRES.find({ query });
  let token = Date.now() * 1000;
  return (user) => {
    const written = [{ hash: hashOf(`lock:asset:${user}`), token: ++token }];
    const [check] = table.check({ written, shared: [], hasOwnSettings: true });
    return { begin: `${table.claim(written)}; BEGIN`, commit: `${check}; COMMIT` };
  };
}

/**
 * `open(pool, redis)` gives `call(user, workMs)`, which resolves with whether it withdrew, or
 * timed out. Each lock is imported only in its own process.
 */
export const WAYS = {
  '`@WithUserAssetLock`': decorator('decorator'),
  'with `awaitRelease: false`': decorator('background', { defaults: { awaitRelease: false } }),
  '`FOR UPDATE`': {
    id: 'forUpdate',
    open: (pool) => (user, workMs) => withdraw(pool, user, workMs, { read: `${READ} FOR UPDATE` }),
  },
  '`pg_advisory_xact_lock`': {
    id: 'advisory',
    open: (pool) => (user, workMs) =>
      withdraw(pool, user, workMs, { begin: `BEGIN; SELECT pg_advisory_xact_lock(${user})` }),
  },
  verrou: verrou({ enableAutoPipelining: false }),
  'verrou (pipelined)': verrou({ enableAutoPipelining: true }),
  'verrou, with the fence’s statements': {
    ...verrou({ enableAutoPipelining: true }, 'statements', fenceStatements),
    isFenced: true,
  },
};
