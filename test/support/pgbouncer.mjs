import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { findOrInstall, onPath } from './debian.mjs';
import { serverFolder } from './postgres.mjs';
import { launch } from './reaper.mjs';
import { freePort } from './wait.mjs';

/** The path of PgBouncer, which Debian keeps off a user's PATH. Installs it if need be. */
export function pgBouncerProgram() {
  return findOrInstall('pgbouncer', () =>
    [join(onPath('pgbouncer') ?? '/usr/sbin', 'pgbouncer')].find(existsSync),
  );
}

/**
 * Starts PgBouncer in transaction mode, in front of the server on `postgres.port`. `urlOf(database)`
 * is the way through it to one of `createDatabase()`. Transactions take the server's sessions in
 * turn, so nothing that depends on a session can work by luck. `aliases` gives databases further
 * names, each with a pool of its own.
 */
export async function startPgBouncer(postgres, { poolSize = 4, aliases = {} } = {}) {
  const program = pgBouncerProgram();
  const options = await serverFolder();
  const port = await freePort();
  const target = `host=127.0.0.1 port=${postgres.port} user=wallet`;
  const named = Object.entries(aliases).map(
    ([alias, { name }]) => `${alias} = ${target} dbname=${name}`,
  );
  const config = `
[databases]
${named.join('\n')}
* = ${target}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = ${poolSize}
max_client_conn = 500
server_round_robin = 1
server_login_retry = 0.1
log_connections = 0
log_disconnections = 0
`;
  await writeFile(join(options.cwd, 'pgbouncer.ini'), config);
  const server = await launch(program, ['pgbouncer.ini'], options, /process up/);
  return {
    port,
    urlOf: ({ name }) => `postgres://wallet@127.0.0.1:${port}/${name}`,
    async stop() {
      server.kill('SIGKILL');
      await once(server, 'exit');
      await rm(options.cwd, { recursive: true });
    },
  };
}
