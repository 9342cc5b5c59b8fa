import { startRedis } from '../support/redis-server.mjs';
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
