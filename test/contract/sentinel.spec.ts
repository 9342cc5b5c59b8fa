import { startSentinel } from '../support/topologies.mjs';
import { backend } from './backends.js';
import { describeContract } from './suite/index.js';

describeContract('Sentinel', async () => backend(await startSentinel()));
