import { execFile, execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { chown, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { Client } from 'pg';
import { findOrInstall, onPath } from './debian.mjs';
import { launch } from './reaper.mjs';
import { freePort } from './wait.mjs';

const DEBIAN_VERSIONS = '/usr/lib/postgresql';

/** The folder of the server's programs: $POSTGRES_PROGRAMS, or Debian's, installed if need be. */
export function postgresPrograms() {
  if (process.env.POSTGRES_PROGRAMS) return process.env.POSTGRES_PROGRAMS;
  return findOrInstall('postgresql', () => {
    const versions = existsSync(DEBIAN_VERSIONS) ? readdirSync(DEBIAN_VERSIONS) : [];
    const folders = versions.map((version) => join(DEBIAN_VERSIONS, version, 'bin'));
    return folders.findLast((folder) => existsSync(join(folder, 'initdb'))) ?? onPath('initdb');
  });
}

/** A temporary folder, and `spawn`'s options for a server in it, which refuses to run as root. */
export async function serverFolder() {
  const folder = await mkdtemp(join(tmpdir(), 'nest-lock-'));
  const options = { cwd: folder, env: { ...process.env, LC_ALL: 'C' } };
  if (process.getuid() === 0) {
    const idOfNobody = (flag) => Number(execFileSync('id', [flag, 'nobody']));
    Object.assign(options, { uid: idOfNobody('-u'), gid: idOfNobody('-g') });
    await chown(folder, options.uid, options.gid);
  }
  return options;
}

/**
 * Starts PostgreSQL in a temporary folder. Its superuser `wallet` needs no password; others do.
 *
 * - `fsync: true` flushes to disk as a real server does. `settings` are those of postgresql.conf.
 * - `createDatabase()` gives an empty database's `name` and `url`, and `query` for assertions.
 * - `kill()` sends SIGKILL to all of the server's processes. `restart()` brings it back on its
 *   port, killing it first if it runs; `restart({ standby: true })` does so read-only.
 */
export async function startPostgres({ fsync = false, settings = {} } = {}) {
  const programs = postgresPrograms();
  const options = await serverFolder();
  const data = join(options.cwd, 'data');
  const setUp = ['--pgdata=data', '--username=wallet', '--auth=trust', '--no-sync'];
  await promisify(execFile)(join(programs, 'initdb'), setUp, options);
  const rules = ['all,replication wallet 127.0.0.1/32 trust', 'all all 127.0.0.1/32 md5'];
  await writeFile(join(data, 'pg_hba.conf'), rules.map((rule) => `host ${rule}\n`).join(''));

  const port = await freePort();
  const args = ['-D', 'data', '-h', '127.0.0.1', '-p', String(port), '-k', ''];
  for (const [name, value] of Object.entries({ fsync, ...settings })) {
    args.push('-c', `${name}=${value}`);
  }
  const start = () =>
    launch(join(programs, 'postgres'), args, options, /ready to accept (read.only )?connections/);
  let server = await start();
  const isRunning = () => server.exitCode === null && server.signalCode === null;

  async function kill() {
    if (!isRunning()) return;
    // Once stopped, it can neither start a process nor collect one, so the list stays true.
    server.kill('SIGSTOP');
    const children = readFileSync(`/proc/${server.pid}/task/${server.pid}/children`, 'utf8');
    for (const pid of children.match(/\d+/g) ?? []) process.kill(Number(pid), 'SIGKILL');
    server.kill('SIGKILL');
    // They all share its log, so this waits for the last of them.
    await once(server, 'close');
  }

  const urlOf = (database) => `postgres://wallet@127.0.0.1:${port}/${database}`;
  let databases = 0;
  return {
    port,
    kill,
    get isRunning() {
      return isRunning();
    },
    async createDatabase() {
      const name = `wallet_${++databases}`;
      await query(urlOf('postgres'), `CREATE DATABASE ${name}`);
      return { name, url: urlOf(name), query: (sql) => query(urlOf(name), sql) };
    },
    async restart({ standby = false } = {}) {
      await kill();
      const signal = join(data, 'standby.signal');
      await (standby ? writeFile(signal, '') : rm(signal, { force: true }));
      server = await start();
    },
    async stop() {
      if (isRunning()) {
        server.kill('SIGQUIT');
        await once(server, 'exit');
      }
      await rm(options.cwd, { recursive: true });
    },
  };
}

async function query(url, sql) {
  const client = new Client(url);
  await client.connect();
  try {
    return (await client.query(sql)).rows;
  } finally {
    await client.end();
  }
}
