import { expect, test } from '@jest/globals';
import { LockConfigError } from 'nestjs-distributed-lock';
import { defaultCallSettings, resolveCallSettings } from '../../lib/core/options/call-settings.js';
import { leadSettings } from '../../lib/jobs/election.js';
import { runOnceSettings } from '../../lib/jobs/run-once.js';
import { newLocker } from './engine.js';

test('a call waits 2 s for a renewed lease of 20 s', () => {
  const expected = { waitMs: 2000, leaseMs: 20_000, renew: true, maxHoldMs: Infinity };
  expect(resolveCallSettings({})).toMatchObject(expected);
});

test("a call's options go over the module's defaults, which may be text", () => {
  const defaults = defaultCallSettings({ waitMs: ' 500 ', leaseMs: '', renew: 'False' } as any);
  const terms = resolveCallSettings({ maxHoldMs: 9, leaseMs: undefined }, defaults);
  expect(terms).toMatchObject({ waitMs: 500, leaseMs: 20_000, renew: false, maxHoldMs: 9 });
});

test('leaders and jobs are renewed without limit, whatever the defaults', () => {
  const defaults = defaultCallSettings({ renew: false, maxHoldMs: 5, leaseMs: 900 });
  const expected = { renew: true, maxHoldMs: Infinity, leaseMs: 900 };
  expect(leadSettings(undefined, defaults)).toMatchObject(expected);
  expect(runOnceSettings({ windowMs: 1 }, defaults).settings).toMatchObject(expected);
});

test.each([
  ...[0, -1, 12.5, NaN, Infinity, '20s', true].map((leaseMs) => [{ leaseMs }, 'leaseMs']),
  [{ waitMs: -1 }, 'waitMs'],
  [{ maxHoldMs: 0 }, 'maxHoldMs'],
  [{ renew: 'maybe' }, 'renew'],
  [{ signal: {} }, 'signal'],
  [{ mode: 'shared' }, 'mode'],
  [{ limit: 0 }, 'limit'],
  [{ limit: 2, weight: 3 }, 'weight'],
  [{ weight: 2 }, 'weight'],
  [{ label: 1 }, 'label'],
  [{ ttl: 5 }, 'ttl'],
  [5000, 'options'],
])('%p is an error that names %s', (options: any, name: any) => {
  expect(() => resolveCallSettings(options)).toThrow(LockConfigError);
  expect(() => resolveCallSettings(options)).toThrow(name);
});

test('options that can change are read on every call', async () => {
  const [{ locker }, options] = [newLocker(), { label: 'first' }];
  const holder = async () => (await locker.inspect('k'))!.holders[0]!.label;
  expect(await locker.withLock('k', holder, options)).toMatch(/first$/);
  options.label = 'second';
  expect(await locker.withLock('k', holder, options)).toMatch(/second$/);
});
