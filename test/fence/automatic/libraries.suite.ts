import { describe, expect, it } from '@jest/globals';
import { until } from '../../support/wait.mjs';
import { CLIENTS } from './clients.js';
import { outcomeOf, stop, useInstances } from './stage.js';

const ARRANGEMENTS = {
  'with no transaction': (app, work, id?) => app.locked(() => work(app.root), id),
  'with a transaction inside the lock': (app, work, id?) =>
    app.locked(() => app.transaction(work), id),
  'with the lock inside a transaction': (app, work, id?) =>
    app.transaction((tx) => app.locked(() => work(tx), id)),
};

/** The same tests for every library that a database has. */
export function describeLibraries(stage, dialect) {
  const names = Object.keys(CLIENTS).filter(
    (name) => name !== (dialect === 'mysql' ? 'pg' : 'mysql2'),
  );
  describe.each(names)('through %s', (name) => {
    const { a, b, overtake } = useInstances(stage, name);

    /** Starts a deposit of 1 that waits at `step`. */
    async function pausedAt(step, arrange) {
      const { here, reached, resume } = stop();
      const at = async (now) => (now === step ? here() : undefined);
      const outcome = outcomeOf(arrange(a, (db) => a.add(db, 1, { at })));
      await reached;
      return () => (resume(), outcome);
    }

    it('names the library and its table at boot', () => {
      for (const { logs } of [a, b]) {
        expect(logs.filter((line) => /fence/i.test(line))).toEqual([
          expect.stringMatching(`^Locks fence .* ${name.split(' ')[0]} \\(.*nest_lock_fences\\)`),
        ]);
      }
    });

    describe.each(Object.entries(ARRANGEMENTS))('%s', (arrangement, arrange) => {
      const isInside = arrangement.includes('lock inside');
      const hasTransaction = !arrangement.includes('no transaction');

      it('refuses a holder that is overtaken before its read', async () => {
        const resume = await pausedAt('before its read', arrange);
        await overtake();
        expect([await resume(), await stage.cents()]).toEqual(['LOCK_STALE', 10]);
      });

      if (isInside) {
        it.each(['after its read', 'after its write'])(
          'makes the next holder wait for one that is overtaken %s',
          async (step) => {
            const resume = await pausedAt(step, arrange);
            await b.locks.forceUnlock('asset:1');
            const next = arrange(b, (db) => b.add(db, 10));
            await until(stage.server.isBlocked);
            const outcomes = await Promise.all([resume(), outcomeOf(next)]);
            expect([outcomes, await stage.cents()]).toEqual([['done', 'done'], 11]);
          },
        );

        it('makes the next holder wait for the commit that follows the release', async () => {
          const { here, reached, resume } = stop();
          const first = a.transaction((tx) => a.locked(() => a.add(tx, 1)).then(here));
          await reached;
          const next = arrange(b, (db) => b.add(db, 10));
          await until(stage.server.isBlocked);
          resume();
          await Promise.all([first, next]);
          expect(await stage.cents()).toBe(11);
        });
      } else {
        it.each([10, 1])(
          'refuses a holder that has read, when the next adds %d',
          async (amount) => {
            const resume = await pausedAt('after its read', arrange);
            await overtake(() => b.add(b.root, amount));
            expect([await resume(), await stage.cents()]).toEqual(['LOCK_STALE', amount]);
          },
        );

        it(`${hasTransaction ? 'refuses' : 'answers'} a holder that has written`, async () => {
          const resume = await pausedAt('after its write', arrange);
          await overtake(() => b.read(b.root, 1));
          expect([await resume(), await stage.cents()]).toEqual(
            hasTransaction ? ['LOCK_STALE', 0] : ['done', 1],
          );
        });
      }

      it('stores exactly the deposits that succeed, while the lock keeps being taken away', async () => {
        const outcomes: string[] = [];
        async function caller(app, id) {
          for (let round = 0; round < 6; round++) {
            const at = async (step) =>
              step === 'after its read' && round % 2 && b.locks.forceUnlock(`asset:${id}`);
            const deposit = arrange(app, (db) => app.add(db, 1, { id, at }), id);
            outcomes.push(`${id} ${await outcomeOf(deposit)}`);
          }
        }
        await Promise.all([caller(a, 1), caller(b, 1), caller(a, 2), caller(b, 2)]);
        const stored = (id) => outcomes.filter((outcome) => outcome === `${id} done`).length;
        expect(outcomes.filter((outcome) => !/done|STALE|TIMEOUT/.test(outcome))).toEqual([]);
        expect([await stage.cents(1), await stage.cents(2)]).toEqual([stored(1), stored(2)]);
        expect(Math.min(stored(1), stored(2))).toBeGreaterThan(0);
      });
    });

    it('stores nothing more of a holder that catches the refusal', async () => {
      const call = a.locked(async () => {
        await a.read(a.root, 1);
        await overtake();
        await a.add(a.root, 1).catch(() => {});
        await a.transaction((tx) => a.add(tx, 1, { id: 2 })).catch(() => {});
        return 'paid';
      });
      expect(await outcomeOf(call)).toBe('LOCK_STALE');
      expect([await stage.cents(1), await stage.cents(2)]).toEqual([10, 0]);
    });

    it('lets a locked call in a transaction join the lock around it', async () => {
      await a.locked(() => a.transaction(async (tx) => await a.locked(() => a.add(tx, 1))));
      expect(await stage.cents()).toBe(1);
    });

    it('reads afresh what its caller read before the lock', async () => {
      const db = a.root;
      await a.read(db, 1);
      await b.locked(() => b.add(b.root, 10));
      await a.locked(() => a.add(db, 1));
      expect(await stage.cents()).toBe(11);
    });

    it('says that a part was stored', async () => {
      const call = a.locked(async () => {
        await a.add(a.root, 1, { id: 2 });
        await overtake();
        await a.add(a.root, 1);
      });
      await expect(call).rejects.toMatchObject({
        code: 'LOCK_LOST',
        message: expect.stringContaining('Do not repeat it blindly'),
      });
      expect([await stage.cents(1), await stage.cents(2)]).toEqual([10, 1]);
    });

    it('refuses a query of a function that writes', async () => {
      await a.locked(() => a.run(a.root, 'SELECT add_cents(100)'));
      const call = a.locked(async () => {
        await a.read(a.root, 1);
        await overtake();
        await a.run(a.root, 'SELECT add_cents(1)');
      });
      expect([await outcomeOf(call), await stage.cents()]).toEqual(['LOCK_STALE', 110]);
    });

    it("keeps one holder's refusal from another that reads in the same tick", async () => {
      const { here, reached, resume } = stop();
      const deposit = (id) =>
        outcomeOf(a.locked(() => here().then(() => a.add(a.root, 1, { id })), id));
      const calls = [deposit(1), deposit(2)];
      await reached;
      await until(async () => (await a.locks.isLocked('asset:1')) && a.locks.isLocked('asset:2'));
      await overtake();
      const stranger = here().then(() => a.add(a.root, 1, { id: 3 }));
      resume();
      expect(await Promise.all([...calls, outcomeOf(stranger)])).toEqual([
        'LOCK_STALE',
        'done',
        'done',
      ]);
    });

    it('runs parallel transactions, and one inside another', async () => {
      await a.locked(async () => {
        await Promise.all([1, 2].map((id) => a.transaction((tx) => a.add(tx, 1, { id }))));
        await a.transaction(async (outer) => {
          await a.add(outer, 1);
          await a.transaction((inner) => a.add(inner, 1, { id: 2 }));
        });
      });
      await a.transaction((outer) =>
        a.locked(async () => {
          await a.add(outer, 1);
          await a.transaction((inner) => a.add(inner, 1, { id: 2 }));
        }),
      );
      expect([await stage.cents(1), await stage.cents(2)]).toEqual([3, 3]);
    });

    if (!/pg|mysql2|Prisma|Kysely/.test(name)) {
      it('commits a transaction whose locked part was rolled back to a savepoint', async () => {
        await a.transaction(async (tx) => {
          const fail = (inner) => a.add(inner, 1).then(() => Promise.reject(new Error('no')));
          await expect(a.nested(tx, (inner) => a.locked(() => fail(inner)))).rejects.toThrow('no');
          await a.locked(() => a.nested(tx, (inner) => a.add(inner, 2)));
        });
        expect(await stage.cents()).toBe(2);
      });
    }

    it('lets fence(tx) do no harm, and fences a handle with it', async () => {
      const byHand = (tx) => ({ [dialect]: (sql) => a.run(tx, sql) });
      await a.locked(() =>
        a.transaction((tx) => a.locks.fence(byHand(tx)).then(() => a.add(tx, 100))),
      );
      const lock = await a.locks.acquire('asset:1');
      const deposit = () => a.transaction((tx) => lock.fence(byHand(tx)).then(() => a.add(tx, 1)));
      await deposit();
      await overtake();
      expect([await outcomeOf(deposit()), await stage.cents()]).toEqual(['LOCK_STALE', 111]);
      await lock.release();
    });

    it('works on a pool of one, and is no longer fenced after close', async () => {
      const client = await CLIENTS[name](stage.server, 1);
      const app = await stage.boot(client.provider);
      const add = (db) => client.run(db, 'UPDATE accounts SET cents = cents + 1 WHERE id = 1');
      const both = Object.assign(Object.create(client), app);
      for (const arrange of Object.values(ARRANGEMENTS)) await arrange(both, add);
      await app.close();
      await add(client.root);
      await client.close();
      expect(await stage.cents()).toBe(4);
    });
  });
}
