import { setTimeout as sleep } from 'node:timers/promises';
import { CONTENDERS } from './contenders.mjs';

const READ = 'SELECT cents FROM accounts WHERE id = $1';

/** Takes one cent. It writes back what it read, so two at once would lose an update. */
async function withdraw(pool, id, workMs, { begin = 'BEGIN', read = READ } = {}) {
  const client = await pool.connect();
  await client.query(begin);
  const { rows } = await client.query(read, [id]);
  if (workMs) await sleep(workMs);
  await client.query('UPDATE accounts SET cents = $2 WHERE id = $1', [id, rows[0].cents - 1]);
  await client.query('COMMIT');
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

const verrou = (variant) => ({
  id: 'verrou',
  async open(pool, redis) {
    const call = await CONTENDERS['@verrou/core'].open(redis, variant);
    return async (user, workMs) => {
      const [hasRun] = await call(`asset:${user}`, () => withdraw(pool, user, workMs));
      return hasRun;
    };
  },
});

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
};
