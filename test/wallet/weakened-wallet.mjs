// Runs the built wallet with the faults that the arguments name: `pauses`, `no-fence`, and the
// step at which every payment gets stuck.
import { ServerResponse } from 'node:http';
import { DistributedLockModule } from 'nestjs-distributed-lock';
import { Database } from '../../build/sample-app/database/database.js';
import { AccountsRepository } from '../../build/sample-app/wallet/accounts.repository.js';

const PAUSE_EVERY = 25;

/** Stops the whole process for longer than a lease, as a long garbage collection would. */
function pause() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1.5 * process.env.LOCK_LEASE_MS);
}

/** Replaces a method by `wrapper`, which gets a function that calls it, and its arguments. */
function wrap(owner, name, wrapper) {
  const method = owner[name];
  owner[name] = function (...args) {
    return wrapper((...given) => method.apply(this, given), ...args);
  };
}

if (process.argv.includes('pauses')) {
  let bookings = 0;
  let reads = 0;
  // Before the transaction, where the next holder gets ahead.
  wrap(Database.prototype, 'transaction', (transaction, work) => {
    if (++bookings % PAUSE_EVERY === 10) pause();
    return transaction(work);
  });
  // Inside it, between reading a balance and writing the new one.
  wrap(AccountsRepository.prototype, 'balance', async (balance, userId, tx) => {
    const result = await balance(userId, tx);
    if (tx && ++reads % PAUSE_EVERY === 20) pause();
    return result;
  });
}
if (process.argv.includes('no-fence')) {
  wrap(DistributedLockModule, 'forRootAsync', (forRootAsync, { inject, useFactory }) =>
    forRootAsync({
      inject,
      useFactory: async (...args) => ({ ...(await useFactory(...args)), database: [] }),
    }),
  );
}

await import('../../build/sample-app/main.js');

/** Reports that a payment has come to `step`, and never goes on, if the arguments name it. */
async function reach(step) {
  if (!process.argv.includes(step)) return;
  console.log(`Stuck ${step}`);
  await new Promise(() => {});
}

// After the boot, whose migrations are transactions too.
wrap(Database.prototype, 'transaction', async (transaction, work) => {
  await reach('before-transaction');
  const result = await transaction((tx) => work(tx).finally(() => reach('before-commit')));
  await reach('after-commit');
  return result;
});
if (process.argv.includes('before-reply')) {
  ServerResponse.prototype.end = () => reach('before-reply');
}
