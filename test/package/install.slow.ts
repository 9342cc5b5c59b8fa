import { appendFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { afterAll, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { startRedis } from '../support/redis-server.mjs';
import { nodeOfMajor, openWorkshop, run } from './workshop.mjs';

jest.setTimeout(600_000);

const NODES = [20, 24];
const LOCKED = {
  visits: ['1 inside, write'],
  statuses: [201, 409, 201],
  readmeKeys: ['asset:42'],
  left: ['lock:asset:2'],
};

const nest = (major, ...more) =>
  ['common', 'core', 'platform-express', ...more].map((name) => `@nestjs/${name}@${major}`);
const BASICS = ['rxjs@7', '@types/node@20'];
const ESM = { type: 'module', compilerOptions: { module: 'nodenext' } };
const COMMONJS = { type: 'commonjs', compilerOptions: { module: 'commonjs' } };
const NEST_12 = [...nest(12, 'config'), ...BASICS, 'ioredis@6', 'typescript@6.0'];
const OLDER = [...BASICS, 'jest@29'];
const RECIPES = {
  12: { ...ESM, packages: [...NEST_12, 'esbuild@0'] },
  11: {
    ...COMMONJS,
    packages: [...nest(11, 'testing'), ...OLDER, '@nestjs/config@4', 'ioredis@5', 'typescript@5'],
  },
  // With the oldest ioredis and reflect-metadata that the package accepts.
  10: {
    ...COMMONJS,
    packages: [
      ...nest(10, 'testing'),
      ...OLDER,
      '@nestjs/config@3',
      'ioredis@5.4.2',
      'reflect-metadata@0.1.13',
      'typescript@5.3',
    ],
  },
};

let workshop, server, packed, fromGit;
const nodes = {};

/** Runs a program of an app against the emptied Redis. */
async function onRedis(folder, command, more = {}) {
  await server.client.flushall();
  const { host, port, password } = server.redis;
  const env = { REDIS_HOST: host, REDIS_PORT: port, REDIS_PASSWORD: password };
  return run(folder, command, { ...env, ...more });
}
const reportOf = async (folder, major, file) =>
  JSON.parse(await onRedis(folder, [nodes[major], file]));

beforeAll(async () => {
  workshop = await openWorkshop();
  server = await startRedis({ password: 'hunter2' });
  // npm builds a git dependency with all its dev dependencies, so this runs beside the rest.
  const commit = (await run('.', ['git', 'rev-parse', 'HEAD'])).trim();
  const url = `git+${pathToFileURL('.').href}#${commit}`;
  fromGit = workshop.createApp('git', { ...ESM, packages: [...NEST_12, url] });
  fromGit.catch(() => {});
  for (const major of NODES) nodes[major] = await nodeOfMajor(major);
  packed = await workshop.pack();
});
afterAll(async () => {
  await Promise.allSettled([fromGit, server.stop()]);
  await workshop.close();
});

describe('the tarball', () => {
  it('holds the build and no sources, tests or settings', async () => {
    const files = (await run('.', ['tar', '-tzf', packed.tarball])).trim().split('\n');
    const others = files.filter((file) => !/^package\/dist\/.*\.(js|d\.ts)$/.test(file));
    expect(new Set(others)).toEqual(
      new Set(
        ['LICENSE', 'README.md', 'package.json', 'dist/cjs/package.json'].map(
          (file) => `package/${file}`,
        ),
      ),
    );
  });

  it('passes publint', async () => {
    const report = await run('.', ['node_modules/.bin/publint', packed.tarball, '--strict']);
    expect(report).not.toMatch(/Errors|Warnings/);
  });

  it('has the right types under every module resolution', async () => {
    const attw = ['node_modules/.bin/attw', packed.tarball, '--no-definitely-typed'];
    expect(await run('.', attw)).toContain('No problems found');
  });

  it('has the public API of the checked-in report, and no other would pass', async () => {
    const compare = () =>
      run('.', [process.execPath, 'test/package/api-report.mjs', packed.folder]);
    await compare();
    await appendFile(join(packed.folder, 'dist/esm/otel/index.d.ts'), 'export type Extra = 1;');
    await expect(compare()).rejects.toThrow('+export type Extra');
  });
});

describe.each([12, 11, 10])('a fresh Nest %i app', (version) => {
  let app;
  beforeAll(async () => {
    const { packages, ...recipe } = RECIPES[version];
    const all = [...packages, packed.tarball];
    app = await workshop.createApp(`nest-${version}`, { ...recipe, packages: all });
    await app.compile('main.ts', 'minifiable.ts');
  });

  it('gets neither optional peer', () => {
    const names = ['nestjs-distributed-lock', '@nestjs/terminus', '@opentelemetry/api'];
    expect(names.filter(app.has)).toEqual(['nestjs-distributed-lock']);
  });

  it.each(NODES)('runs the README’s example and locked routes on Node %i', async (major) => {
    expect(await reportOf(app.folder, major, 'dist/main.js')).toEqual(LOCKED);
  });

  it('has the nest-lock command', async () => {
    const findings = await onRedis(app.folder, ['node_modules/.bin/nest-lock', 'doctor']);
    expect(findings).toMatch(/^ok +locking.*^ok +rights/ms);
  });

  if (version === 12) {
    const bundle = async (entry) => {
      // Away from node_modules, so that the bundle must hold all that it needs.
      const folder = join(app.folder, '..', `bundle-${entry}`);
      const absent = ['@nestjs/microservices', '@nestjs/websockets', 'class-*'];
      await run(app.folder, [
        'node_modules/.bin/esbuild',
        `dist/${entry}.js`,
        ...'--bundle --minify --platform=node --format=esm'.split(' '),
        ...absent.map((name) => `--external:${name}`),
        `--banner:js=const require = process.getBuiltinModule('module').createRequire(import.meta.url);`,
        `--outfile=${folder}/app.mjs`,
      ]);
      return folder;
    };

    it.each(NODES)('locks when bundled and minified, on Node %i', async (major) => {
      const report = await reportOf(await bundle('minifiable'), major, 'app.mjs');
      expect(report).toEqual({ ...LOCKED, readmeKeys: [] });
    });

    it('refuses to start when the minifier has renamed a parameter', async () => {
      await expect(reportOf(await bundle('main'), 24, 'app.mjs')).rejects.toThrow(
        /LockConfigError.*@LockParam\('userId'\)/,
      );
    });
  } else {
    it.each(NODES)('passes its own test under plain jest on Node %i', async (major) => {
      const command = [nodes[major], 'node_modules/jest/bin/jest.js', '--json'];
      const config = ['--testMatch', '**/*.test.cjs'];
      const env = { EXPECTED: JSON.stringify(LOCKED) };
      const results = JSON.parse(await onRedis(app.folder, [...command, ...config], env));
      expect(results).toMatchObject({ numPassedTests: 1, numTotalTests: 1 });
    });
  }

  if (version === 10) {
    it('can keep older versions of the optional peers', async () => {
      await app.install('@nestjs/terminus@10', '@opentelemetry/api@1.4');
      expect(await reportOf(app.folder, 20, 'dist/main.js')).toEqual(LOCKED);
    });
  } else {
    it('can add the optional peers and use /health and /otel', async () => {
      await app.install(`@nestjs/terminus@${version}`, '@opentelemetry/api@1');
      await app.compile('optional-peers.ts');
      const details = await reportOf(app.folder, 24, 'dist/optional-peers.js');
      expect(details).toEqual({ lock: { status: 'up' } });
    });
  }
});

describe('an app that installs the last commit by its git URL', () => {
  it('runs the README’s example and locked routes', async () => {
    const app = await fromGit;
    await app.compile('main.ts');
    for (const major of NODES) {
      expect(await reportOf(app.folder, major, 'dist/main.js')).toEqual(LOCKED);
    }
  });
});
