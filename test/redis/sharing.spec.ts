import { describe, expect, test } from '@jest/globals';
import { claim, permit, READ, useRedis } from './fixture.js';

const redis = useRedis();
const field = (name) => redis.client.hget('lock:k', name);

async function share(app, count, fields) {
  const claims = Array.from({ length: count }, () => claim(fields));
  expect((await app.ask('k', claims)).granted).toBe(count);
  return claims;
}

/** As if their leases had run out. */
function expire(claims) {
  const shares = claims.flatMap(({ owner, mode }) => [`nest:share:${owner}`, `1 ${mode.weight}`]);
  return redis.client.hset('lock:k', 'nest:sweep', 1, ...shares);
}

describe('shared holders', () => {
  test('have an expiry each, and the key lasts as long as the latest', async () => {
    const app = redis.connect();
    const [long] = await share(app, 1, { ...permit(5, 2), leaseMs: 90_000 });
    const [short] = await share(app, 1, { ...permit(5), leaseMs: 30_000 });
    const expiry = async () => parseInt(await field(`nest:share:${short.owner}`));
    expect(await redis.client.pttl('lock:k')).toBeGreaterThan(60_000);
    expect([await field('nest:weight'), +(await field('nest:sweep'))]).toEqual([
      '3',
      await expiry(),
    ]);

    const before = await expiry();
    await app.store.renew('k', short.owner, 50_000);
    await app.store.renew('k', short.owner, 1);
    expect(await expiry()).toBeGreaterThanOrEqual(before + 20_000);

    // As if Redis had stalled between reading its clock and setting the TTL.
    await redis.client.pexpire('lock:k', 91_000);
    await app.store.release('k', long.owner);
    expect(await redis.client.pttl('lock:k')).toBeLessThanOrEqual(50_001);
    expect([await field('nest:weight'), +(await field('nest:sweep'))]).toEqual([
      '1',
      await expiry(),
    ]);
    expect(await redis.client.hlen('lock:k')).toBe(7);
  });

  test('that have expired can neither renew nor release, and leave their permits', async () => {
    const app = redis.connect();
    const [dead] = await share(app, 2, permit(2));
    await expire([dead]);
    expect(await app.store.renew('k', dead.owner, 1000)).toBe(false);
    expect(await app.store.release('k', dead.owner)).toBe(false);
    expect((await app.ask('k', [claim(permit(2)), claim(permit(2))])).granted).toBe(1);
    expect(await field(dead.owner)).toBeNull();
  });
});

test.each([
  ['a single attempt', async (app) => (await app.ask('k', claim(permit(1000)))).granted],
  ['inspect', async (app) => 1000 - (await app.store.inspect('k')).holders.length],
])('%s finds the expired permit of a full semaphore, on its last page', async (_, countFree) => {
  const app = redis.connect();
  const holders = await share(app, 1000, permit(1000));
  const fields = (
    await redis.client.hscanStream('lock:k', { match: 'nest:share:*' }).toArray()
  ).flat();
  await expire(holders.filter(({ owner }) => fields.at(-2).endsWith(owner)));
  expect(await countFree(app)).toBe(1);
});

describe('a crowd of readers', () => {
  test('is swept a page at a time, until the sweep is through', async () => {
    const app = redis.connect();
    const [dead] = await share(app, 1000, READ);
    await expire([dead]);
    const ttlMs = await redis.client.pttl('lock:k');

    let calls = 0;
    while ((await field('nest:sweep')) === '1' && calls++ < 50) {
      const before = await redis.calls('hscan');
      expect(await app.store.isLocked('k')).toBe(true);
      expect((await redis.calls('hscan')) - before).toBeLessThanOrEqual(2);
    }
    expect(calls).toBeGreaterThan(4);
    expect(calls).toBeLessThan(50);
    expect([await field('nest:weight'), await field('nest:scan')]).toEqual(['999', null]);
    // A holder that came meanwhile may have been missed.
    expect(Number(await field('nest:sweep'))).toBeLessThanOrEqual(Date.now() + 1000);
    expect(await redis.client.pttl('lock:k')).toBeLessThanOrEqual(ttlMs);
  });

  test('keeps its TTL through a sweep, though a reader that was passed renews', async () => {
    const app = redis.connect();
    const readers = await share(app, 1000, READ);
    await redis.client.hset('lock:k', 'nest:sweep', 1);
    await app.store.isLocked('k');
    const [, [passed]] = await redis.client.hscan(
      'lock:k',
      0,
      'MATCH',
      'nest:share:*',
      'COUNT',
      60,
    );
    const { owner } = readers.find((reader) => passed.endsWith(reader.owner));
    await app.store.renew('k', owner, 600_000);
    for (let page = 0; page < 20; page++) await app.store.isLocked('k');
    expect(await redis.client.pttl('lock:k')).toBeGreaterThan(500_000);
  });

  test('that have all expired keep nobody out', async () => {
    const app = redis.connect();
    await expire(await share(app, 1000, READ));
    expect((await app.ask('k', claim())).granted).toBe(1);
    expect(await redis.client.hlen('lock:k')).toBe(4);
  });
});
