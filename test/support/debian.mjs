import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';

/** Test files run side by side, and apt refuses to run twice at once. */
const APT_LOCK = join(tmpdir(), 'nest-lock-apt.lock');

/** The folder on PATH that holds `program`, if any. */
export function onPath(program) {
  return process.env.PATH.split(delimiter).find((folder) => existsSync(join(folder, program)));
}

export function canUseApt() {
  return process.getuid?.() === 0 && onPath('apt-get') !== undefined;
}

let hasUpdated = false;

export function aptInstall(...names) {
  const install = 'apt-get install --yes --no-install-recommends "$@"';
  const script = hasUpdated ? install : `apt-get update && ${install}`;
  execFileSync('flock', [APT_LOCK, 'sh', '-c', script, 'sh', ...names], {
    stdio: ['ignore', 2, 2],
    env: { ...process.env, DEBIAN_FRONTEND: 'noninteractive' },
  });
  hasUpdated = true;
}

function isInstalled(name) {
  const query = ['--show', '--showformat=${db:Status-Status}', name];
  return spawnSync('dpkg-query', query, { encoding: 'utf8' }).stdout === 'installed';
}

/** What `find` returns, after installing the Debian package if it returns nothing at first. */
export function findOrInstall(name, find) {
  const found = find();
  if (!canUseApt()) {
    if (found) return found;
    throw new Error(`This test needs ${name}. Install it with \`sudo apt-get install ${name}\`.`);
  }
  if (!found) aptInstall(name);
  // What was found may be only a part of what another process is still installing.
  else if (!isInstalled(name)) execFileSync('flock', [APT_LOCK, 'true']);
  return find();
}
