// npm test -- mutate FILE[:FIRST-LAST]... [--operations N]
// Stryker changes those files of lib/ in a copy of the project, one small change at a time, and
// lists the changes under which the simulation still breaks no rule.
import { parseArgs } from 'node:util';
import { Stryker } from '@stryker-mutator/core';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { operations: { type: 'string', default: '20000' } },
});
if (positionals.length === 0) throw new Error('Name the files of lib/ to change.');
if (!/^[1-9]\d*$/.test(values.operations)) {
  throw new Error(`--operations takes a whole number above 0, not "${values.operations}".`);
}

// Stryker first runs the same seeds with no change, and stops if they break a rule.
const mutants = await new Stryker({
  mutate: positionals,
  buildCommand: 'node tools/build-lib.mjs',
  testRunner: 'command',
  commandRunner: {
    command: `node test/simulation/main.mjs --seeds mutants --jobs 1 --operations ${values.operations}`,
  },
  ignorePatterns: ['/*', '!/lib', '!/test', '!/tools', '!/*.json'],
  tempDirName: 'build/mutants',
  cleanTempDir: 'always',
  plugins: [],
  reporters: ['clear-text', 'progress-append-only'],
  clearTextReporter: { reportTests: false, logTests: false },
  // A timeout counts as noticed, so a slow machine must not cause one.
  timeoutFactor: 3,
  timeoutMS: 30_000,
}).runMutationTest();
if (mutants.length === 0)
  throw new Error(`There is nothing to change in ${positionals.join(', ')}.`);
