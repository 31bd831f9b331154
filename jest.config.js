export default {
  roots: ['<rootDir>/test'],
  testMatch: ['**/*.test.ts'],
  testTimeout: 60_000,
  // Most suites wait on Redis, so every core can take one.
  maxWorkers: '100%',
  globalSetup: '<rootDir>/scripts/jest-setup.mjs',
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': ['ts-jest', { useESM: true }] },
  moduleNameMapper: {
    '^cachewall$': '<rootDir>/src/index.ts',
    '^cachewall/(.*)$': '<rootDir>/src/$1/index.ts',
    '^(\\.{1,2}/.*)\\.js$': '$1',
  },
};
