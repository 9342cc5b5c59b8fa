// The contract under other settings, and the single-server suites on the oldest and newest Redis
// and on Valkey. They mostly wait, so they share one pool of workers.
import { resolve } from 'node:path';
import base from '../../jest.config.js';
import { installServer } from '../support/install.mjs';

const { globalSetup, testSequencer, testTimeout, maxWorkers, ...common } = base;
const rootDir = resolve('.');

export default {
  rootDir,
  globalSetup,
  testSequencer,
  testTimeout,
  maxWorkers,
  projects: [
    { ...common, rootDir, displayName: 'settings', testMatch: ['**/test/contract/*.slow.ts'] },
    ...['redis-server=6.2', 'redis-server=8', 'valkey-server'].map((spec) => ({
      ...common,
      rootDir,
      displayName: spec,
      testMatch: ['**/test/contract/single.spec.ts', '**/test/{redis,hold-off}/**/*.spec.ts'],
      // Those tests need sharded pub/sub, and a script that min-replicas-to-write stops.
      testPathIgnorePatterns: spec.endsWith('6.2') ? ['/redis/cluster.spec'] : [],
      globals: { REDIS_SERVER: installServer(spec) },
      setupFiles: ['<rootDir>/test/contract/use-server.mjs'],
    })),
  ],
};
