import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';

/** The folder on PATH that holds `program`, if any. */
export function onPath(program) {
  return process.env.PATH.split(delimiter).find((folder) => existsSync(join(folder, program)));
}

/** What `find` returns, after installing the Debian package if it returns nothing at first. */
export function findOrInstall(name, find) {
  const found = find();
  if (found) return found;
  if (process.getuid?.() !== 0 || !onPath('apt-get')) {
    throw new Error(`This test needs ${name}. Install it with \`sudo apt-get install ${name}\`.`);
  }
  const options = {
    stdio: ['ignore', 2, 2],
    env: { ...process.env, DEBIAN_FRONTEND: 'noninteractive' },
  };
  execFileSync('apt-get', ['update'], options);
  execFileSync('apt-get', ['install', '--yes', '--no-install-recommends', name], options);
  return find();
}
