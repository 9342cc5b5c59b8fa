// Runs the built wallet without the safeguards that the arguments name: `locking`, `fencing`.
import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { LockService } from 'nestjs-distributed-lock';
import { AccountsRepository } from '../../build/sample-app/wallet/accounts.repository.js';

if (process.argv.includes('locking')) {
  const { withLock, withLocks, current } = Object.getOwnPropertyDescriptors(LockService.prototype);
  // Each call locks keys of its own, so it excludes nobody but still gets real tokens.
  const call = new AsyncLocalStorage();
  const own = (key) => key && `${key}:${call.getStore()}`;
  Object.assign(LockService.prototype, {
    withLock(key, ...rest) {
      return call.run(randomUUID(), () => withLock.value.call(this, own(key), ...rest));
    },
    withLocks(keys, ...rest) {
      return call.run(randomUUID(), () => withLocks.value.call(this, keys.map(own), ...rest));
    },
    current(key) {
      return current.value.call(this, own(key));
    },
  });
}

if (process.argv.includes('fencing')) {
  const { claim, book } = Object.getOwnPropertyDescriptors(AccountsRepository.prototype);
  // A token that is the same for everybody fences nobody out.
  Object.assign(AccountsRepository.prototype, {
    claim(userId) {
      return claim.value.call(this, userId, 0);
    },
    book(kind, bookings) {
      return book.value.call(
        this,
        kind,
        bookings.map((booking) => ({ ...booking, token: 0 })),
      );
    },
  });
}

await import('../../build/sample-app/main.js');
