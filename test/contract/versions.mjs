// Repeats the single-server suites on the oldest and newest Redis, and on Valkey.
import { execFileSync } from 'node:child_process';
import { installServer } from '../support/install.mjs';

for (const spec of ['redis-server=6.2', 'redis-server=8', 'valkey-server']) {
  const env = { ...process.env, REDIS_SERVER: installServer(spec) };
  execFileSync(env.REDIS_SERVER, ['--version'], { stdio: 'inherit' });
  const suites = ['test/contract/single', 'test/redis'];
  execFileSync('npm', ['run', '--silent', 'jest', '--', ...suites], { env, stdio: 'inherit' });
}
