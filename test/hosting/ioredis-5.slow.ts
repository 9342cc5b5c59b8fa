import { execFile } from 'node:child_process';
import { cpSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';
import { own, server } from './rig.js';

const PROGRAM = `
  import { setTimeout as sleep } from 'node:timers/promises';
  import { Redis } from 'ioredis';
  import { createLocks } from './esm/core.js';

  const locks = createLocks({ redis: process.argv[2], shutdownTimeoutMs: 0, commandTimeoutMs: 60_000 });
  await locks.connect();
  const admin = new Redis(process.argv[2], { disconnectTimeout: 0 });
  await admin.client('PAUSE', 600_000);
  admin.disconnect();
  const call = locks.tryAcquire('k').catch(({ code }) => console.log(code));
  await sleep(50);
  await Promise.all([locks.close(), call]);
`;

it('on ioredis 5, a process ends when it closes with a request unanswered', async () => {
  const cwd = mkdtempSync(join(tmpdir(), 'nest-lock-ioredis-'));
  await own({ stop: () => rmSync(cwd, { recursive: true }) });
  const run = (command, ...args) => promisify(execFile)(command, args, { cwd, timeout: 40_000 });
  writeFileSync(join(cwd, 'package.json'), '{ "type": "module" }');
  writeFileSync(join(cwd, 'main.js'), PROGRAM);
  cpSync('dist/esm', join(cwd, 'esm'), { recursive: true });
  const [redis] = await Promise.all([server(), run('npm', 'install', '--no-audit', 'ioredis@5')]);

  // ioredis's socket timer would keep it alive for three minutes.
  const { stdout } = await run(process.execPath, 'main.js', redis.url);

  expect(stdout).toBe('LOCK_UNAVAILABLE\n');
}, 90_000);
