import slotOf from 'cluster-key-slot';
import { Cluster } from 'ioredis';
import { startRedis } from './redis-server.mjs';
import { inSync, isPrimary } from './replication.mjs';
import { until } from './wait.mjs';

const SLOTS = 16_384;
const SHARDS = 3;
const CONFIG = [
  'cluster-enabled yes',
  'cluster-allow-replica-migration no',
  'cluster-node-timeout 5000',
];

/**
 * Starts three primaries, each with `replicas` replicas. Keys below are Redis keys, with prefix.
 *
 * - `failover({ key })` crashes the primary of the key, promotes its replica, and brings the old
 *   primary back as a replica. With `crash: false` the two swap roles without losing a write.
 * - `moveSlot(key)` migrates the key's slot to the next shard. `midway` runs once the keys have
 *   moved and before the slot has, which is when clients are answered with ASK.
 */
export async function startCluster({ replicas = 0, password, args } = {}) {
  const nodes = await Promise.all(
    Array.from({ length: SHARDS * (1 + Number(replicas)) }, async () => {
      const node = await startRedis({ password, args, config: CONFIG });
      return Object.assign(node, { id: await node.client.cluster('MYID') });
    }),
  );
  // Each shard lists its primary first.
  const shards = Array.from({ length: SHARDS }, (_, shard) =>
    nodes.filter((_node, i) => i % SHARDS === shard),
  );
  const owners = Array.from(
    { length: SLOTS },
    (_, slot) => shards[Math.floor((slot * SHARDS) / SLOTS)],
  );
  const shardOf = (key) => owners[slotOf(key)];

  const everyNode = (test) =>
    until(async () => (await Promise.all(nodes.map(({ client }) => test(client)))).every(Boolean), {
      timeoutMs: 30_000,
      everyMs: 20,
    });
  // Gossip would take seconds to spread what a MEET tells at once.
  const introduce = () =>
    Promise.all(
      nodes.flatMap((node) =>
        nodes
          .filter((other) => other !== node)
          .map((other) => node.client.cluster('MEET', other.host, other.port)),
      ),
    );
  const settled = async () => {
    for (const [primary, ...standbys] of shards) {
      for (const standby of standbys) await inSync(primary, standby);
    }
    await introduce();
    await everyNode(async (client) => {
      const view = await client.cluster('NODES');
      const knows = ([primary, ...standbys]) =>
        new RegExp(`^${primary.id} \\S+ (myself,)?master `, 'm').test(view) &&
        standbys.every(({ id }) =>
          new RegExp(`^${id} \\S+ (myself,)?slave ${primary.id}`, 'm').test(view),
        );
      return shards.every(knows) && (await client.cluster('INFO')).includes('cluster_state:ok');
    });
  };

  await Promise.all(nodes.map(({ client }, i) => client.cluster('SET-CONFIG-EPOCH', i + 1)));
  await Promise.all(
    shards.map((shard) =>
      shard[0].client.cluster(
        'ADDSLOTS',
        owners.flatMap((owner, slot) => (owner === shard ? [slot] : [])),
      ),
    ),
  );
  await introduce();
  for (const [primary, ...standbys] of shards) {
    for (const { client } of standbys) {
      await until(async () => (await client.cluster('NODES')).includes(primary.id));
      await client.cluster('REPLICATE', primary.id);
    }
  }
  await settled();

  const cluster = shards.map(([{ host, port }]) => ({ host, port }));
  const client = new Cluster(cluster, {
    lazyConnect: true,
    redisOptions: { password, disconnectTimeout: 0 },
  }).on('error', () => {});

  return {
    redis: { cluster, ...(password && { redisOptions: { password } }) },
    client,
    nodes,
    primaries: () => shards.map(([primary]) => primary),
    primary: (key) => shardOf(key)[0],
    replica: (key) => shardOf(key)[1],
    async failover({ key = '', crash = true } = {}) {
      const shard = shardOf(key);
      const [old, heir] = shard;
      if (!heir) throw new Error('A failover needs startCluster({ replicas: 1 }).');
      if (crash) await old.kill();
      // FORCE holds the usual election without waiting for the node timeout.
      await heir.client.cluster('FAILOVER', ...(crash ? ['FORCE'] : []));
      await until(() => isPrimary(heir));
      shard.splice(0, 2, heir, old);
      if (crash) await old.restart();
      await settled();
    },
    async moveSlot(key, { midway } = {}) {
      const slot = slotOf(key);
      const target = shards[(shards.indexOf(owners[slot]) + 1) % SHARDS];
      const [[from], [to]] = [owners[slot], target];
      await to.client.cluster('SETSLOT', slot, 'IMPORTING', from.id);
      await from.client.cluster('SETSLOT', slot, 'MIGRATING', to.id);
      const auth = password ? ['AUTH', password] : [];
      for (let keys; (keys = await from.client.cluster('GETKEYSINSLOT', slot, 100)).length > 0;) {
        await from.client.migrate(to.host, to.port, '', 0, 5000, ...auth, 'KEYS', ...keys);
      }
      await midway?.();
      for (const node of new Set([to, from, ...shards.map(([primary]) => primary)])) {
        await node.client.cluster('SETSLOT', slot, 'NODE', to.id);
      }
      owners[slot] = target;
    },
    async stop() {
      client.disconnect();
      await Promise.all(nodes.map((node) => node.stop()));
    },
  };
}
