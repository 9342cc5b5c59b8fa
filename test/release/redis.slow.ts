import { describe } from '@jest/globals';
import { startRedis } from '../support/redis-server.mjs';
import { startCluster } from '../support/topologies.mjs';
import { exclusionSuite } from './exclusion.suite.js';
import { handOverSuite } from './hand-over.suite.js';
import { COMMITS } from './release.mjs';
import { runOnceSuite } from './run-once.suite.js';
import { sharingSuite } from './sharing.suite.js';
import { Stage } from './stage.js';
import { waitingSuite } from './waiting.suite.js';

const SUITES = [exclusionSuite, waitingSuite, sharingSuite, runOnceSuite, handOverSuite];

// The first release's scripts are the most different, so it alone is also tried on a Cluster.
describe.each([
  ['one server', COMMITS[0], startRedis],
  ['Cluster', COMMITS[0], startCluster],
  ['one server', COMMITS[1], startRedis],
])('on %s, the release %s and the current version', (_name, commit, start) => {
  const stage = new Stage(start, commit);
  for (const suite of SUITES) suite(stage);
});
