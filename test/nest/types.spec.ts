import { spawnSync } from 'node:child_process';
import { expect, it } from '@jest/globals';

it('compiles documented usage, and refuses synchronous methods', () => {
  const tsc = ['node_modules/typescript/bin/tsc', '--project', 'test/nest/types'];
  const { status, stdout } = spawnSync(process.execPath, tsc, { encoding: 'utf8' });
  expect({ status, stdout }).toEqual({ status: 0, stdout: '' });
}, 120_000);
