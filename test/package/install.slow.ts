import { appendFile, cp } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, describe, expect, it, jest } from '@jest/globals';
import { nodeOfMajor } from '../support/install.mjs';
import { useWorkshop } from './fixture.js';
import { ESM, LOCKED, NODES, RECIPES } from './recipes.js';
import { run } from './workshop.mjs';

jest.setTimeout(600_000);

/** What /core and the main entry must both export, so that `instanceof` and keys agree. */
const SHARED = [
  ...['', 'Config', 'Key', 'Lost', 'NotHeld', 'Timeout', 'Unavailable'].map(
    (kind) => `Lock${kind}Error`,
  ),
  ...['StaleTokenError', 'lockKey', 'userAssetKey', 'lockOptionsFromConfig', 'MemoryLockStore'],
];
/** With this flag, `require` gets the CommonJS build. Without it, it gets the ES modules. */
const OLD_REQUIRE = '--no-experimental-require-module';

const { workshop, onRedis, reportOf } = useWorkshop();
let packed;
beforeAll(async () => void (packed = await workshop.pack()));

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

describe('a project without Nest', () => {
  let app;
  beforeAll(async () => {
    const packages = ['@types/node@20', 'typescript@6.0', packed.tarball];
    app = await workshop.createApp('plain', { ...ESM, packages });
    const scripts = ['script.mts', 'script.cts'];
    for (const name of scripts) await cp(join(app.folder, 'script.ts'), join(app.folder, name));
    await app.compile(...scripts);
  });

  it('gets ioredis, and no Nest, rxjs, reflect-metadata or pg', () => {
    const names = ['ioredis', '@nestjs', 'rxjs', 'reflect-metadata', 'pg'];
    expect(names.filter(app.has)).toEqual(['ioredis']);
  });

  describe.each(NODES)('on Node %i', (major) => {
    it.each(['dist/script.mjs', 'dist/script.cjs', `${OLD_REQUIRE} dist/script.cjs`])(
      'locks with /core, and exits by itself: node %s',
      async (args) => {
        const report = { refused: true, tokenRose: true, runs: ['ran'] };
        expect(await reportOf(app.folder, major, ...args.split(' '))).toEqual([report, report]);
      },
      60_000,
    );
  });

  it('has the nest-lock command', async () => {
    const findings = await onRedis(app.folder, ['node_modules/.bin/nest-lock', 'doctor']);
    expect(findings).toMatch(/^ok +locking/m);
  });

  it('would not compile if the declarations of /core needed Nest', async () => {
    const types = join(app.folder, 'node_modules/nestjs-distributed-lock/dist/esm/core.d.ts');
    await appendFile(types, "export type { Type } from '@nestjs/common';");
    await expect(app.compile('script.mts')).rejects.toThrow("Cannot find module '@nestjs/common'");
  });
});

describe.each([12, 11, 10])('a fresh Nest %i app', (version) => {
  let app;
  beforeAll(async () => {
    const { packages, ...recipe } = RECIPES[version];
    const all = [...packages, packed.tarball];
    app = await workshop.createApp(`nest-${version}`, { ...recipe, packages: all });
    await app.compile('main.ts', 'minifiable.ts', 'internals.ts');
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

  it('has the internals that lib/nest/nest-internals.ts relies on', async () => {
    expect(await reportOf(app.folder, 24, 'dist/internals.js')).toEqual({
      routeArgument: ['order:7'],
      filters: {
        method: 'method LOCK_TIMEOUT',
        class: 'class LOCK_TIMEOUT',
        requestScoped: 'request LOCK_LOST',
        guard: 'global 409',
      },
      eventStream: 'released',
      customProviders: Array(5).fill(['job']),
      unknownConnection: expect.stringContaining("needs the lock connection 'missing'"),
      fencing: ['provider', 'controller'],
      idempotency: expect.stringContaining('Payer.pay'),
      shutdown: ['leader stopped', 'served late', 'holder ended', 'hook locked'],
    });
  });

  // The stack of Nest 11 is CommonJS, so `require.cache` shows all that is loaded of it.
  if (version === 11) {
    it.each(['entries.cjs import', 'entries.cjs require', `${OLD_REQUIRE} entries.cjs require`])(
      'loads no Nest for /core, which shares its objects with the main entry: node %s',
      async (args) => {
        expect(await reportOf(app.folder, 24, ...args.split(' '))).toEqual({
          byCore: [],
          byMain: ['@nestjs', 'rxjs', 'reflect-metadata'],
          same: expect.arrayContaining(SHARED),
          different: [],
        });
      },
    );
  }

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
      const command = [nodeOfMajor(major), 'node_modules/jest/bin/jest.js', '--json'];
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
