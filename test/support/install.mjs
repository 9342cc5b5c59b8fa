import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const SERVERS = fileURLToPath(new URL('../../.servers', import.meta.url));

const runs = (command) => spawnSync(command, ['--version']).status === 0;
const run = (command, ...args) => execFileSync(command, args, { stdio: ['ignore', 2, 2] });
const condaClient = () => ['micromamba', 'conda'].find(runs);
const prefixOf = (spec) => join(SERVERS, spec.replaceAll(/[^\w.]+/g, '-'));
const binaryOf = (spec) => join(prefixOf(spec), 'bin', spec.match(/^[\w-]+/)[0]);

/**
 * Installs a conda-forge package (`redis-server=6.2`, `valkey-server`) into .servers/, unless it
 * is there already, and returns the path of the binary that is named after it.
 */
export function installServer(spec) {
  if (!existsSync(binaryOf(spec))) {
    const client = condaClient();
    if (!client) throw new Error(`Installing ${spec} needs micromamba or conda on PATH.`);
    const channel = ['--override-channels', '--channel', 'conda-forge'];
    run(client, 'create', '--yes', '--quiet', '--prefix', prefixOf(spec), ...channel, spec);
  }
  return binaryOf(spec);
}

let found;

/** The server to test against: $REDIS_SERVER, else the one on PATH, else one installed now. */
export function redisBinary() {
  return process.env.REDIS_SERVER || (found ??= findOrInstall());
}

function findOrInstall() {
  if (runs('redis-server')) return 'redis-server';
  if (existsSync(binaryOf('redis-server')) || condaClient()) return installServer('redis-server');
  if (process.getuid?.() === 0 && runs('apt-get')) {
    run('apt-get', 'update');
    run('apt-get', 'install', '--yes', 'redis-server');
    return 'redis-server';
  }
  throw new Error(
    'The tests need redis-server. Install it with `sudo apt-get install redis-server` or ' +
      '`brew install redis`, or set REDIS_SERVER to its path.',
  );
}
