import { execFileSync, execSync, spawnSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { existsSync, symlinkSync } from 'node:fs';
import { basename, delimiter, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { aptInstall, canUseApt } from './debian.mjs';

const SERVERS = fileURLToPath(new URL('../../.servers', import.meta.url));

export const runs = (command) => spawnSync(command, ['--version']).status === 0;
const condaClient = () => ['micromamba', 'conda'].find(runs);
const prefixOf = (spec) => join(SERVERS, spec.replaceAll(/[^\w.]+/g, '-'));

/** Whether `installConda(spec)` has its packages already, or can get them. */
export const canInstallConda = (spec) => existsSync(prefixOf(spec)) || condaClient() !== undefined;

/**
 * Installs conda-forge packages into a folder of .servers/ that is named after the first, unless
 * it is there already, and returns that folder.
 */
export function installConda(spec, ...others) {
  const prefix = prefixOf(spec);
  if (existsSync(prefix)) return prefix;
  const client = condaClient();
  if (!client) throw new Error(`Installing ${spec} needs micromamba or conda on PATH.`);
  // A link gives the folder its name last, so a suite that runs beside this one never finds a part.
  const folder = `${prefix}-${randomUUID()}`;
  const create = 'create --yes --quiet --override-channels --channel conda-forge --prefix';
  execFileSync(client, [...create.split(' '), folder, spec, ...others], {
    stdio: ['ignore', 2, 2],
  });
  try {
    symlinkSync(basename(folder), prefix);
  } catch (error) {
    if (error.code !== 'EEXIST') throw error;
  }
  return prefix;
}

/** Installs a package (`redis-server=6.2`, `valkey-server`), and returns the binary of that name. */
export function installServer(spec) {
  return join(installConda(spec), 'bin', spec.match(/^[\w-]+/)[0]);
}

/** A Node of that major version: one on PATH, or else conda-forge's. */
export function nodeOfMajor(major) {
  const isWanted = (node) => String(spawnSync(node, ['--version']).stdout).startsWith(`v${major}.`);
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, 'node'));
  return (
    onPath.filter(existsSync).find(isWanted) ?? join(installConda(`nodejs=${major}`), 'bin/node')
  );
}

/** A PATH on which `node` is of that major version. */
export const pathWithNode = (major) => dirname(nodeOfMajor(major)) + delimiter + process.env.PATH;

/** Installs the dependencies of a folder that keeps them out of the project's own. */
export function installPackages(folder) {
  execSync(`npm install --prefix ${folder} --no-audit --no-fund`, { stdio: ['ignore', 2, 2] });
}

let found;

/** The server to test against: $REDIS_SERVER, else the one on PATH, else one installed now. */
export function redisBinary() {
  return process.env.REDIS_SERVER || (found ??= findOrInstall());
}

function findOrInstall() {
  if (runs('redis-server')) return 'redis-server';
  if (canInstallConda('redis-server')) return installServer('redis-server');
  if (canUseApt()) {
    aptInstall('redis-server');
    return 'redis-server';
  }
  throw new Error(
    'The tests need redis-server. Install it with `sudo apt-get install redis-server` or ' +
      '`brew install redis`, or set REDIS_SERVER to its path.',
  );
}
