import { describe, expect, it } from '@jest/globals';
import { FOREVER_MS, newUser, type Stage } from './stage.js';

const VALUES = {
  text: (redis, key) => redis.set(key, 'hello'),
  'a small number': (redis, key) => redis.set(key, 42),
  'a Java-serialised string': (redis, key) =>
    redis.set(key, Buffer.from('aced00057400023432', 'hex')),
  'a live SETNX lock': (redis, key) => redis.set(key, Date.now() + FOREVER_MS, 'PX', FOREVER_MS),
  'a SETNX lock yet to get its TTL': (redis, key) => redis.set(key, Date.now() + FOREVER_MS),
  'a SETNX lock past its time but with a TTL': (redis, key) =>
    redis.set(key, Date.now() - 1000, 'PX', FOREVER_MS),
  'a hash of data': (redis, key) => redis.hset(key, { name: 'Ada', mode: 'dark', visits: 1 }),
  'a list': (redis, key) => redis.rpush(key, 'a', 'b'),
  'a set': (redis, key) => redis.sadd(key, 'a'),
  'a sorted set': (redis, key) => redis.zadd(key, 1, 'a'),
};

export function foreignValuesSuite(stage: Stage) {
  describe('a value that is not ours', () => {
    it.each(Object.entries(VALUES))('keeps us out and is left as it was: %s', async (_, write) => {
      const { userId, name } = newUser();
      await write(stage.client, name);
      const before = await stage.snapshot(name);

      for (const mode of [{}, { mode: 'read' }, { limit: 3 }]) {
        const refused = stage.nest.enter(userId, { ...mode, waitMs: 0 });
        await expect(refused).rejects.toThrow('LOCK_TIMEOUT');
      }
      expect(await stage.nest.isLocked(userId)).toBe(true);
      await stage.nest.inspect(userId);

      expect(await stage.snapshot(name)).toEqual(before);
    });

    it.each(Object.entries(VALUES))('outlasts our late release: %s', async (_, write) => {
      const { userId, name } = newUser();
      await stage.nest.enter(userId);
      await stage.client.del(name);
      await write(stage.client, name);
      const before = await stage.snapshot(name);

      await expect(stage.nest.leave(userId)).rejects.toThrow('LOCK_LOST');

      expect(await stage.snapshot(name)).toEqual(before);
    });
  });

  describe('Java', () => {
    it("can't unlock what we hold", async () => {
      const { userId, name } = newUser();
      await stage.nest.enter(userId, { renew: false });
      const held = await stage.snapshot(name);

      await expect(stage.java.lock(name).unlock()).rejects.toThrow('IllegalMonitorStateException');

      expect(await stage.snapshot(name)).toEqual(held);
      await stage.nest.leave(userId);
    });

    it('throws on a dead SETNX lock, until we have taken it over', async () => {
      const { userId, name } = newUser();
      const lock = stage.java.lock(name);
      await stage.client.set(name, Date.now() - 1000);
      await expect(lock.tryLock()).rejects.toThrow('WRONGTYPE');

      await stage.nest.enter(userId);
      await stage.nest.leave(userId);

      expect(await lock.tryLock()).toBe(true);
      await lock.unlock();
    });
  });
}
