import assert from 'node:assert/strict';
import { checkFunction, readChoice, refuseUnknown } from '../../core/options/values.js';
import type { LockStore, StoreConnection } from '../../core/store.js';
import { forceUnlock, inspect, keys, queue, sharing, transfer } from './features.js';
import { type Checks, Fixture } from './fixture.js';
import { keyPrefix, leases } from './leases.js';

/** The optional members of `StoreConnection` that have tests, and the use of `keyPrefix`. */
export type LockStoreFeature =
  'supportsSharing' | 'leave' | 'transfer' | 'inspect' | 'keys' | 'forceUnlock' | 'keyPrefix';

export interface LockStoreTestOptions {
  /** What the store lacks. Its tests are left out, and nothing else is ever skipped. */
  without?: readonly LockStoreFeature[];
}

export interface LockStoreTest {
  readonly name: string;
  /** Rejects if the store breaks the rule. Tests use keys of their own, so they can run at once. */
  readonly run: () => Promise<void>;
}

const CHECKS: Record<LockStoreFeature, Checks> = {
  supportsSharing: sharing,
  leave: queue,
  transfer,
  inspect,
  keys,
  forceUnlock,
  keyPrefix,
};
const FEATURES = Object.keys(CHECKS) as LockStoreFeature[];

/**
 * The conformance suite, as tests for any runner. `getStore` is called when a test starts.
 *
 * ```ts
 * for (const { name, run } of lockStoreTests(() => store)) test(name, run);
 * ```
 */
export function lockStoreTests(
  getStore: () => LockStore | Promise<LockStore>,
  options: LockStoreTestOptions = {},
): LockStoreTest[] {
  checkFunction('getStore', getStore);
  refuseUnknown('lockStoreTests', options, ['without']);
  const without = [options.without ?? []]
    .flat()
    .map((name) => readChoice('without', name, FEATURES));
  const members: Checks = {
    'the store has those that `without` does not list, and no others': async ({ a }) =>
      checkMembers(a.store, without),
  };
  const features = Object.entries(CHECKS).filter(([name]) => !without.some((one) => one === name));
  return [...Object.entries({ members, leases }), ...features].flatMap(([group, checks]) =>
    Object.entries(checks).map(([name, check]) => ({
      name: `${group}: ${name}`,
      run: async () => {
        const fixture = new Fixture(await getStore());
        try {
          await fixture.check();
          await check(fixture);
        } finally {
          await fixture.close();
        }
      },
    })),
  );
}

/** The engine uses every member that it finds, so none may go untested. */
function checkMembers(store: StoreConnection, without: unknown[]): void {
  for (const name of FEATURES.filter((feature) => feature !== 'keyPrefix')) {
    if (without.includes(name)) assert.ok(!store[name], `The store has ${name}, so test it.`);
    else assert.ok(store[name], `The store has no ${name}. List that in \`without\`.`);
  }
}
