import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { describe, expect, it, jest } from '@jest/globals';
import { LockTimeoutError } from 'nestjs-distributed-lock/core';
import { startApp } from '../support/app.js';
import { gate, until } from '../support/wait.mjs';
import { printed, recipe, run, weaken } from './printed.mjs';
import { closing, newLocks, redis } from './stage.js';

describe('one load for many cache misses', () => {
  const CODE = recipe('One load for many cache misses');
  const newInstance = (code = CODE) => run(code, { locks: newLocks(), cache: redis.client });

  it('serves 50 callers by one load that outlasts the default wait, which would refuse 49', async () => {
    const naive = await newInstance(weaken(CODE, 'waitMs: 30_000,'));
    const instances = [await newInstance(), await newInstance()];
    const loaded = gate();
    const load = jest.fn(() => loaded.promise);
    const values = Array.from({ length: 50 }, (_, i) => instances[i % 2].cached('rates', load));
    const refusals = [];
    const naiveValues = Array.from({ length: 50 }, () =>
      naive.cached('prices', () => loaded.promise).catch((error) => refusals.push(error)),
    );
    await Promise.all([sleep(2500), until(() => refusals.length === 49)]);
    loaded.open('1.07');

    expect(await Promise.all(values)).toEqual(Array(50).fill('1.07'));
    expect(load).toHaveBeenCalledTimes(1);
    await Promise.all(naiveValues);
    expect(refusals).toEqual(Array(49).fill(expect.any(LockTimeoutError)));
  });

  it('lets the next caller load when a load fails', async () => {
    const { cached } = await newInstance();
    const load = jest.fn().mockRejectedValueOnce('down').mockResolvedValue('1.07');
    const outcomes = await Promise.allSettled([1, 2, 3].map(() => cached('rates', load)));
    expect(outcomes.map(({ value, reason }) => value ?? reason)).toEqual(['down', '1.07', '1.07']);
    expect(load).toHaveBeenCalledTimes(2);
  });
});

it('keeps tenants’ keys apart, and lists one tenant’s locks', async () => {
  const done = gate();
  const started = [];
  const book = (tenantId) => started.push(tenantId) && done.promise;
  const { TenantWallets } = await run(recipe('Keys per tenant'), { book });
  const { app, locks } = await startApp({ redis: redis.url }, { providers: [TenantWallets] });
  closing(app);
  const wallets = app.get(TenantWallets);

  const tenants = ['acme', 'acme2', 'acme:asset:1'];
  const withdrawals = [...tenants, 'acme'].map((tenant) => wallets.withdraw(tenant, 42, 5));
  await until(
    async () => started.length >= 3 && (await locks.inspect('tenant:acme:asset:42')).waiting === 1,
  );
  const held = [];
  for await (const { key } of wallets.heldLocks('acme')) held.push(key);
  expect(new Set(started)).toEqual(new Set(tenants));
  expect([started.length, held]).toEqual([3, ['tenant:acme:asset:42']]);
  done.open();
  await Promise.all(withdrawals);
});

describe('the manual', () => {
  it('has a script without Nest that runs and exits', async () => {
    const args = ['--input-type=module', '--eval', printed('api.md', 'Without Nest')];
    const env = { REDIS_URL: redis.url };
    const { stdout } = await promisify(execFile)(process.execPath, args, { env });
    expect(stdout).toBe('Holding report\n');
  });

  it('specifies the ticket and its owner', async () => {
    const locks = newLocks();
    const ticket = await locks.withLocks(['é', 'a'], ([lock]) => lock.handOver({ leaseMs: 9000 }));
    expect(ticket).toMatch(/^lock-ticket-1\.[\w-]{22}\.9000\.[\w-]+\.YQ\.w6k$/);
    const hash = createHash('sha256').update(ticket).digest('hex');
    const [{ owner, label }] = (await locks.inspect('a')).holders;
    expect(owner).toMatch(/^\w{8}(-\w{4}){3}-\w{12}:0$/);
    expect(owner.replaceAll('-', '')).toBe(`${hash.slice(0, 32)}:0`);
    expect(label).toMatch(/ \(ticket\)$/);
  });
});
