// Builds dist/esm and dist/cjs. Types are checked by `npm run typecheck`, not here.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, readdirSync, rmSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import './embed-lua.mjs';

const TSC = createRequire(import.meta.url).resolve('typescript/bin/tsc');

async function compile(flags) {
  const tsc = [TSC, '--project', 'lib/tsconfig.build.json'];
  const compiler = spawn(process.execPath, [...tsc, ...flags.split(' ')], { stdio: 'inherit' });
  const [code] = await once(compiler, 'exit');
  if (code !== 0) throw new Error(`tsc ${flags} failed.`);
}

// Written last, and dated to the start of its build. npm builds a git dependency twice in a row.
const STAMP = 'dist/cjs/package.json';
const statOf = (path) => statSync(path, { throwIfNoEntry: false });
const sources = readdirSync('lib', { recursive: true, encoding: 'utf8' }).map(
  (path) => `lib/${path}`,
);
const inputs = ['lib', ...sources, 'tsconfig.json', 'package-lock.json', 'tools/build-lib.mjs'];
// Unlike mtime, ctime also rises when an older file is copied over a source.
const isBuilt = (path) => statOf(path)?.ctimeMs < statOf(STAMP)?.mtimeMs;
if (statOf('dist/esm/index.js') && inputs.every(isBuilt)) process.exit();

const startedAt = new Date();
rmSync('dist', { recursive: true, force: true });
await Promise.all([
  compile('--outDir dist/esm --declaration'),
  compile('--outDir dist/cjs --module commonjs --moduleResolution bundler'),
]);
// The declarations are the same for both, and take most of the time to work out.
cpSync('dist/esm', 'dist/cjs', { recursive: true, filter: (path) => !path.endsWith('.js') });
writeFileSync(STAMP, '{ "type": "commonjs" }\n');
utimesSync(STAMP, startedAt, startedAt);
