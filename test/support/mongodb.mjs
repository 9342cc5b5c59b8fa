import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { installConda } from './install.mjs';
import { launch } from './reaper.mjs';
import { freePort, until } from './wait.mjs';

/**
 * Starts conda-forge's MongoDB in a temporary folder, as a replica set of one, since transactions
 * need a set. `MongoClient` is the driver's. `url` names no database.
 */
export async function startMongodb(MongoClient) {
  const program = join(installConda('mongodb'), 'bin', 'mongod');
  const folder = await mkdtemp(join(tmpdir(), 'nest-lock-'));
  const port = await freePort();
  const args = [
    `--dbpath=${folder}`,
    '--bind_ip=127.0.0.1',
    `--port=${port}`,
    '--nounixsocket',
    '--replSet=test',
    '--wiredTigerCacheSizeGB=0.25',
    '--setParameter=ttlMonitorSleepSecs=1',
    '--setParameter=enableTestCommands=1',
  ];
  const server = await launch(program, args, { cwd: folder }, /waiting for connections/i);

  const host = `127.0.0.1:${port}`;
  const client = new MongoClient(`mongodb://${host}`, { directConnection: true });
  const admin = client.db('admin');
  await admin.command({ replSetInitiate: { _id: 'test', members: [{ _id: 0, host }] } });
  await until(async () => (await admin.command({ hello: 1 })).isWritablePrimary, { everyMs: 50 });
  await client.close();

  return {
    url: `mongodb://${host}`,
    async stop() {
      server.kill('SIGKILL');
      await once(server, 'exit');
      await rm(folder, { recursive: true });
    },
  };
}
