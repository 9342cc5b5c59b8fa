import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { dirname, resolve } from 'node:path';

/** The released commits, oldest first. */
export const COMMITS = ['b940c1e', '6ad0504'];

/** A released commit's files, with its library in dist/ and its wallet in build/. */
export const folderOf = (commit) => resolve(`.servers/release-${commit}`);

/** The first release. */
export const RELEASE = folderOf(COMMITS[0]);

/** Builds a release by its own build script, with the current node_modules, unless it is there. */
export function buildRelease(commit = COMMITS[0]) {
  const folder = folderOf(commit);
  if (existsSync(folder)) return;
  mkdirSync(dirname(folder), { recursive: true });
  // The folder gets its name last, so that an interrupted build never passes for a whole one.
  const cwd = mkdtempSync(`${folder}-`);
  const run = (command, ...args) => execFileSync(command, args, { cwd, stdio: ['ignore', 2, 2] });
  try {
    execFileSync('git', ['archive', '--output', `${cwd}/source.tar`, commit]);
    run('tar', '-xf', 'source.tar');
    symlinkSync('../../node_modules', `${cwd}/node_modules`);
    run('npm', 'run', '--silent', 'build');
    if (!existsSync(folder)) renameSync(cwd, folder);
  } finally {
    rmSync(cwd, { recursive: true, force: true });
  }
}
