import { readFileSync } from 'node:fs';
import { startRedis } from '../support/redis-server.mjs';

/** A backend for the contract suite, from anything that has `redis` and `stop()`. */
export const backend = (server, redis = server.redis) => ({
  options: { redis },
  stop: () => server.stop(),
});

/** Starts a server with a user who has just the rights that the manual asks for. */
export async function startRestricted({
  channels = true,
  tls = false,
  password = 'secret',
  args = [] as string[],
} = {}) {
  const server = await startRedis({ password: 'admin', tls, args });
  const manual = readFileSync('docs/configuration.md', 'utf8');
  const [username, ...rules] = /ACL SETUSER ([^`]+)/
    .exec(manual)![1]!
    .trim()
    .split(/[\s\\]+/);
  const granted = rules.filter((rule) => rule[0] !== '>' && (channels || rule[0] !== '&'));
  await server.client.acl('SETUSER', username, ...granted, `>${password}`);
  return { server, redis: { ...server.redis, username, password } };
}
