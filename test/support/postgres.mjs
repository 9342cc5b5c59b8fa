import { execFile, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync } from 'node:fs';
import { chown, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { Client } from 'pg';
import { findOrInstall, onPath } from './debian.mjs';
import { reapOnExit } from './reaper.mjs';
import { freePort } from './wait.mjs';

const DEBIAN_VERSIONS = '/usr/lib/postgresql';

/** The folder of the server's programs, which Debian keeps off PATH. Installs them if need be. */
export function postgresPrograms() {
  return findOrInstall('postgresql', () => {
    const versions = existsSync(DEBIAN_VERSIONS) ? readdirSync(DEBIAN_VERSIONS) : [];
    const folders = versions.map((version) => join(DEBIAN_VERSIONS, version, 'bin'));
    return folders.findLast((folder) => existsSync(join(folder, 'initdb'))) ?? onPath('initdb');
  });
}

/**
 * Starts PostgreSQL in a temporary folder. `createDatabase()` gives an empty database's `url`, and
 * `query` for assertions.
 */
export async function startPostgres() {
  const programs = postgresPrograms();
  const folder = await mkdtemp(join(tmpdir(), 'nest-lock-'));
  const options = { cwd: folder, env: { ...process.env, LC_ALL: 'C' } };
  // PostgreSQL refuses to run as root.
  if (process.getuid() === 0) {
    const idOfNobody = (flag) => Number(execFileSync('id', [flag, 'nobody']));
    Object.assign(options, { uid: idOfNobody('-u'), gid: idOfNobody('-g') });
    await chown(folder, options.uid, options.gid);
  }
  const setUp = ['--pgdata=data', '--username=wallet', '--auth=trust', '--no-sync'];
  await promisify(execFile)(join(programs, 'initdb'), setUp, options);

  const port = await freePort();
  const args = ['-D', 'data', '-h', '127.0.0.1', '-p', String(port), '-k', '', '-F'];
  const server = spawn(join(programs, 'postgres'), args, options);
  reapOnExit(server, folder);
  await new Promise((resolve, reject) => {
    let log = '';
    server.stderr.on('data', (chunk) => {
      log = log.slice(-4000) + chunk;
      if (log.includes('ready to accept connections')) resolve();
    });
    server.once('close', () => reject(new Error(`PostgreSQL did not start:\n${log}`)));
  });

  const urlOf = (database) => `postgres://wallet@127.0.0.1:${port}/${database}`;
  let databases = 0;
  return {
    async createDatabase() {
      const name = `wallet_${++databases}`;
      await query(urlOf('postgres'), `CREATE DATABASE ${name}`);
      return { url: urlOf(name), query: (sql) => query(urlOf(name), sql) };
    },
    async stop() {
      server.kill('SIGQUIT');
      await once(server, 'exit');
      await rm(folder, { recursive: true });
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
