import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import fc from 'fast-check';
import { MemoryLockStore } from 'nestjs-distributed-lock';
import { Task, Scheduler } from '../../lib/core/support/scheduler.js';
import { newLocker } from './engine.js';

beforeEach(() => void jest.useFakeTimers({ doNotFake: ['nextTick', 'queueMicrotask'] }));
afterEach(() => void jest.useRealTimers());

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const SHARES = [{}, {}, {}, { mode: 'read' }, { limit: 3 }, { limit: 3, weight: 2 }];

const { call: calls } = fc.letrec((tie) => ({
  call: fc.record({
    keys: fc.array(fc.constantFrom('a', 'b', 'c'), { minLength: 1, maxLength: 2 }),
    share: fc.constantFrom(...SHARES),
    startMs: fc.oneof(fc.constant(0), fc.nat(30)),
    workMs: fc.constantFrom(0, 1, 7, 20, 60, 400),
    waitMs: fc.constantFrom(0, 15, 300, 5000),
    leaseMs: fc.constantFrom(150, 150, 20_000),
    abortMs: fc.option(fc.nat(40), { freq: 2 }),
    reentrant: fc.constantFrom(true, true, true, false),
    start: fc.constantFrom('awaited', 'not awaited', 'joined and left running'),
    throws: fc.constantFrom(false, false, true),
    children: fc.oneof({ maxDepth: 3 }, fc.constant([]), fc.array(tie('call'), { maxLength: 3 })),
  }),
}));

/**
 * The model: on each key, a forest of holds. A hold stays open while it, or a call that joined
 * it, runs. The open roots must be able to share, and a hold has one open child at most,
 * unless it is under a read lock.
 */
class Model {
  holds = new Set<any>();
  lastToken = new Map();
  faults: string[] = [];
  seen = new Set<string>();

  check(condition, fault) {
    if (!condition) this.faults.push(fault);
  }

  isOpen(hold) {
    return hold.state === 'running' || this.childrenOf(hold).some((child) => this.isOpen(child));
  }

  childrenOf(hold) {
    return [...this.holds].filter(({ parent }) => parent === hold);
  }

  enter(hold, token) {
    const rivals = [...this.holds].filter(
      (other) =>
        other.token && other.key === hold.key && other.parent === hold.parent && this.isOpen(other),
    );
    Object.assign(hold, { state: 'running', token });
    if (hold.parent) {
      this.seen.add(hold.parent.state === 'done' ? 'outlived its parent' : 'joined');
      const shares = rootOf(hold).share.mode === 'read';
      this.check(shares || rivals.length === 0, 'nested calls overlap');
      const last = this.lastToken.get(hold.key) ?? 0;
      this.check(last <= token, 'the lock changed hands before a nested call ran');
      return this.check(token === hold.parent.token, 'a nested call has another token');
    }
    if (rivals.length > 0) this.seen.add('shared');
    const shares = [hold, ...rivals].map(({ share }) => share);
    const limit = hold.share.mode ? Infinity : (hold.share.limit ?? 1);
    const alike = shares.every((s) => s.mode === hold.share.mode && s.limit === hold.share.limit);
    this.check(
      alike && shares.reduce((n, s) => n + (s.weight ?? 1), 0) <= limit,
      'holders overlap',
    );
    if (limit > 1) return;
    this.check(token > (this.lastToken.get(hold.key) ?? 0), 'a token did not rise');
    this.lastToken.set(hold.key, token);
  }
}

const rootOf = (hold) => (hold.parent ? rootOf(hold.parent) : hold);

/** `scope` has the holds of the calls that wait for this one. */
async function play(model, locker, call, scope, spawned) {
  await sleep(call.startMs);
  const start = () => makeCall(model, locker, call, scope, spawned);
  if (call.start !== 'joined and left running') return start();
  return locker.reenter(() => void spawned.push(start()));
}

async function makeCall(model, locker, call, scope, spawned) {
  const holds = [...new Set(call.keys)].map((key) => {
    const parent = scope.findLast((hold) => hold.key === key && hold.state === 'running');
    return {
      key,
      share: call.share,
      state: 'waiting',
      parent: call.reentrant ? parent : undefined,
    };
  });
  for (const hold of holds) model.holds.add(hold);
  const clashes = holds.some(({ parent }) => {
    const share = parent && JSON.stringify(rootOf(parent).share);
    return parent && share !== '{}' && share !== JSON.stringify(call.share);
  });

  const [controller, own, startedAt] = [new AbortController(), new Error('own'), Date.now()];
  if (call.abortMs !== null) setTimeout(() => controller.abort(), call.abortMs);
  const finish = () => holds.forEach((hold) => (hold.state = 'done'));
  let ran = false;
  const work = async (locks) => {
    ran = true;
    model.check(!clashes && Date.now() - startedAt <= call.waitMs + 1, 'ran when it should not');
    for (const hold of holds) model.enter(hold, locks.find(({ key }) => key === hold.key).token);
    const children = call.children.map((child) => {
      const isAwaited = child.start !== 'not awaited';
      const done = play(model, locker, child, isAwaited ? [...scope, ...holds] : [], spawned);
      spawned.push(done);
      return isAwaited && done;
    });
    await Promise.all([sleep(call.workMs), ...children]);
    model.check(
      locks.every((lock) => lock.isHeld),
      'a lock was lost',
    );
    // Ended by hand, so that the model and the engine agree on the instant.
    finish();
    for (const lock of locks) void lock.release();
    if (call.throws) throw own;
    return 'result';
  };

  const { waitMs, leaseMs, reentrant, share } = call;
  const options = { waitMs, leaseMs, reentrant, signal: controller.signal, ...share };
  const outcome = await locker.withLocks(call.keys, work, options).catch((error) => error);
  finish();
  const waited = Date.now() - startedAt;
  if (ran) return model.check(outcome === (call.throws ? own : 'result'), `ended with ${outcome}`);
  const reason = outcome === controller.signal.reason ? 'aborted' : outcome.code;
  model.seen.add(reason);
  if (/deadlock/.test(outcome.message)) model.check(scope.length > 0, 'a deadlock from nothing');
  else if (reason === 'LOCK_TIMEOUT')
    model.check([0, 1].includes(waited - waitMs), 'timed out off time');
  else if (reason === 'aborted') model.check(waited === call.abortMs, 'aborted off time');
  else model.check(reason === 'LOCK_CONFIG' && clashes, `refused with ${outcome}`);
}

test('random trees of nested, parallel, aborted and timed-out calls agree with the model', async () => {
  const seen = new Set();
  const property = fc.asyncProperty(
    fc.array(calls, { minLength: 2, maxLength: 12, size: 'max' }),
    async (roots) => {
      const [store, model, spawned] = [new MemoryLockStore(), new Model(), [] as unknown[]];
      const lockers = [newLocker(store).locker, newLocker(store).locker];
      spawned.push(...roots.map((call, i) => play(model, lockers[i % 2], call, [], spawned)));
      // Returns only when no timer is left, and throws if one keeps coming back.
      await jest.runAllTimersAsync();
      await Promise.all([...spawned, ...lockers.map((locker) => locker.drain())]);
      expect(model.faults).toEqual([]);
      const free = await Promise.all(['a', 'b', 'c'].map((key) => lockers[0]!.tryAcquire(key)));
      expect(await Promise.all(free.map(async (lock) => lock?.release()))).toEqual([
        true,
        true,
        true,
      ]);
      for (const event of model.seen) seen.add(event);
    },
  );
  await fc.assert(property, { seed: 20, numRuns: Number(process.env.MODEL_RUNS ?? 150) });
  const wanted = [
    'joined',
    'outlived its parent',
    'shared',
    'aborted',
    'LOCK_TIMEOUT',
    'LOCK_CONFIG',
  ];
  expect(seen).toEqual(new Set(wanted));
}, 120_000);

test('tasks run once, at the time they were last set to, unless cancelled', () => {
  const steps = fc.array(fc.tuple(fc.nat(15), fc.option(fc.integer({ min: 1, max: 50 }))), {
    size: 'medium',
  });
  const property = fc.property(steps, (changes) => {
    const [scheduler, start] = [new Scheduler(), performance.now()];
    const [expected, ran] = [new Map(), [] as number[][]];
    class Probe extends Task {
      run(now) {
        ran.push([probes.indexOf(this), now - start]);
      }
    }
    const probes = Array.from({ length: 16 }, () => new Probe());
    for (const [i, ms] of changes) {
      if (ms === null) scheduler.cancel(probes[i]!);
      else scheduler.schedule(probes[i]!, start + ms);
      expected.set(i, ms);
    }
    jest.runAllTimers();
    const due = [...expected].filter(([, ms]) => ms !== null);
    expect([ran.length, new Map(ran as any)]).toEqual([due.length, new Map(due)]);
  });
  fc.assert(property, { seed: 3, numRuns: 200 });
});

test('a flood of tasks all run, and leave the event loop a turn in between', () => {
  const [scheduler, due] = [new Scheduler(), performance.now() + 10];
  let ran = 0;
  class Probe extends Task {
    run() {
      ran++;
    }
  }
  for (let i = 0; i < 3000; i++) scheduler.schedule(new Probe(), due);
  jest.advanceTimersToNextTimer();
  expect(ran).toBe(1024);
  jest.runAllTimers();
  expect(ran).toBe(3000);
});
