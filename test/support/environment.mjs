import { AsyncLocalStorage } from 'node:async_hooks';
import { TestEnvironment } from 'jest-environment-node';

// Each test file loads its own copy of every module. On Node 20, an `AsyncLocalStorage` that has been
// used slows every later promise of the process and keeps its file in memory, until it is disabled.
const used = new Set();
// oxlint-disable-next-line typescript/unbound-method
const { run } = AsyncLocalStorage.prototype;
AsyncLocalStorage.prototype.run = function (...args) {
  used.add(this);
  return run.apply(this, args);
};

export default class DisablesStorages extends TestEnvironment {
  async teardown() {
    for (const storage of used) storage.disable();
    used.clear();
    await super.teardown();
  }
}
