import { startCluster, startSentinel } from '../support/topologies.mjs';
import { backend } from './backends.js';
import { describeContract } from './suite/index.js';

describeContract('an ioredis keyPrefix, on Cluster', async () => {
  const cluster = await startCluster();
  return backend(cluster, { ...cluster.redis, keyPrefix: 'shop:' });
});

describeContract('Sentinel with replicas: 1', async () => {
  const sentinel = await startSentinel();
  return { ...backend(sentinel), options: { redis: sentinel.redis, replicas: 1 } };
});
