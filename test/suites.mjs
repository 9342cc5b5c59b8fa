// Which test file belongs to which suite, what each suite needs, and which may run side by side.
import { readdirSync } from 'node:fs';
import { posix } from 'node:path';
import { findOrInstall, onPath } from './support/debian.mjs';
import { installConda, installPackages, installServer, nodeOfMajor } from './support/install.mjs';
import { pgBouncerProgram } from './support/pgbouncer.mjs';
import { postgresPrograms } from './support/postgres.mjs';

const slowIn =
  (...folders) =>
  (file) =>
    file.endsWith('.slow.ts') && folders.includes(posix.dirname(posix.relative('test', file)));
const setUpOf = (folder) => async () => (await import(`./${folder}/global-setup.mjs`)).default();

function installPostgres() {
  postgresPrograms();
  pgBouncerProgram();
}

let hasDatabases = false;

function installDatabases() {
  if (hasDatabases) return;
  installPostgres();
  findOrInstall('mariadb-server', () => onPath('mariadb-install-db'));
  installConda('mysql-server');
  installConda('mongodb');
  installPackages('test/fence');
  hasDatabases = true;
}

const isFenceOnNode20 = (file) =>
  /^test\/fence\/(automatic\/(postgres|mariadb)|transactional)\.slow\.ts$/.test(file);
const isAboutRedis = (file) => /^test\/(redis|hold-off)\/.*\.spec\.ts$/.test(file);

/** The Redis store's own tests again, on another server, and one part of the contract's settings. */
const onServer = (spec, about, files) => ({
  about,
  server: () => installServer(spec),
  workers: 2,
  owns: () => false,
  repeats: isAboutRedis,
  ...files,
});

/**
 * The stages run one after another, each with `atOnce` of its suites side by side, so the longest
 * come first. Every test file has one suite that `owns` it. A suite `repeats` files of another only
 * on a different `server`. `install` gets all that the tests would otherwise download as they run.
 * A stage's or a suite's `node` is the major version to run it on, in place of the machine's own.
 */
export const STAGES = [
  {
    // These keep both cores busy and check deadlines.
    atOnce: 1,
    suites: {
      quick: {
        about: 'The engine, the contract on the stores, Nest, most faults, a short simulation',
        owns: (file) => /^test\/.*\.spec\.ts$/.test(file),
      },
      faults: {
        about: 'Failovers, and short runs of the history checker',
        owns: slowIn('faults'),
        workers: 2,
        install: installPostgres,
      },
    },
  },
  {
    // These check deadlines too, but mostly wait.
    atOnce: 3,
    node: 24,
    suites: {
      'redis-8': onServer('redis-server=8', 'Redis 8; Sentinel with replicas; Cluster', {
        owns: (file) => file === 'test/contract/topology-settings.slow.ts',
      }),
      valkey: onServer('valkey-server', 'Valkey; logins, TLS and URLs', {
        owns: (file) => slowIn('contract')(file) && !file.includes('/topology-'),
      }),
      'redis-6': onServer('redis-server=6.2', 'The oldest supported Redis', {
        // The Cluster tests need sharded pub/sub, and a script that min-replicas-to-write stops.
        repeats: (file) =>
          file === 'test/contract/single.spec.ts' ||
          (isAboutRedis(file) && file !== 'test/redis/cluster.spec.ts'),
      }),
    },
  },
  {
    atOnce: 2,
    node: 24,
    suites: {
      wallet: {
        about: 'Three wallet processes on PostgreSQL; the demo page in Chromium',
        owns: slowIn('wallet'),
        workers: 1,
        install() {
          postgresPrograms();
          findOrInstall('chromium', () => onPath('chromium'));
        },
      },
      fence: {
        about:
          'Fencing with each database library, through PgBouncer and on MySQL; by hand; MongoDB',
        owns: (file) => slowIn('fence', 'fence/automatic')(file) && !isFenceOnNode20(file),
        install: installDatabases,
      },
      // Fencing follows the async context, which Node 20 keeps in another way than Node 24.
      'fence-20': {
        about: 'Fencing with each database library, on PostgreSQL and MariaDB, on Node 20',
        owns: isFenceOnNode20,
        node: 20,
        install: installDatabases,
      },
      package: {
        about: 'Installs into fresh apps; the report of the public API',
        owns: slowIn('package'),
        install: () => [20, 24].forEach(nodeOfMajor),
      },
      interop: {
        about: 'Real Redisson, old and current',
        owns: slowIn('interop'),
        install: setUpOf('interop'),
      },
      hosting: {
        about: 'Stand-ins for hosted Redis, Kvrocks, the hold-off and its Spin model',
        owns: slowIn('hosting', 'hold-off'),
        install: setUpOf('hosting'),
      },
      postgres: {
        about: 'The PostgreSQL store, also through PgBouncer and across crashes',
        owns: slowIn('postgres'),
        async install() {
          installPostgres();
          await (await import('./postgres/release.mjs')).loadRelease();
        },
      },
      release: {
        about: 'The released commits beside this code',
        owns: slowIn('release'),
        install: setUpOf('release'),
      },
      recipes: {
        about: 'The recipes as printed, with BullMQ',
        owns: slowIn('recipes'),
        install: postgresPrograms,
      },
      docs: {
        about: 'The examples in the manual compile, and its links resolve',
        owns: slowIn('package/docs'),
      },
    },
  },
];

export const SUITES = Object.fromEntries(
  STAGES.flatMap(({ node, suites }) =>
    Object.entries(suites).map(([name, suite]) => [name, { node, ...suite }]),
  ),
);

/** All that is named like a test, also where no suite would look for one. */
export function findTestFiles(folders = ['lib', 'sample-app', 'test', 'tools']) {
  return folders.flatMap((folder) =>
    readdirSync(folder, { withFileTypes: true }).flatMap((entry) => {
      const path = `${folder}/${entry.name}`;
      if (entry.isDirectory()) return entry.name === 'node_modules' ? [] : findTestFiles([path]);
      return /\.(spec|slow)\.\w+$/.test(path) ? [path] : [];
    }),
  );
}

/** A sentence for each file that would run never or twice, and for each suite with nothing to run. */
export function findMistakes(files, suites = SUITES) {
  const names = Object.keys(suites);
  const misplaced = files.flatMap((file) => {
    const owners = names.filter((name) => suites[name].owns(file));
    return owners.length === 1 ? [] : `${file} belongs to ${owners.join(' and ') || 'no suite'}.`;
  });
  const empty = names.filter((name) => filesOf(suites[name], files).length === 0);
  return [...misplaced, ...empty.map((name) => `The suite ${name} has no files.`)];
}

export function filesOf({ owns, repeats }, files) {
  return files.filter((file) => owns(file) || repeats?.(file));
}
