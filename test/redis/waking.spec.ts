import { describe, expect, test } from '@jest/globals';
import { until } from '../support/wait.mjs';
import { claim, permit, READ, useRedis } from './fixture.js';

// These apps have no engine, so nothing polls: only the script's own message can reach them.
const redis = useRedis();
const QUEUE = 'lock:__nest:queue:{lock:k}';

async function holder(fields = {}) {
  const [app, mine] = [redis.connect(), claim(fields)];
  const { token } = await app.ask('k', mine);
  expect(token).toBeGreaterThan(0);
  return { ...app, ...mine, token, release: () => app.store.release('k', mine.owner) };
}

/** An app with a place in the queue, that listens for its wake-up. */
async function waiter(fields = {}, request = {}, options = {}) {
  const [app, mine] = [redis.connect(options), claim(fields)];
  const poll = (more = {}) => app.ask('k', mine, { waiting: 1, ...request, ...more });
  expect((await poll()).granted).toBe(0);
  // The first wake-up says that the app has subscribed, and may have missed one.
  await until(() => app.wakes.pop());
  return { ...app, ...mine, poll };
}

/** How many wake-ups each app has had since the last count. */
function wakeUps(...apps) {
  const count = async ({ id, wakes }) => {
    await redis.client.publish(`lock:__nest:wake:${id}`, 'lock:end');
    await until(() => wakes.includes('end'));
    return wakes.splice(0).filter((key) => key === 'k').length;
  };
  return Promise.all(apps.map(count));
}

async function placeOf({ id }) {
  return (await redis.client.hget(QUEUE, id))?.split(' ');
}

async function expirePlace(app) {
  await redis.client.hset(QUEUE, app.id, (await placeOf(app)).with(1, '1').join(' '));
}

describe('a wake-up', () => {
  test('goes to the first writer alone, for whom the key is kept', async () => {
    const [held, first, second] = [await holder(), await waiter(), await waiter()];
    await held.release();
    expect(await wakeUps(first, second)).toEqual([1, 0]);
    expect((await second.poll()).granted).toBe(0);
    expect((await first.poll()).granted).toBe(1);
    expect(await redis.client.hkeys(QUEUE)).toEqual([second.id]);
  });

  test('goes to each reader once, and to the writer behind them after the last', async () => {
    const held = await holder();
    const readers = [await waiter(READ), await waiter(READ), await waiter(READ)];
    const [writer, late] = [await waiter(), await waiter(READ)];
    await held.release();
    for (const reader of readers) {
      expect((await reader.poll()).granted).toBe(1);
      await reader.store.release('k', reader.owner);
    }
    expect(await wakeUps(...readers, writer, late)).toEqual([1, 1, 1, 1, 0]);
  });

  test('goes to as many as a release leaves permits for', async () => {
    const [two, one] = [await holder(permit(3, 2)), await holder(permit(3))];
    const apps = [await waiter(permit(3)), await waiter(permit(3)), await waiter(permit(3))];
    await two.release();
    expect(await wakeUps(...apps)).toEqual([1, 1, 0]);
    await one.release();
    expect(await wakeUps(...apps)).toEqual([0, 0, 1]);
  });

  test.each([
    ['leaves', (app) => (app.store.leave('k'), app.store.isLocked('k'))],
    ['asks for the last time', (app) => app.poll({ waiting: 0 })],
    ['reads after all', (app) => app.ask('k', claim(READ), { waiting: 1 })],
  ])('goes to a reader when the writer ahead of it %s', async (_, giveUp) => {
    await holder(READ);
    const [writer, reader] = [await waiter(), await waiter(READ)];
    await giveUp(writer);
    expect(await wakeUps(reader)).toEqual([1]);
    expect((await reader.poll()).granted).toBe(1);
  });

  test('passes over a place that has expired, which is removed', async () => {
    const [held, dead, alive] = [await holder(), await waiter(), await waiter()];
    await expirePlace(dead);
    await held.release();
    expect(await wakeUps(dead, alive)).toEqual([0, 1]);
    expect(await redis.client.hkeys(QUEUE)).toEqual([alive.id]);
  });

  test('follows the removal of a SETNX lock', async () => {
    await redis.client.set('lock:k', Date.now() + 60_000);
    const app = await waiter();
    await until(async () => (await redis.client.pubsub('CHANNELS')).length === 2);
    await wakeUps(app);
    await redis.connect().store.forceUnlock('k');
    // One from the queue, and one from Redisson's channel.
    expect(await wakeUps(app)).toEqual([2]);
  });
});

describe('a release', () => {
  test('only wakes a place that carries a claim, as those of 6ad0504 do', async () => {
    const [held, app] = [await holder(), await waiter()];
    const place = await redis.client.hget(QUEUE, app.id);
    await redis.client.hset(QUEUE, app.id, `${place} ${Date.now() + 60_000} 0 ${app.owner} a b`);
    await held.release();
    expect([await wakeUps(app), await held.store.isLocked('k')]).toEqual([[1], false]);
  });

  test("wakes an app though the ACL denies Redisson's channel, with one warning", async () => {
    await redis.client.acl(
      'SETUSER',
      'ours',
      'on',
      'nopass',
      'resetchannels',
      '&lock:*',
      '~*',
      '+@all',
    );
    const login = { redis: { ...redis.server.redis, username: 'ours', password: 'x' } };
    const [held, app] = [await holder(), await waiter({}, {}, login)];
    await app.store.check();
    await app.store.check();
    await app.poll();
    await held.release();
    expect(await wakeUps(app)).toEqual([1]);
    expect(app.warnings).toEqual([expect.stringMatching(/^Redisson's waiters/)]);
  });
});

describe('a poll', () => {
  test.each([
    ['a holder', {}, {}],
    ['a writer that waits', READ, READ],
    ['a heavier claim', permit(3), permit(3)],
  ])('behind %s does not read the queue', async (_, held, wanted) => {
    await holder(held);
    await waiter(held.mode?.limit === 3 ? permit(3, 3) : {});
    const apps = [await waiter(wanted), await waiter(wanted)];
    const before = await redis.calls('hgetall');
    for (const app of apps) expect((await app.poll()).granted).toBe(0);
    expect(await redis.calls('hgetall')).toBe(before);
  });

  test('gets in once the place that was in its way has expired', async () => {
    await holder(READ);
    const [writer, reader] = [await waiter({}, { pollMs: 5000 }), await waiter(READ)];
    expect((await reader.poll()).refusal.retryInMs).toBeLessThanOrEqual(5801);
    await expirePlace(writer);
    expect((await reader.poll()).granted).toBe(1);
  });

  test('keeps its ticket, and its place and the queue until after the next', async () => {
    await holder();
    const [first] = [await waiter({}, { pollMs: 20_000 }), await waiter({}, { pollMs: 20_000 })];
    const asked = Date.now();
    await first.poll({ pollMs: 90_000 });
    const [ticket, expiry] = await placeOf(first);
    expect(ticket).toBe('1');
    expect(Number(expiry)).toBeGreaterThanOrEqual(asked + 90_800);
    expect(await redis.client.pttl(QUEUE)).toBeGreaterThan(60_000);
  });

  test('makes a place stand for more claims only while it is the last', async () => {
    const [held, reader] = [await holder(), await waiter(READ)];
    const ask = (count) =>
      reader.ask(
        'k',
        Array.from({ length: count }, () => claim(READ)),
        { waiting: count },
      );
    await ask(2);
    await waiter();
    await ask(3);
    await held.release();
    expect((await ask(3)).granted).toBe(2);
    expect((await placeOf(reader))[0]).toBe('3');
  });

  test('is due sooner, by its position, for an app that gets no wake-ups', async () => {
    await redis.client.acl('SETUSER', 'deaf', 'on', 'nopass', 'resetchannels', '~*', '+@all');
    const held = await holder();
    await waiter();
    const app = redis.connect({
      redis: { ...redis.server.redis, username: 'deaf', password: 'x' },
    });
    const poll = () => app.ask('k', claim(), { waiting: 1 });
    await poll();
    await until(() => app.warnings.length);
    await held.release();
    expect((await poll()).refusal.retryInMs).toBe(4);
    expect(app.warnings).toHaveLength(1);
  });
});
