import { startRedis } from './redis-server.mjs';
import { until } from './wait.mjs';

export const isPrimary = async (node) =>
  node.isRunning && (await node.client.role())[0] === 'master';

/** Resolves once `replica` follows `primary` and has all that was written to it so far. */
export function inSync(primary, replica) {
  return until(async () => {
    const [[, , port, state], info] = await Promise.all([
      replica.client.role(),
      primary.client.info('replication'),
    ]);
    if (port !== primary.port || state !== 'connected') return false;
    if (!info.includes(`port=${replica.port},state=online`)) return false;
    const offset = Number(info.match(/master_repl_offset:(\d+)/)[1]);
    return (await replica.client.role())[4] >= offset;
  });
}

/** Starts a replica of `primary`. With `through`, a proxy, the link between them can be broken. */
export async function startReplica(primary, { through = primary, password } = {}) {
  const replica = await startRedis({
    password,
    config: [`replicaof ${primary.host} ${through.port}`],
  });
  await inSync({ client: primary.client, port: through.port }, replica);
  return replica;
}
