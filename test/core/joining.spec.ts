import { AsyncResource } from 'node:async_hooks';
import { EventEmitter } from 'node:events';
import { describe, expect, jest, test } from '@jest/globals';
import { lastValueFrom, of } from 'rxjs';
import { gate } from '../support/wait.mjs';
import { advance, appAndRival, outcomeAfter, sleep, useVirtualTime } from './engine.js';

useVirtualTime();

/** Each runs one job at a time, and starts it in the async context of the job before it. */
const QUEUES: [string, (job, next, resolve, reject) => unknown][] = [
  ['that awaits its job', async (job, next, resolve) => (resolve(await job()), next())],
  ['that chains its job', (job, next, resolve, reject) => job().then(resolve, reject).then(next)],
  [
    'whose caller awaits the start of the next job',
    (job, next, resolve) => resolve(job().finally(next)),
  ],
];

function sharedQueue(run) {
  const jobs: (() => unknown)[] = [];
  const next = () => (jobs.shift(), void jobs[0]?.());
  return (job) =>
    new Promise((resolve, reject) => {
      if (jobs.push(() => run(job, next, resolve, reject)) === 1) void jobs[0]!();
    });
}

/** Waits for `promise` as code does that was compiled without native `await`. */
const unseen = (promise) =>
  new Promise((resolve, reject) => promise.then((value) => resolve(value), reject));

function wallet(options = {}) {
  const { locks, logs, rival } = appAndRival(options);
  const account = { balance: 100 };
  const change = (amount, meanwhile: any = () => {}) =>
    locks.withLock('asset:1', async () => {
      const before = account.balance;
      await meanwhile();
      account.balance = before + amount;
    });
  const join = (waitMs = 0, more = {}) =>
    locks.withLock('k', () => 'joined', { waitMs, ...more }).catch((error) => error.code);
  return { locks, logs, rival, account, change, join };
}

describe.each([false, true])('with strict %s, the wallet keeps', (strict) => {
  describe.each(QUEUES)('from a shared queue %s', (_, run) => {
    test.each<[string, any]>([
      ["a deposit that starts in a withdrawal's context", (_locks, deposit) => deposit()],
      ['one that calls reenter there', (locks, deposit) => locks.reenter(deposit)],
      [
        'one that re-enters from a lock of its own',
        (locks, deposit) => locks.withLock('asset:2', () => locks.reenter(deposit)),
      ],
    ])('%s', async (_job, job) => {
      const [{ locks, account, change }, enqueue] = [wallet({ strict }), sharedQueue(run)];
      void change(-10, () => enqueue(() => sleep(10)).then(() => sleep(10)));
      await advance(1);
      void enqueue(() => job(locks, () => change(50)));
      await advance(100);
      expect(account.balance).toBe(140);
    });
  });

  test("an un-awaited cashback, and a listener's", async () => {
    const [{ account, change, logs }, events] = [wallet({ strict }), new EventEmitter()];
    events.on('paid', () => void change(50));
    void change(-10, () => (void change(5), events.emit('paid'), sleep(10)));
    await advance(100);
    expect([account.balance, logs]).toEqual([145, []]);
  });
});

describe('a call joins', () => {
  test.each<[string, any]>([
    ['when it is returned', (join) => join()],
    ['through helpers', async (join) => (await sleep(1), (async () => join())())],
    ['through then and finally', (join) => sleep(1).then(() => join().finally(() => {}))],
    ['through Promise.all', async (join) => (await Promise.all([join(50), join(50)]))[1]],
    ['through Promise.race', (join) => Promise.race([join(), sleep(5)])],
    [
      'when the holder awaits it later',
      async (join) => {
        const started = join(2000);
        await sleep(1900);
        return started;
      },
    ],
  ])('%s', async (_, work) => {
    const { locks, rival, join } = wallet();
    expect(
      await outcomeAfter(
        2000,
        locks.withLock('k', () => work(join)),
      ),
    ).toBe('joined');
    expect(await rival.isLocked('k')).toBe(false);
  });

  test.each([false, true])('in a reenter that is awaited later, with strict %s', async (strict) => {
    const { locks, join } = wallet({ strict });
    const call = locks.withLock('k', async () => {
      const started = locks.reenter(() => join(100));
      await sleep(10);
      return started;
    });
    expect(await outcomeAfter(50, call)).toBe('joined');
  });

  test('where the stack shows nothing, if the holder awaits a reenter around that', async () => {
    const { locks, join } = wallet();
    const hidden = () => unseen(locks.withLock('inner', () => join()));
    const call = locks.withLock('k', () =>
      locks.withLock('other', async () => [await hidden(), await locks.reenter(hidden)]),
    );
    expect(await call).toEqual(['LOCK_TIMEOUT', 'joined']);
  });

  test("and leaves the app's own stack trace settings as they were", async () => {
    const { locks, join } = wallet();
    const settings = () => [Reflect.get(Error, 'prepareStackTrace'), Error.stackTraceLimit];
    const before = settings();
    expect([await locks.withLock('k', () => join()), settings()]).toEqual(['joined', before]);
  });
});

describe('a call does not join', () => {
  test('once the race that it was in is over', async () => {
    const { locks, join } = wallet();
    let late;
    const call = locks.withLock('k', async () => {
      await Promise.race([sleep(10).then(async () => (late = await join())), sleep(5)]);
      await sleep(10);
    });
    await outcomeAfter(20, call);
    expect(late).toBe('LOCK_TIMEOUT');
  });

  test('the holder whose context it has, when another holder awaits it', async () => {
    const [{ locks, join }, done] = [wallet(), gate()];
    const started = gate();
    const holder = locks.withLock(
      'k',
      () => (started.open(AsyncResource.bind(join)), done.promise),
    );
    const borrowing = await started.promise;
    expect(await locks.withLock('other', () => borrowing())).toBe('LOCK_TIMEOUT');
    done.open();
    await holder;
  });

  test('and is refused inside a transaction when it then takes the key itself', async () => {
    let isOpen = false;
    const { locks, join } = wallet({ inTransaction: () => isOpen });
    const [started] = await locks.withLock('k', () => ((isOpen = true), [join(100)]));
    expect(await outcomeAfter(5, unseen(started))).toBe('LOCK_CONFIG');
  });
});

describe('a wait behind its own holder names reenter', () => {
  test('in its timeout', async () => {
    const { locks, logs } = wallet();
    const call = locks.withLock('k', () => unseen(locks.withLock('k', () => {})));
    const { code, message } = await outcomeAfter(2100, call);
    expect([code, logs]).toEqual(['LOCK_TIMEOUT', [message]]);
    expect(message).toMatch(/its own enclosing call.*locks\.reenter/);
  });

  test.each<[string, any, any]>([
    ['unseen', {}, (locks, options) => unseen(locks.withLock('k', () => {}, options))],
    ['strict', { strict: true }, (locks, options) => locks.withLock('k', () => {}, options)],
    ['a handle', {}, (locks, options) => locks.acquire('k', options)],
  ])('in the log, if it has no deadline: %s', async (_, settings, call) => {
    const [{ locks, logs }, stop] = [wallet(settings), new AbortController()];
    const holder = locks.withLock('k', () =>
      call(locks, { waitMs: Infinity, signal: stop.signal }),
    );
    expect(await outcomeAfter(60_000, holder)).toBe('pending');
    expect(logs).toEqual([expect.stringMatching(/still waits.*reenter/)]);
    stop.abort(new Error('enough'));
    await expect(holder).rejects.toThrow('enough');
  });
});

describe('current and fence', () => {
  const tx: any = { query: jest.fn() };
  const both = async (locks) => {
    await Promise.resolve();
    const current = (async () => locks.current().key)().catch((error) => error.code);
    return [await current, await locks.fence(tx).catch((error) => error.code)];
  };

  test("refuse one holder's job in the context of another", async () => {
    const [{ locks }, enqueue] = [wallet(), sharedQueue(QUEUES[1]![1])];
    void locks.withLock('a', () => enqueue(() => sleep(10)).then(() => sleep(10)));
    await advance(1);
    const stranger = locks.withLock('b', () => enqueue(() => both(locks)));
    expect(await outcomeAfter(30, stranger)).toEqual(['LOCK_NOT_HELD', 'LOCK_NOT_HELD']);
    expect(tx.query).not.toHaveBeenCalled();
  });

  test('serve a job that is bound to its context, whoever starts it', async () => {
    const [{ locks }, job] = [wallet(), gate()];
    const bound = () => AsyncResource.bind(() => locks.current().key);
    void locks.withLock('a', () => (job.open(bound()), sleep(10)));
    expect(await locks.withLock('b', await job.promise)).toBe('a');
  });

  test("serve the holder's code that the stack does not show, also under another engine's lock", async () => {
    const [{ locks, rival }] = [wallet()];
    const current = () => locks.current().key;
    expect(await locks.withLock('a', () => unseen(rival.withLock('b', current)))).toBe('a');
  });
});

describe.each<[string, any]>([
  ['an Observable', () => of(1)],
  ['an Observable', async () => of(1)],
  ['a generator', function* () {}],
  ['a generator', async function* () {}],
])('work that returns %s is refused', (kind, work) => {
  test.each<[string, any]>([
    ['withLock', (locks) => locks.withLock('k', work)],
    ['withLocks', (locks) => locks.withLocks(['k', 'l'], work)],
    ['runOnce', (locks) => locks.runOnce('k', work, { windowMs: 100 })],
    ['resume', async (locks) => locks.resume(await (await locks.acquire('k')).handOver(), work)],
    ['reenter', (locks) => locks.withLock('k', () => locks.reenter(work).then(() => 1))],
  ])('by %s', async (_, call) => {
    const { locks } = wallet();
    const message = expect.stringContaining(`returned ${kind}`);
    await expect(call(locks)).rejects.toMatchObject({ code: 'LOCK_CONFIG', message });
    expect(await locks.isLocked('k')).toBe(false);
  });

  test('in the log of lead', async () => {
    const { locks, logs } = wallet();
    const leadership = locks.lead('k', work);
    await advance(1);
    await leadership.stop();
    expect(logs).toEqual([expect.stringContaining(`returned ${kind}`)]);
  });
});

test('the cure for an Observable works', async () => {
  expect(await wallet().locks.withLock('k', () => lastValueFrom(of(1)))).toBe(1);
});

test('an awaited call joins in an app that has replaced the global Promise', async () => {
  const { locks } = appAndRival();
  const Native = Promise;
  // Like Bluebird's, its promises settle in a way that the async stack can't follow.
  class Replacement extends Native<any> {
    static resolve(value?) {
      return new Native((resolve, reject) => {
        Native.resolve(value).then((result) => resolve(result), reject);
      }) as any;
    }
  }
  globalThis.Promise = Replacement as any;
  const nested = () => locks.withLock('k', () => 'joined', { waitMs: 0 });
  const outcome = await locks.withLock('k', async () => await nested()).catch(({ code }) => code);
  globalThis.Promise = Native;
  expect(outcome).toBe('joined');
});
