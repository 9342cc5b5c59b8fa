import { afterEach, describe, expect, it } from '@jest/globals';
import { startProxy } from '../support/proxy.mjs';
import { startRedis } from '../support/redis-server.mjs';
import { startReplica } from '../support/replication.mjs';
import { until } from '../support/wait.mjs';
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
    await until(async () => /uptime_in_seconds:[^01]/.test(await server.client.info('server')));
    const env = { LOCK_HOLD_OFF_MS: '1000' };
    const { code, stdout } = await nestLock(['doctor', '--url', server.url], env);
    expect(code).toBe(0);
    const checks =
      'reachability latency locking scripts eviction persistence replicas hold-off rights';
    expect(stdout.match(/^\w+ +\S+/gm)).toEqual(checks.split(' ').map((check) => `ok  ${check}`));
    expect(stdout).not.toContain('hunter2');
    expect(await server.client.keys('*')).toHaveLength(2);
    expect(await server.client.exists('lock:__nest:token', 'lock:__nest:hold-off')).toBe(2);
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
      'hold-off': like(/^ok: .*put their locks back/),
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
      rights: like(/^warn: Without SCAN.*Without SUBSCRIBE/),
      scripts: like(/^warn: A script may not run PUBLISH\. Waiters poll/),
    });
  });

  it('names the command that is missing', async () => {
    const primary = await started(startRedis());
    await started(startReplica(primary));
    const rules = { a: '-time', b: '-hincrby', c: '-wait' };
    for (const [user, rule] of Object.entries(rules)) {
      await primary.client.acl('SETUSER', user, 'on', '>pw', '~*', '&*', '+@all', rule);
    }
    const as = (user, env) => doctor(`redis://${user}:pw@${primary.host}:${primary.port}`, env);
    const [noTime, noCounting, noWait] = await Promise.all([
      as('a', {}),
      as('b', { LOCK_HOLD_OFF_MS: '600000' }),
      as('c', { LOCK_REPLICAS: '1' }),
    ]);
    expect(noTime).toMatchObject({ code: 1, scripts: like(/^fail: A script may not run TIME\./) });
    expect(noCounting).toMatchObject({
      code: 1,
      locking: like(/^warn: .*another \d+ ms/),
      scripts: like(/^fail: A script may not run HINCRBY\./),
      'hold-off': like(/^warn: .*min-replicas-to-write/),
    });
    expect(noWait).toMatchObject({ code: 1, replicas: like(/^fail: .*needs WAIT.*NOPERM/) });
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
