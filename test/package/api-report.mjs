// Usage: node api-report.mjs PACKAGE_FOLDER [--update]
// Compares the built package's public types with the reports in api/, or rewrites those.
import { spawnSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Extractor, ExtractorConfig } from '@microsoft/api-extractor';

const projectFolder = resolve(process.argv[2]);
const update = process.argv.includes('--update');
const reportFolder = fileURLToPath(new URL('api', import.meta.url));
const reportTempFolder = mkdtempSync(join(tmpdir(), 'nest-lock-api-'));
const packageJsonFullPath = join(projectFolder, 'package.json');
const { exports } = JSON.parse(readFileSync(packageJsonFullPath, 'utf8'));

for (const [subpath, { import: entry }] of Object.entries(exports)) {
  if (!entry) continue;
  const types = join(projectFolder, entry.replace(/\.js$/, '.d.ts'));
  const name = subpath === '.' ? 'index' : basename(dirname(entry));
  const compilerOptions = {
    module: 'nodenext',
    lib: ['es2022'],
    types: ['node'],
    skipLibCheck: true,
  };
  const config = ExtractorConfig.prepare({
    packageJsonFullPath,
    configObject: {
      projectFolder,
      mainEntryPointFilePath: types,
      newlineKind: 'lf',
      compiler: { overrideTsconfig: { compilerOptions, files: [types] } },
      apiReport: {
        enabled: true,
        reportFileName: name,
        reportFolder,
        reportTempFolder,
        // The other entry points would only repeat the first one's types.
        includeForgottenExports: subpath === '.',
      },
    },
  });
  const result = Extractor.invoke(config, {
    localBuild: update,
    messageCallback: (message) => (message.handled = message.logLevel !== 'error'),
  });
  if (result.errorCount > 0) process.exitCode = 1;
  if (result.apiReportChanged && !update) {
    const reports = [reportFolder, reportTempFolder].map((dir) => join(dir, `${name}.api.md`));
    spawnSync('git', ['--no-pager', 'diff', '--no-index', ...reports], { stdio: 'inherit' });
    console.error(`The public API of ${subpath} has changed. If that is meant: npm run update:api`);
    process.exitCode = 1;
  }
}
rmSync(reportTempFolder, { recursive: true });
