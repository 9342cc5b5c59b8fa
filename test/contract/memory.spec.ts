import { MemoryLockStore } from 'nestjs-distributed-lock';
import { describeContract } from './suite/index.js';

describeContract('the memory store', () => ({ options: { store: new MemoryLockStore() } }));
