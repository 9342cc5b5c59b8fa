import { Injectable } from '@nestjs/common';
import { expect, test } from '@jest/globals';
import { attachLocks, RunOnce } from 'nestjs-distributed-lock';
import { gate, until } from '../../support/wait.mjs';
import { aborted, queued, Room, times } from './helpers.js';

function job(locks, key, windowMs, work) {
  @Injectable()
  class Job {
    @RunOnce(key, { windowMs })
    async run() {
      await work();
    }
  }
  const instance = new Job();
  attachLocks(instance, locks);
  return instance;
}

export function leadership({ instance, services, newKey }) {
  test('one instance leads at a time, and the next takes over on stop() and on shutdown', async () => {
    const [key, room] = [newKey(), new Room()];
    const apps = await times(3, () => instance({ shutdownTimeoutMs: 10_000 }));
    const reign = ({ signal }) => room.visit(1, () => aborted(signal));
    const candidates = apps.map(({ locks }) => locks.lead(key, reign, { leaseMs: 60_000 }));
    const leader = async () => (await until(() => candidates.findIndex((c) => c.isLeader) + 1)) - 1;
    const first = await leader();
    await candidates[first].stop();
    const second = await leader();
    await apps[second].app.close();
    expect(new Set([first, second, await leader()]).size).toBe(3);
    expect(room.peak).toBe(1);
  });

  test('a leader that ignores stop() keeps the lock until its work ends', async () => {
    const [[locks, rival], key, finish] = [await services(2), newKey(), gate()];
    const leadership = locks.lead(key, () => finish.promise);
    await until(() => leadership.isLeader);
    const stopped = leadership.stop();
    expect(await rival.tryAcquire(key, { waitMs: 30 })).toBeNull();
    finish.open();
    await stopped;
    expect([leadership.isLeader, await rival.isLocked(key)]).toEqual([false, false]);
  });

  test('a leader stands again after a loss, and can step down from inside', async () => {
    const [[locks], key, down] = [await services(1), newKey(), gate()];
    let terms = 0;
    const leadership = locks.lead(key, async ({ signal }) => {
      if (++terms === 1) return aborted(signal);
      await leadership.stop();
      down.open(signal.aborted);
    });
    await until(() => leadership.isLeader);
    await locks.forceUnlock(key);
    expect(await down.promise).toBe(true);
    await leadership.stop();
    expect(terms).toBe(2);
  });

  test('a candidate that is stopped withdraws without ever leading', async () => {
    const [[holder, locks], key] = [await services(2), newKey()];
    await holder.acquire(key);
    let led = false;
    const leadership = locks.lead(key, () => (led = true));
    await queued(holder, key, 1);
    await leadership.stop();
    await queued(holder, key, 0);
    expect(led).toBe(false);
  });

  test('work that keeps throwing is logged, and backs off', async () => {
    const [{ locks, logs }, key] = [await instance(), newKey()];
    locks.lead(key, () => Promise.reject(new Error('no database')));
    const pauses = () =>
      logs.flatMap((line) => /again in (\d+) ms.*no database/.exec(line)?.[1] ?? []);
    await until(() => pauses().length >= 3);
    expect(pauses().slice(0, 3)).toEqual(['100', '200', '400']);
  });

  test('a run-once job runs on one instance in its window, however short it is', async () => {
    const [apps, key] = [await services(3), newKey()];
    let runs = 0;
    const jobs = apps.map((locks) => job(locks, key, 60_000, () => runs++));
    await times(3, (i) => jobs[i].run());
    for (const late of jobs) await late.run();
    expect(runs).toBe(1);
  });

  test('a run-once job longer than its window does not overlap itself', async () => {
    const [apps, key, finish] = [await services(2), newKey(), gate()];
    let runs = 0;
    const [a, b] = apps.map((locks) => job(locks, key, 300, () => (runs++, finish.promise)));
    const first = a.run();
    await until(() => runs === 1);
    await apps[1].tryAcquire(key, { waitMs: 310 });
    await Promise.all([a.run(), b.run()]);
    expect(runs).toBe(1);
    finish.open();
    await first;
    await b.run();
    expect(runs).toBe(2);
  });
}
