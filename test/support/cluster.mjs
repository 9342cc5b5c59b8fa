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
 *   `midway` runs after the promotion, while a crashed primary is still down.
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
    const roles = shards.flatMap(([primary, ...standbys]) => [
      `${primary.id} -`,
      ...standbys.map(({ id }) => `${id} ${primary.id}`),
    ]);
    const agreed = async () => {
      const views = new Set(await Promise.all(nodes.map(viewOf)));
      const [view] = views;
      return (
        views.size === 1 && view.startsWith('ok') && roles.every((role) => view.includes(role))
      );
    };
    if (!(await agreed())) await introduce();
    await until(agreed, { timeoutMs: 30_000, everyMs: 20 });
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
    async failover({ key = '', crash = true, midway } = {}) {
      const shard = shardOf(key);
      const [old, heir] = shard;
      if (!heir) throw new Error('A failover needs startCluster({ replicas: 1 }).');
      if (crash) await old.kill();
      // TAKEOVER ends as an election would, without the wait for the node timeout.
      const promote = async () => {
        // Refused, or dropped, while the bus link between the two is being reopened.
        await heir.client.cluster('FAILOVER', ...(crash ? ['TAKEOVER'] : [])).catch(() => {});
        return until(() => isPrimary(heir), { timeoutMs: 1000 }).catch(() => false);
      };
      await until(promote, { timeoutMs: 30_000 });
      shard.splice(0, 2, heir, old);
      await midway?.();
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
      await settled();
    },
    async stop() {
      client.disconnect();
      await Promise.all(nodes.map((node) => node.stop()));
    },
  };
}

/** What a node believes: the cluster's state, then each node's id, primary and slots. */
async function viewOf({ client }) {
  const [info, nodes] = await Promise.all([client.cluster('INFO'), client.cluster('NODES')]);
  const lines = nodes
    .trim()
    .split('\n')
    .map((line) => line.split(' '))
    .filter(([, , flags]) => !flags.includes('handshake'))
    .map(([id, , , primary, , , , , ...slots]) => [id, primary, ...slots].join(' '));
  return [
    info.match(/cluster_state:(\w+)/)[1],
    ...lines.toSorted((a, b) => a.localeCompare(b)),
  ].join('\n');
}
