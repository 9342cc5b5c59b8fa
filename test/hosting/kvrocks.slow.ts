import { expect, it } from '@jest/globals';
import { backend } from '../contract/backends.js';
import { describeContract } from '../contract/suite/index.js';
import { nestLock } from '../ops/nest-lock.js';
import { failureOf, open, own } from './rig.js';
import { startKvrocks } from './stand-ins.mjs';

describeContract('Kvrocks', async () => backend(await startKvrocks()));

it('what Kvrocks leaves out of INFO is unknown to doctor, and rules the hold-off out', async () => {
  const { url } = await own(startKvrocks());

  const [{ code, stdout }, error] = await Promise.all([
    nestLock(['doctor', '--url', url]),
    failureOf(open({ redis: url, holdOffMs: 1000 })),
  ]);

  expect(stdout).toMatch(/^warn +persistence +Unknown. INFO has no aof_enabled/m);
  expect(code).toBe(0);
  expect(error.message).toContain('holdOffMs needs INFO');
});
