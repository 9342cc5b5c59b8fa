import { execFile } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, it } from '@jest/globals';

const cwd = mkdtempSync(join(tmpdir(), 'nest-lock-spin-'));
const run = (command, args, env = {}) =>
  promisify(execFile)(command, args, { cwd, env: { ...process.env, ...env } });
const fileOf = (model) => resolve(`test/hold-off/${model}.pml`);

beforeAll(async () => {
  for (const model of ['hold-off', 'brief']) {
    await run('spin', ['-a', fileOf(model)]);
    await run('gcc', ['-O1', '-w', '-DSAFETY', '-o', model, 'pan.c']);
  }
}, 120_000);
afterAll(() => rmSync(cwd, { recursive: true }));

/** Spin's report on every state of the model. Processes may stop anywhere, hence -E. */
async function search(variant, model = 'hold-off') {
  const text = readFileSync(fileOf(model), 'utf8');
  const VARIANT = new RegExp(`#define ${variant} (\\d+)`).exec(text)![1];
  return (await run(`./${model}`, ['-E', '-n', '-w23'], { VARIANT })).stdout;
}

it.each(['WHOLE', 'CUT_OFF'])(
  'in the model %s, a rival never gets a key that its holder counts on',
  async (variant) => {
    const report = await search(variant);

    expect(report).toContain('errors: 0');
    expect(report).not.toMatch(/too small|not completed/);
  },
  120_000,
);

it.each([
  'TOO_SHORT',
  'NO_RUN_ID',
  'NO_REPLID',
  'NO_FLUSH_COUNT',
  'PROMOTION_FROM_START',
  'TRUST_FROM_REPLY',
  'CUT_OFF_NO_LAG',
])('in the model %s, one does', async (variant) => {
  expect(await search(variant)).toMatch(/assertion violated.*valid_until/);
});

it('in the model, a hold-off ends', async () => {
  expect(await search('NEVER_GRANTS_AGAIN')).toMatch(/assertion violated \(variant/);
});

it.each([
  ['PROMPT', 'a holder that reconnects promptly keeps its lock to itself'],
  ['LATE', 'a lock is never put back after a rival has had its key'],
])('with no option set, in the model %s, %s', async (variant) => {
  const report = await search(variant, 'brief');

  expect(report).toContain('errors: 0');
  expect(report).not.toMatch(/too small|not completed/);
});

it.each([
  'TOO_SHORT',
  'NO_SEEN_ID',
  'NO_PUT_BACK',
  'NO_RUN_ID',
  'LATE_NO_COUNTER',
  'SLOWS_FIRST_USE',
])('with no option set, the model %s breaks a property', async (variant) =>
  expect(await search(variant, 'brief')).toContain('assertion violated'),
);
