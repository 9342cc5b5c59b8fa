import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { Injectable } from '@nestjs/common';
import { expect, test } from '@jest/globals';
import { attachLocks, RunOnce, TICK_CHANNEL } from 'nestjs-distributed-lock';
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

/** The tick events of one key that are published while `work` runs. */
async function ticksOf(key, work) {
  const seen = [];
  const record = (event) => event.key === key && seen.push(event);
  subscribe(TICK_CHANNEL, record);
  await work().finally(() => unsubscribe(TICK_CHANNEL, record));
  return seen;
}

async function listed(locks, prefix) {
  const infos = [];
  for await (const info of locks.list(prefix)) infos.push(info);
  return infos;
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

  test("a job's window shows who ran and when it ends, and forceUnlock clears it", async () => {
    const [[runner, operator], key] = [await services(2), newKey()];
    const run = (work) => runner.runOnce(key, work, { windowMs: 60_000, label: 'Job.run' });
    const ranBy = { label: expect.stringMatching(/ Job\.run$/), since: expect.any(Number) };
    const look = async () => [await operator.inspect(key), ...(await listed(operator, key))];

    const running = { key, holders: [ranBy], window: { ranBy } };
    expect(await run(look)).toMatchObject([running, running]);
    await until(async () => !(await operator.isLocked(key)));
    const [ran, infos] = [{ key, holders: [], waiting: 0, window: { ranBy } }, await look()];
    expect(infos).toMatchObject([ran, ran]);
    expect(infos[0].window.ttlMs).toBeGreaterThan(30_000);
    expect(infos[0].window.ttlMs).toBeLessThanOrEqual(60_001);
    expect(await listed(operator, `${key}x`)).toEqual([]);

    expect(await run(() => 'again')).toBeUndefined();
    expect([await operator.forceUnlock(key), await look()]).toEqual([true, [null]]);
    expect(await run(() => 'again')).toBe('again');
  });

  test('ticks within the window are published as already run, and not logged', async () => {
    const [runner, { locks, logs }, key] = [await instance(), await instance(), newKey()];
    const tick = () => locks.runOnce(key, () => {}, { windowMs: 60_000 });
    const events = await ticksOf(key, async () => {
      await runner.locks.runOnce(key, tick, { windowMs: 60_000 });
      await until(async () => !(await locks.isLocked(key)));
      await tick();
    });
    expect(events.map(({ outcome }) => outcome)).toEqual(['ran', 'already-ran', 'already-ran']);
    expect(logs.filter((line) => line.includes('Skipped'))).toEqual([]);
  });

  test('a tick behind a run that has outlasted its window is logged, with the holder and its age', async () => {
    const [runner, rival, key] = [await instance(), await instance(), newKey()];
    const hang = async () => {
      await until(async () => !(await rival.locks.inspect(key)).window);
      for (const { locks } of [runner, rival]) await locks.runOnce(key, () => {}, { windowMs: 50 });
    };
    const events = await ticksOf(key, () =>
      runner.locks.runOnce(key, hang, { windowMs: 50, label: 'Job.hang' }),
    );
    const behind = { outcome: 'still-running', holder: { label: expect.stringMatching(/hang$/) } };
    expect(events).toMatchObject([{ outcome: 'ran' }, behind, behind]);
    const line = expect.stringMatching(/Skipped a run.*Job\.hang' for \d+ ms/);
    const skips = [...runner.logs, ...rival.logs].filter((logged) => logged.includes('Skipped'));
    expect(skips).toEqual([line, line]);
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
