import { backend, startRestricted } from './backends.js';
import { describeContract } from './suite/index.js';

// These settings are independent of each other, so each run of the contract covers several.

describeContract('TLS, the documented ACL user, another database and volatile-lru', async () => {
  const args = ['--maxmemory', '1gb', '--maxmemory-policy', 'volatile-lru'];
  const { server, redis } = await startRestricted({ tls: true, args });
  return backend(server, { ...redis, db: 3 });
});

describeContract('a URL with a password and a database, for a user without channels', async () => {
  const { server, redis } = await startRestricted({ channels: false, password: 'p@ss:w/rd#' });
  const { username, password, host, port } = redis;
  return backend(server, `redis://${username}:${encodeURIComponent(password)}@${host}:${port}/3`);
});
