import { startRedis } from '../support/redis-server.mjs';
import { startCluster, startSentinel } from '../support/topologies.mjs';
import { backend, startRestricted } from './backends.js';
import { describeContract } from './suite/index.js';

describeContract('a URL with a password and another database', async () => {
  const server = await startRedis({ password: 'p@ss:w/rd#' });
  return backend(server, `${server.url}/3`);
});

describeContract('TLS and the documented ACL user', async () => {
  const { server, redis } = await startRestricted({ tls: true });
  return backend(server, redis);
});

describeContract('an ACL user without channels', async () => {
  const { server, redis } = await startRestricted({ channels: false });
  return backend(server, redis);
});

describeContract('an ioredis keyPrefix, on Cluster', async () => {
  const cluster = await startCluster();
  return backend(cluster, { ...cluster.redis, keyPrefix: 'shop:' });
});

describeContract('Sentinel with replicas: 1', async () => {
  const sentinel = await startSentinel();
  return { ...backend(sentinel), options: { redis: sentinel.redis, replicas: 1 } };
});
