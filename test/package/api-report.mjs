// Usage: node api-report.mjs PACKAGE_FOLDER [--update]
// Compares the built package's public types with the reports in api/, or rewrites those.
import { spawnSync } from 'node:child_process';
import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { CompilerState, Extractor, ExtractorConfig } from '@microsoft/api-extractor';

const projectFolder = resolve(process.argv[2]);
const update = process.argv.includes('--update');
const reportFolder = fileURLToPath(new URL('api', import.meta.url));
const reportTempFolder = mkdtempSync(join(tmpdir(), 'nest-lock-api-'));
const packageJsonFullPath = join(projectFolder, 'package.json');
const { exports } = JSON.parse(readFileSync(packageJsonFullPath, 'utf8'));

const entries = Object.entries(exports)
  .filter(([subpath]) => subpath !== './package.json')
  .map(([subpath, conditions]) => ({
    subpath,
    report: `${subpath === '.' ? 'index' : subpath.slice(2).replaceAll('/', '-')}.api.md`,
    types: join(projectFolder, conditions.import.replace(/\.js$/, '.d.ts')),
  }));
const overrideTsconfig = {
  compilerOptions: { module: 'nodenext', lib: ['es2022'], types: ['node'], skipLibCheck: true },
  files: entries.map(({ types }) => types),
};

function fail(message) {
  console.error(`${message} If that is meant: npm test -- update-api`);
  process.exitCode = 1;
}

// One program serves every entry.
let compilerState;
for (const { subpath, report, types } of entries) {
  const config = ExtractorConfig.prepare({
    packageJsonFullPath,
    configObject: {
      projectFolder,
      mainEntryPointFilePath: types,
      newlineKind: 'lf',
      compiler: { overrideTsconfig },
      apiReport: {
        enabled: true,
        reportFileName: report,
        reportFolder,
        reportTempFolder,
        // A type that a signature uses is public, whether or not the entry exports it.
        includeForgottenExports: true,
      },
    },
  });
  const result = Extractor.invoke(config, {
    compilerState: (compilerState ??= CompilerState.create(config)),
    localBuild: update,
    messageCallback: (message) => (message.handled = message.logLevel !== 'error'),
  });
  if (result.errorCount > 0) process.exitCode = 1;
  if (result.apiReportChanged && !update) {
    const reports = [reportFolder, reportTempFolder].map((folder) => join(folder, report));
    spawnSync('git', ['--no-pager', 'diff', '--no-index', ...reports], { stdio: 'inherit' });
    fail(`The public API of ${subpath} has changed.`);
  }
}

for (const file of readdirSync(reportFolder)) {
  if (entries.some(({ report }) => report === file)) continue;
  if (update) rmSync(join(reportFolder, file));
  else fail(`The package no longer has the entry that ${file} describes.`);
}
rmSync(reportTempFolder, { recursive: true });
