import { join } from 'node:path';
import { startChild } from './child.mjs';
import { atMost, figure, print, table } from './markdown.mjs';

/** Ten times the load may cost each item this much more, for noise and caches. Quadratic is 10. */
const LINEAR = 2;

/** Each prints its table and returns its checks. `size` is the largest number of locks or waiters. */
export const SCALE = {
  async held(context) {
    const results = await measure(context, 'held', [context.size / 10, context.size]);
    print(
      '## Held locks',
      table(results, {
        Locks: (result) => figure(result.count),
        'Acquire all, ms': (result) => figure(result.acquireMs),
        'Release all, ms': (result) => figure(result.releaseMs),
        'Heap a lock, bytes': (result) => figure(result.bytes),
        'Script calls to renew all': (result) => figure(result.scripts),
        'Not renewed': (result) => result.unrenewed,
        Lost: (result) => result.lost,
      }),
    );
    const [few, many] = results;
    return [
      growth('held: time', few, many, (result) => result.acquireMs + result.releaseMs),
      atMost('held: heap a lock', Math.max(few.bytes, many.bytes), 2048, ' B'),
      atMost('held: script calls a renewal', many.scripts / many.count, 0.1),
      atMost('held: lost or not renewed', few.lost + few.unrenewed + many.lost + many.unrenewed, 0),
    ];
  },

  async waiters(context) {
    const results = await measure(context, 'waiters', [1, context.size / 10, context.size]);
    print(
      '## Waiters on one key',
      table(results, {
        Waiters: (result) => figure(result.count),
        'Redis commands/s': (result) => figure(result.commandsPerSecond),
        'Queue all, ms': (result) => figure(result.enqueueMs),
        'Time all out, CPU ms': (result) => figure(result.expireCpuMs),
        'Latest timeout, ms late': (result) => figure(result.lateMs),
        'Timed out': (result) => figure(result.timeouts),
      }),
    );
    const [one, few, many] = results;
    const commands = Math.max(few.commandsPerSecond, many.commandsPerSecond);
    return [
      // One poll more or less falls into a window of ten.
      atMost('waiters: commands against one waiter', commands / one.commandsPerSecond, 1.15, '×'),
      growth('waiters: time to time out', few, many, (result) => result.expireCpuMs),
      atMost('waiters: other outcomes', few.count - few.timeouts + many.count - many.timeouts, 0),
    ];
  },

  async ids(context) {
    const [{ count, ms, before, after }] = await measure(context, 'ids', [context.size * 10]);
    print(
      `## ${figure(count)} distinct ids, in ${figure(ms / 1000)} s`,
      table(Object.entries({ Before: before, After: after }), {
        Idle: ([when]) => when,
        'Heap, KB': ([, idle]) => figure(idle.bytes / 1024),
        Timers: ([, idle]) => idle.timers,
        Subscriptions: ([, idle]) => idle.channels,
        'Redis keys': ([, idle]) => idle.keys,
      }),
    );
    return [
      atMost('ids: heap left', (after.bytes - before.bytes) / 1024, 1024, ' KB'),
      atMost('ids: timers left', after.timers - before.timers, 0),
      atMost('ids: subscriptions left', after.channels - before.channels, 0),
      atMost('ids: Redis keys left', after.keys - before.keys, 0),
    ];
  },
};

async function measure({ client, address, profile }, what, counts) {
  const results = [];
  for (const count of counts) {
    await client.flushall();
    const child = startChild('./scale.worker.mjs');
    const file = profile && join(profile, `${what}-${count}.cpuprofile`);
    results.push(await child.ask('measure', { address, what, count, profile: file }));
    await child.stop();
  }
  return results;
}

function growth(what, few, many, cost) {
  const ratio = cost(many) / many.count / (cost(few) / few.count);
  return atMost(`${what}, each, at ten times as many`, ratio, LINEAR, '×');
}
