import { startCluster } from '../support/topologies.mjs';
import { backend } from './backends.js';
import { describeContract } from './suite/index.js';

describeContract('Cluster', async () => backend(await startCluster()));
