// The entry `nestjs-distributed-lock/core`. Nothing that it loads imports Nest.
export * from './public.js';
export { createLocks, type Locks } from './setup/create-locks.js';
