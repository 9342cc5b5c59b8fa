import { randomUUID } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import { until } from '../../support/wait.mjs';
import { outcomeOf, stop, useInstances } from './stage.js';

/** Calls with an idempotency key, through one library. */
export function describeIdempotency(stage, library) {
  describe(`an idempotency key, through ${library}`, () => {
    const { a, b } = useInstances(stage, library);

    /** Gives a function that makes one request again and again, on either instance. */
    function request(options = {}) {
      const idempotencyKey = randomUUID();
      const send = (app, work, key = 'asset:1') =>
        app.locks.withLock(key, () => (send.runs++, work(app)), { idempotencyKey, ...options });
      send.runs = 0;
      return send;
    }
    const deposit = (app) =>
      app.add(app.root, 1).then(() => ({ at: new Date(0), cents: 1n, by: `é'\\` }));
    const REPLAYED = { at: '1970-01-01T00:00:00.000Z', cents: '1', by: `é'\\` };
    const fail = () => Promise.reject(new Error('failed'));

    it('gives a repeat the first result, also while the first call runs', async () => {
      const send = request();
      const { here, reached, resume } = stop();
      const first = send(a, (app) => here().then(() => deposit(app)));
      await reached;
      const repeat = send(b, deposit);
      resume();
      expect([(await first).cents, await repeat, await send(a, deposit)]).toEqual([
        1n,
        REPLAYED,
        REPLAYED,
      ]);
      expect([send.runs, await stage.cents()]).toEqual([1, 1]);
    });

    it('keeps the result of a call that wrote nothing, for its own lock only', async () => {
      const send = request();
      expect([
        await send(a, () => 1),
        await send(b, () => 2),
        await send(b, () => 3, 'asset:2'),
      ]).toEqual([1, 1, 3]);
    });

    it('runs again after a failure that stored nothing', async () => {
      const send = request();
      const rolledBack = (app) => app.transaction((tx) => app.add(tx, 1).then(fail));
      expect(await outcomeOf(send(a, rolledBack))).toBe('failed');
      if (library !== 'Kysely' || stage.server.dialect === 'postgres') {
        const noRow = (app) =>
          app.run(app.root, 'UPDATE accounts SET cents = 1 WHERE id = 99').then(fail);
        expect(await outcomeOf(send(a, noRow))).toBe('failed');
      }
      await send(b, deposit);
      expect(await stage.cents()).toBe(1);
    });

    it.each([
      ['a write', deposit],
      ['a transaction', (app) => app.transaction((tx) => app.add(tx, 1))],
      ['a nested call', (app) => app.locked(() => deposit(app), 2)],
    ])('does not run again after %s was stored and the call failed', async (_, write) => {
      const send = request();
      expect(await outcomeOf(send(a, (app) => write(app).then(fail)))).toBe('failed');
      await expect(send(b, deposit)).rejects.toMatchObject({
        code: 'LOCK_REPEATED',
        message: expect.stringContaining('stored something'),
      });
      expect(await stage.cents()).toBe(1);
    });

    it('gives no result of a call that was partly refused and caught that', async () => {
      const send = request();
      const first = send(a, async (app) => {
        await deposit(app);
        await b.locks.forceUnlock('asset:1');
        await b.locked(() => b.read(b.root, 1));
        return deposit(app).catch(() => 'ok');
      });
      expect([await outcomeOf(first), await outcomeOf(send(b, deposit))]).toEqual([
        'LOCK_LOST',
        'LOCK_REPEATED',
      ]);
    });

    it('books once if the repeat overtakes the first call', async () => {
      const send = request();
      const first = send(a, async (app) => {
        await b.locks.forceUnlock('asset:1');
        await send(b, deposit);
        return deposit(app);
      });
      expect([await outcomeOf(first), await send(a, deposit)]).toEqual(['LOCK_STALE', REPLAYED]);
      expect(await stage.cents()).toBe(1);
    });

    it("goes with the caller's transaction", async () => {
      const send = request();
      const inside = (end) =>
        a.transaction((tx) => send(a, () => a.add(tx, 1).then(() => 'first')).then(end));
      expect(await outcomeOf(inside(fail))).toBe('failed');
      const { here, reached, resume } = stop();
      const first = inside(here);
      await reached;
      const repeat = send(b, deposit);
      await until(() => b.locks.isLocked('asset:1'));
      resume();
      await first;
      expect([await repeat, await stage.cents()]).toEqual(['first', 1]);
    });

    it("stores the record with a nested call's write in the caller's transaction", async () => {
      const send = request();
      await a.transaction((tx) => send(a, () => a.locked(() => a.add(tx, 1), 2)));
      await send(b, deposit);
      expect([send.runs, await stage.cents()]).toEqual([1, 1]);
    });

    it('refuses a repeat under the same lock while the first is uncommitted', async () => {
      const send = request();
      const book = () =>
        a.transaction(async (tx) => {
          await send(a, () => a.add(tx, 1));
          return await outcomeOf(send(a, deposit));
        });
      expect([await a.locked(book), send.runs]).toEqual(['LOCK_REPEATED', 1]);
    });

    it.each([
      ['too large', () => 'x'.repeat(300_000)],
      ['circular', () => globalThis],
    ])('returns a result that is %s, and tells the repeat', async (_, result) => {
      const send = request();
      expect(await outcomeOf(send(a, (app) => deposit(app).then(result)))).toBe('done');
      await expect(send(b, deposit)).rejects.toThrow('succeeded');
      expect(await stage.cents()).toBe(1);
    });

    it('forgets a key after idempotencyKeepMs, and prunes its record', async () => {
      const table = stage.server.fences.replace('fences', 'requests');
      const send = request();
      await send(a, deposit);
      const before = (await stage.server.query(`SELECT 1 FROM ${table}`)).length;
      const brief = await stage.boot(a.provider, { idempotencyKeepMs: 1 });
      const again = request();
      await until(() => again(brief, () => {}).then(() => again.runs === 2));
      await brief.close();
      await until(async () => {
        await (await stage.boot(a.provider)).close();
        return (await stage.server.query(`SELECT 1 FROM ${table}`)).length === before;
      });
      expect(await send(b, deposit)).toEqual(REPLAYED);
    });
  });
}
