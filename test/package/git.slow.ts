import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, it } from '@jest/globals';
import { useWorkshop } from './fixture.js';
import { ESM } from './recipes.js';
import { run } from './workshop.mjs';

const { workshop, onRedis } = useWorkshop();

// npm builds a git dependency with all its dev dependencies, so this has a worker to itself. What
// that build can do in an app is tested on the tarball.
it('builds every entry when the last commit is installed by its git URL, and locks', async () => {
  const commit = (await run('.', ['git', 'rev-parse', 'HEAD'])).trim();
  const url = `git+${pathToFileURL('.').href}#${commit}`;

  const app = await workshop.createApp('git', { ...ESM, packages: [url] });

  const installed = join(app.folder, 'node_modules/nestjs-distributed-lock');
  const entries = readFileSync(join(installed, 'package.json'), 'utf8').match(/dist\/[\w/.]+/g)!;
  expect(entries.filter((file) => !existsSync(join(installed, file)))).toEqual([]);
  const findings = await onRedis(app.folder, ['node_modules/.bin/nest-lock', 'doctor']);
  expect(findings).toMatch(/^ok +locking/m);
}, 900_000);
