import { describe, expect, it } from '@jest/globals';
import { LockService } from 'nestjs-distributed-lock';
import { gate, until } from '../support/wait.mjs';
import { BOTH_WAYS, FOREVER_MS, type Stage } from './stage.js';

export function runOnceSuite(stage: Stage) {
  /** For each version, a `@RunOnce` method that runs the function which it is given. */
  function jobs(versions, windowMs, key = stage.newKey()) {
    const start = async (version) => {
      const app = await stage.app(version, {}, ({ RunOnce }) => {
        class Job {
          @RunOnce(key, { windowMs })
          async run(work) {
            return work();
          }
        }
        return [{ provide: 'job', useClass: Job }];
      });
      return app.get('job');
    };
    return Promise.all<any>(versions.map(start));
  }

  it('run a job once when they all fire together', async () => {
    const all = await jobs(['released', 'current', 'released', 'current'], FOREVER_MS);

    const results = await Promise.all(all.map((job) => job.run(() => 'ran')));

    expect(results.filter(Boolean)).toEqual(['ran']);
  });

  it('show and clear the window of a released run', async () => {
    const key = stage.newKey();
    const [job] = await jobs(['released'], FOREVER_MS, key);
    const operator = (await stage.app('current')).get(LockService);
    await job.run(() => 'ran');

    expect((await operator.inspect(key)).window.ranBy.label).toContain('Job.run');
    expect(await operator.forceUnlock(key)).toBe(true);
    expect(await job.run(() => 'again')).toBe('again');
  });

  describe.each(BOTH_WAYS)('after a %s run, a %s app', (...versions) => {
    it('skips the job within the window', async () => {
      const [first, second] = await jobs(versions, FOREVER_MS);

      expect(await first.run(() => 'ran')).toBe('ran');
      expect(await second.run(() => 'ran')).toBeUndefined();
    });

    it('runs the job once the window has passed', async () => {
      const [first, second] = await jobs(versions, 300);
      const start = performance.now();

      expect(await first.run(() => 'ran')).toBe('ran');
      const ranAt = await until(() => second.run(() => performance.now()));

      expect(ranAt - start).toBeGreaterThan(298);
    });

    it('skips the job while that run outlasts its window', async () => {
      const key = stage.newKey();
      const [first, second] = await jobs(versions, 100, key);
      const [entered, finished] = [gate(), gate()];
      const run = first.run((): unknown => (entered.open(), finished.promise));
      await entered.promise;
      await until(async () => !(await stage.client.exists(`lock:__nest:once:${key}`)));

      expect(await second.run(() => 'ran')).toBeUndefined();
      finished.open();
      await run;
      expect(await second.run(() => 'ran')).toBe('ran');
    });
  });
}
