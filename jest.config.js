export default {
  roots: ['<rootDir>/test'],
  testMatch: ['**/*.spec.ts'],
  globalSetup: '<rootDir>/test/support/global-setup.mjs',
  testSequencer: '<rootDir>/test/support/sequencer.mjs',
  testEnvironment: '<rootDir>/test/support/environment.mjs',
  // This only ends a test that hangs. Beside other suites, one that boots an app can take a while.
  testTimeout: 120_000,
  // The suites mostly wait for servers, so more workers than cores pay off.
  maxWorkers: 4,
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': ['ts-jest', { useESM: true }] },
  moduleNameMapper: {
    '^nestjs-distributed-lock$': '<rootDir>/lib/index.ts',
    '^nestjs-distributed-lock/core$': '<rootDir>/lib/core.ts',
    '^nestjs-distributed-lock/(\\w+)$': '<rootDir>/lib/$1/index.ts',
    '^(\\.{1,2}/.*)\\.js$': '$1',
  },
};
