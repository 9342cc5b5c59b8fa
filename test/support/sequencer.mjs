import { readFileSync } from 'node:fs';
import Sequencer from '@jest/test-sequencer';

const runsSharedTests = ({ path }) =>
  /from '[^']*(\.suite|\/suites|\/suite\/index)\.js'/.test(readFileSync(path, 'utf8'));

/**
 * With no timings from an earlier run, jest starts the largest files first. Files that import their
 * tests, as the contract's do, are the smallest and run the longest, and would keep one worker busy
 * after all others have ended.
 */
export default class SharedTestsFirst extends Sequencer {
  async sort(tests) {
    const sorted = await super.sort(tests);
    const first = sorted.filter(runsSharedTests);
    return [...first, ...sorted.filter((test) => !first.includes(test))];
  }
}
