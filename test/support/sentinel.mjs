import { Redis } from 'ioredis';
import { startRedis } from './redis-server.mjs';
import { inSync, isPrimary, startReplica } from './replication.mjs';
import { until } from './wait.mjs';

const name = 'locks';
const FAST_TIMERS = {
  'info-period': 100,
  // A replica is promoted only if its INFO, read once a second, is younger than five of these.
  'ping-period': 500,
  // A promotion must be announced within four of these, or the other sentinels undo it.
  'publish-period': 600,
  'ask-period': 100,
  'tilt-period': 500,
};

/**
 * Starts a primary, a replica and three sentinels.
 *
 * `failover()` crashes the primary, lets the sentinels promote the replica, and brings the old
 * primary back as its replica. With `crash: false` the sentinels switch under a live primary.
 * `midway` runs after the promotion, before the old primary is made a replica.
 */
export async function startSentinel({ password } = {}) {
  let primary = await startRedis({ password });
  let replica;
  let sentinels;
  [replica, ...sentinels] = await Promise.all([
    startReplica(primary, { password }),
    ...[1, 2, 3].map(() => startWatcher(primary, password)),
  ]);
  const nodes = [primary, replica];

  const everySentinel = (test) =>
    until(
      async () => (await Promise.all(sentinels.map(({ client }) => test(client)))).every(Boolean),
      { timeoutMs: 30_000, everyMs: 20 },
    );
  const agreeOn = (node) =>
    everySentinel(
      async (client) =>
        Number((await client.sentinel('GET-MASTER-ADDR-BY-NAME', name))[1]) === node.port,
    );
  const canFailOver = () =>
    everySentinel(async (client) => {
      const master = fields(await client.sentinel('MASTER', name));
      const [standby] = (await client.sentinel('REPLICAS', name)).map(fields);
      return (
        master.flags === 'master' &&
        master['num-other-sentinels'] === '2' &&
        standby?.flags === 'slave' &&
        standby['master-link-status'] === 'ok'
      );
    });

  // A sentinel gives up a switch that a busy machine has delayed, and never tries again itself.
  const switchOver = () =>
    until(
      async () => {
        const { client } = sentinels[0];
        const { port, flags } = fields(await client.sentinel('MASTER', name));
        if (Number(port) === replica.port) return true;
        if (flags !== 'master') return false;
        await client.sentinel('FAILOVER', name).catch((error) => {
          if (!/^(INPROG|NOGOODSLAVE)/.test(error.message)) throw error;
        });
        return false;
      },
      { timeoutMs: 30_000, everyMs: 20 },
    );

  const redis = {
    name,
    sentinels: sentinels.map(({ host, port }) => ({ host, port })),
    ...(password && { password }),
  };
  const client = new Redis({
    ...redis,
    lazyConnect: true,
    failoverDetector: true,
    disconnectTimeout: 0,
  }).on('error', () => {});

  return {
    redis,
    client,
    nodes,
    sentinels,
    canFailOver,
    primary: () => primary,
    replica: () => replica,
    async failover({ crash = true, midway } = {}) {
      await canFailOver();
      // A stalled machine can make the sentinels fail over by themselves.
      if (await isPrimary(replica)) [primary, replica] = [replica, primary];
      if (crash) await primary.kill();
      else await switchOver();
      await agreeOn(replica);
      [primary, replica] = [replica, primary];
      await midway?.();
      if (crash) await replica.restart();
      await replica.client.replicaof(primary.host, primary.port);
      await inSync(primary, replica);
    },
    async stop() {
      client.disconnect();
      await Promise.all([...sentinels, ...nodes].map((node) => node.stop()));
    },
  };
}

async function startWatcher(primary, password) {
  const sentinel = await startRedis({
    args: ['--sentinel'],
    config: [
      `sentinel monitor ${name} ${primary.host} ${primary.port} 2`,
      `sentinel down-after-milliseconds ${name} 1000`,
      `sentinel failover-timeout ${name} 2000`,
      password ? `sentinel auth-pass ${name} ${password}` : '',
    ],
  });
  // Redis 6.2 has no SENTINEL DEBUG, and keeps its slower timers.
  await sentinel.client.sentinel('DEBUG', ...Object.entries(FAST_TIMERS).flat()).catch(() => {});
  return sentinel;
}

function fields(reply) {
  return Object.fromEntries(reply.flatMap((field, i) => (i % 2 ? [] : [[field, reply[i + 1]]])));
}
