export { instrumentLocks } from './instrument-locks.js';
