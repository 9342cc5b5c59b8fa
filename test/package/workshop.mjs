import { execFile } from 'node:child_process';
import { existsSync, mkdtempSync } from 'node:fs';
import { cp, mkdir, readFile, rm, symlink, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { examplesOf } from './markdown.mjs';

/** As in a user's shell: without what `npm run` and jest add. */
const SHELL = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) =>
      !/^(npm_(package|lifecycle|config_(local|ignore_scripts))|JEST_|NODE_(ENV|PATH)|REDIS_|LOCK_)/.test(
        name,
      ),
  ),
);

/** Resolves with what the program printed, or rejects with it. */
export function run(cwd, [command, ...args], env = {}) {
  return new Promise((done, fail) => {
    const options = { cwd, env: { ...SHELL, ...env }, timeout: 800_000 };
    execFile(command, args, options, (error, stdout) => {
      if (error) fail(new Error(`${error.message}\n${stdout}`));
      else done(stdout);
    });
  });
}

/** A folder outside the checkout, so that nothing resolves to the project's own node_modules. */
export function openWorkshop() {
  const root = mkdtempSync(join(tmpdir(), 'nest-lock-package-'));
  return {
    pack: () => pack(join(root, 'source')),
    createApp: (name, recipe) => createApp(join(root, name), recipe),
    close: () => rm(root, { recursive: true, force: true }),
  };
}

/** Packs the build in a copy of the checkout, which tests may then change. */
async function pack(folder) {
  const listed = await run('.', ['git', 'ls-files', '-z', '-co', '--exclude-standard']);
  for (const file of listed.split('\0').filter(existsSync)) await cp(file, join(folder, file));
  await cp('dist', join(folder, 'dist'), { recursive: true });
  await symlink(resolve('node_modules'), join(folder, 'node_modules'));
  const printed = await run(folder, ['npm', 'pack', '--silent', '--ignore-scripts']);
  return { folder, tarball: join(folder, printed.trim().split('\n').at(-1)) };
}

async function createApp(folder, { type, packages, compilerOptions }) {
  await mkdir(folder);
  await cp('test/package/app', folder, { recursive: true });
  const [example] = examplesOf(await readFile('README.md', 'utf8'));
  await writeFile(join(folder, 'readme.ts'), example.code);
  await writeFile(join(folder, 'package.json'), JSON.stringify({ private: true, type }));

  const app = {
    folder,
    has: (name) => existsSync(join(folder, 'node_modules', name)),
    install: (...specs) =>
      run(folder, ['npm', 'install', '--prefer-offline', '--no-audit', '--no-fund', ...specs]),
    /** Checks the package's declarations too, as an app without `skipLibCheck` does. */
    async compile(...files) {
      const strict = {
        target: 'es2021',
        types: ['node'],
        strict: true,
        experimentalDecorators: true,
        emitDecoratorMetadata: true,
        rootDir: '.',
        outDir: 'dist',
      };
      const tsconfig = { compilerOptions: { ...strict, ...compilerOptions }, files };
      await writeFile(join(folder, 'tsconfig.json'), JSON.stringify(tsconfig));
      await run(folder, [process.execPath, 'compile.cjs']);
    },
  };
  await app.install(...packages);
  return app;
}
