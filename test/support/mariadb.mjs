import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir, userInfo } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { findOrInstall, onPath } from './debian.mjs';
import { launch } from './reaper.mjs';
import { freePort } from './wait.mjs';

/** Debian keeps the server in /usr/sbin, which only root has on PATH. */
function serverProgram() {
  return findOrInstall('mariadb-server', () => {
    const program = join(onPath('mariadbd') ?? '/usr/sbin', 'mariadbd');
    return onPath('mariadb-install-db') && existsSync(program) ? program : undefined;
  });
}

/**
 * Starts MariaDB in a temporary folder, or the MySQL server whose program is given or in $MYSQL_SERVER. `url` logs in
 * as root, and names no database.
 */
export async function startMariadb(mysql = process.env.MYSQL_SERVER) {
  const program = mysql || serverProgram();
  const folder = await mkdtemp(join(tmpdir(), 'nest-lock-'));
  await mkdir(join(folder, 'data'));
  const common = [
    '--no-defaults',
    `--datadir=${folder}/data`,
    // A server that starts deletes the temporary tables in this folder, even those of another.
    `--tmpdir=${folder}`,
    `--user=${userInfo().username}`,
    '--loose-performance-schema=OFF',
    '--loose-innodb-log-file-size=8M',
    '--loose-innodb-redo-log-capacity=8M',
  ];
  const [installer, ...setUp] = mysql
    ? [mysql, '--initialize-insecure']
    : ['mariadb-install-db', '--auth-root-authentication-method=normal', '--skip-test-db'];
  await promisify(execFile)(installer, [...common, ...setUp]);

  const port = await freePort();
  const args = [
    ...common,
    '--bind-address=127.0.0.1',
    `--port=${port}`,
    `--socket=${folder}/socket`,
    '--loose-mysqlx=OFF',
    '--innodb-flush-log-at-trx-commit=0',
  ];
  const server = await launch(program, args, { cwd: folder }, /ready for connections/);

  return {
    url: `mysql://root@127.0.0.1:${port}`,
    async stop() {
      server.kill('SIGKILL');
      await once(server, 'exit');
      await rm(folder, { recursive: true });
    },
  };
}
