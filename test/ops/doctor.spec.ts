import { afterEach, describe, expect, it } from '@jest/globals';
import { startProxy } from '../support/proxy.mjs';
import { startRedis } from '../support/redis-server.mjs';
import { startReplica } from '../support/replication.mjs';
import { nestLock } from './nest-lock.js';

const running: any[] = [];
const started = async (starting) => {
  const server = await starting;
  running.push(server);
  return server;
};
afterEach(() => Promise.all(running.splice(0).map((server) => server.stop())));

/** The exit code, and each check as `status: detail`. */
async function doctor(url, env = {}) {
  const { code, stdout } = await nestLock(['doctor', '--json', '--url', url], env);
  const checks = JSON.parse(stdout).map((f) => [f.check, `${f.status}: ${f.detail}`]);
  return { code, ...Object.fromEntries(checks) };
}
const like = (pattern) => expect.stringMatching(pattern);

describe('nest-lock doctor', () => {
  it('passes a sound server, and leaves no lock behind', async () => {
    const server = await started(
      startRedis({ password: 'hunter2', args: ['--appendonly', 'yes'] }),
    );
    const { code, stdout } = await nestLock(['doctor', '--url', server.url]);
    expect(code).toBe(0);
    expect(stdout.match(/^\w+ +\w+/gm)).toEqual(
      ['reachability', 'latency', 'locking', 'eviction', 'persistence', 'replicas', 'rights'].map(
        (check) => `ok  ${check}`,
      ),
    );
    expect(stdout).not.toContain('hunter2');
    expect(await server.client.keys('*')).toEqual(['lock:__nest:token']);
  });

  it('warns about eviction, lost data and replicas that nobody waits for', async () => {
    const primary = await started(startRedis({ args: ['--maxmemory-policy', 'allkeys-lru'] }));
    const replica = await started(startReplica(primary));
    const [onPrimary, onReplica, tooFew] = await Promise.all([
      doctor(primary.url),
      doctor(replica.url),
      doctor(primary.url, { LOCK_REPLICAS: '2' }),
    ]);
    expect(onPrimary).toMatchObject({
      code: 0,
      eviction: like(/^warn: .*allkeys-lru/),
      persistence: like(/^warn: appendonly is off/),
      replicas: like(/^warn: 1 connected, 0 must/),
    });
    expect(onReplica).toMatchObject({
      code: 1,
      locking: like(/^fail: .*READONLY/),
      replicas: like(/^fail: This server is a replica/),
    });
    expect(tooFew).toMatchObject({ code: 1, replicas: like(/^fail: 1 connected, 2 must/) });
  });

  it('says what a restricted user goes without', async () => {
    const { client, host, port } = await started(startRedis());
    await client.acl(
      'SETUSER',
      ...'app on >pw resetchannels ~* +@all -scan -info -ping'.split(' '),
    );
    expect(await doctor(`redis://app:pw@${host}:${port}`)).toMatchObject({
      code: 0,
      locking: like(/^ok/),
      eviction: like(/^warn: Unknown.*NOPERM/),
      rights: like(/^warn: Locks can't be listed.*Waiters poll/),
    });
  });

  it('warns about a slow link', async () => {
    const proxy = await started(startProxy((await started(startRedis())).port));
    proxy.delay(26);
    const { latency } = await doctor(proxy.url, { LOCK_COMMAND_TIMEOUT_MS: '500' });
    expect(latency).toMatch(/^warn: Median/);
  });

  it('exits with 3 when it cannot log in', async () => {
    const { host, port } = await started(startRedis({ password: 'hunter2' }));
    expect(await doctor(`redis://${host}:${port}`)).toEqual({
      code: 3,
      reachability: like(/^fail: .*NOAUTH/),
    });
  });
});
