import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { dirname, resolve } from 'node:path';

/** The release whose tables have no generations. */
const COMMIT = '6ad0504';
const FOLDER = resolve(`.servers/lib-${COMMIT}`);

/** That release's `/core` and `/postgres` entries. It is built on first use. */
export async function loadRelease() {
  if (!existsSync(FOLDER)) build();
  const load = (entry) => import(`${FOLDER}/dist/esm/${entry}/index.js`);
  return { ...(await load('core')), ...(await load('postgres')) };
}

function build() {
  mkdirSync(dirname(FOLDER), { recursive: true });
  // The folder gets its name last, so that an interrupted build never passes for a whole one.
  const cwd = mkdtempSync(`${FOLDER}-`);
  const run = (command, ...args) => execFileSync(command, args, { cwd, stdio: ['ignore', 2, 2] });
  try {
    execFileSync('git', ['archive', '--output', `${cwd}/source.tar`, COMMIT]);
    run('tar', '-xf', 'source.tar');
    symlinkSync('../../node_modules', `${cwd}/node_modules`);
    run('npm', 'run', '--silent', 'build:lib');
    renameSync(cwd, FOLDER);
  } finally {
    rmSync(cwd, { recursive: true, force: true });
  }
}
