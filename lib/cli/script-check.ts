import { randomUUID } from 'node:crypto';
import type { Cluster, Redis } from 'ioredis';
import type { Link } from '../stores/redis/connection/link.js';
import type { KeyNames } from '../stores/redis/format.js';
import type { Finding } from './primary-checks.js';

/** Runs each command of ARGV[1], and returns for each its error or ''. */
const TRY_EACH = `local errors = {}
for n, command in ipairs(cjson.decode(ARGV[1])) do
  local ran, reply = pcall(redis.pcall, unpack(command))
  errors[n] = not ran and tostring(reply) or type(reply) == 'table' and reply.err or ''
end
return errors`;

/** These are about the server's state. They say nothing of whether it has the command. */
const REFUSES_WRITES = /READONLY|OOM|NOREPLICAS|MISCONF/;

/** What the lock script runs, in an order that leaves no key behind. */
const REQUIRED = [
  'TIME',
  'SET key 1 PX 5000',
  'GET key',
  'GETRANGE key 0 1',
  'INCRBY key 0',
  'DEL key',
  'HSET key a 1',
  'PEXPIRE key 5000',
  'PTTL key',
  'EXISTS key',
  'TYPE key',
  'HGET key a',
  'HMGET key a',
  'HGETALL key',
  'HSCAN key 0',
  'HLEN key',
  'HINCRBY key a 1',
  'HDEL key a',
];

/** Tries, inside a script, each command that the library runs there. Hosts refuse some only there. */
export async function checkScript(link: Link<Redis | Cluster>, names: KeyNames): Promise<Finding> {
  const key = names.lock(`doctor:${randomUUID()}`);
  // The channels are random, so no app hears of this.
  const [ours, redissons] = [names.wakePrefix + randomUUID(), names.redissonChannel(key)];
  const commands = [
    ...REQUIRED.map((text) => text.split(' ').map((word) => (word === 'key' ? key : word))),
    ['PUBLISH', ours, '0'],
    ['PUBLISH', redissons, '0'],
    ['PUBSUB', 'NUMSUB', redissons],
  ];
  const errors = (await link.request((client) =>
    client.eval(TRY_EACH, 1, key, JSON.stringify(commands)),
  )) as string[];
  const failures = commands
    .map(([name], i) => ({ name: name!, error: errors[i]!, isRequired: i < REQUIRED.length }))
    .filter(({ error }) => error && !REFUSES_WRITES.test(error));
  const missing = failures.filter(({ isRequired }) => isRequired);
  const [first] = missing.length > 0 ? missing : failures;
  const check = 'scripts';
  if (!first)
    return { check, status: 'ok', detail: 'A script may run each command that locks use.' };

  const list = [...new Set(failures.map(({ name }) => name))].join(', ');
  const effect = first.isRequired
    ? 'No lock can be taken.'
    : first.name === 'PUBLISH'
      ? 'Waiters poll in place of being woken.'
      : "Redisson's waiters may be passed over.";
  const detail = `A script may not run ${list}. ${effect} Redis said: ${first.error}`;
  return { check, status: first.isRequired ? 'fail' : 'warn', detail };
}
