import { expect, it } from '@jest/globals';
import { open, server } from '../hosting/rig.js';
import { until } from '../support/wait.mjs';

it('a restart of Redis brings back the windows that were not cleared, and no others', async () => {
  const redis = await server();
  const [runner, operator] = await Promise.all([1, 2].map(() => open({ redis: redis.url })));
  const run = (key) => runner.runOnce(key, () => 'ran', { windowMs: 60_000 });
  for (const key of ['cleared-elsewhere', 'kept']) await run(key);
  await operator.forceUnlock('cleared-elsewhere');
  const monitor = await redis.client.monitor();
  let wasChecked = false;
  monitor.on('monitor', (_time, args) => (wasChecked ||= /\["renew"/.test(args.join())));
  await until(() => wasChecked).finally(() => monitor.disconnect());
  await run('cleared-here');
  await runner.forceUnlock('cleared-here');

  await redis.restart();

  await until(() => redis.client.exists('lock:__nest:once:kept'));
  await runner.withLock('after the hold-off', () => {}, { waitMs: 20_000 });
  expect(await redis.client.keys('*once:*')).toEqual(['lock:__nest:once:kept']);
}, 30_000);
