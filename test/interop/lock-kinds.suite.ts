import { describe, expect, it } from '@jest/globals';
import { javaLock, kindsIn } from './kinds.js';
import { newUser, type Stage } from './stage.js';

const OUR_MODES = { exclusive: {}, read: { mode: 'read' }, semaphore: { limit: 3 } };
/** Long enough for one attempt, and for a subscription and a second where Java makes them. */
const BRIEF_MS = 50;

export function lockKindsSuite(stage: Stage) {
  const kinds = kindsIn(stage.version, [
    'plain',
    'fair',
    'fenced',
    'spin',
    'multi',
    'read',
    'write',
  ]);

  describe.each(kinds)("Java's %s lock", (kind) => {
    it.each(Object.entries(OUR_MODES))('stays out while we hold the %s lock', async (_, mode) => {
      const { userId, name } = newUser();
      const lock = javaLock(stage.java, kind, name);
      await stage.nest.enter(userId, { ...mode, renew: false });
      const held = await stage.snapshot(name);

      expect(await lock.tryLock(BRIEF_MS)).toBe(false);

      expect(await stage.snapshot(name)).toEqual(held);
      await stage.nest.leave(userId);
      expect(await lock.tryLock(20_000)).toBe(true);
      await lock.unlock();
    });

    it.each(Object.entries(OUR_MODES))('keeps our %s lock out', async (_, mode) => {
      const { userId, name } = newUser();
      const lock = javaLock(stage.java, kind, name);
      expect(await lock.tryLock()).toBe(true);
      const held = await stage.snapshot(name);

      const refused = stage.nest.enter(userId, { ...mode, waitMs: BRIEF_MS });
      await expect(refused).rejects.toThrow('LOCK_TIMEOUT');

      expect(await stage.snapshot(name)).toEqual(held);
      await lock.unlock();
      await stage.nest.enter(userId, mode);
      await stage.nest.leave(userId);
    });

    it('shows as one holder in inspect, and gives way to forceUnlock', async () => {
      const { userId, name } = newUser();
      await javaLock(stage.java, kind, name).tryLock();

      expect((await stage.nest.inspect(userId)).holders).toEqual([{ owner: expect.any(String) }]);
      expect(await stage.nest.forceUnlock(userId)).toBe(true);
      expect(await stage.client.exists(name)).toBe(0);
    });
  });

  if (!kinds.includes('fenced')) return;

  it("Java's fenced lock counts its own tokens, which ours can't be compared with", async () => {
    const { userId, name } = newUser();
    const lock = javaLock(stage.java, 'fenced', name);
    const javaToken = async () => {
      await lock.tryLock();
      const token = await lock.getToken();
      await lock.unlock();
      return token;
    };

    const before = await javaToken();
    const { token } = await stage.nest.enter(userId);
    await stage.nest.leave(userId);
    const after = await javaToken();

    expect([before, after]).toEqual([1, 2]);
    expect(token).toBeGreaterThan(after);
  });
}
