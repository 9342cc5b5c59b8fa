import { writeFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { startApp } from '../support/app.js';
import { startRedis } from '../support/redis-server.mjs';
import { startCluster } from '../support/topologies.mjs';
import { until } from '../support/wait.mjs';
import { nestLock, startCommand } from './nest-lock.js';

const password = 'hunter2-secret';
const me = `${hostname()}:${process.pid}`;
const JAVA = '8743c9c0-0795-4907-87fd-6c719a6b4586:1';

let app, locks, env;
const handles: any[] = [];
const hold = async (key, options?) => {
  handles.push(await locks.acquire(key, { leaseMs: 60_000, ...options }));
  return handles.at(-1);
};
afterEach(() => Promise.all(handles.splice(0).map((lock) => lock.release())));

describe('nest-lock on a single server', () => {
  let server;
  beforeAll(async () => {
    server = await startRedis({ password });
    ({ app, locks } = await startApp({ redis: server.redis }));
    env = { REDIS_HOST: server.host, REDIS_PORT: server.port, REDIS_PASSWORD: password };
  });
  afterEach(() => server.client.flushall());
  afterAll(async () => {
    await app.close();
    await server.stop();
  });

  it('shows who holds a key, since when, and how many wait', async () => {
    const { token } = await hold('asset:42', { label: 'WalletService.withdraw' });
    const leave = new AbortController();
    const observer = await startApp({ redis: server.redis });
    const waiter = locks.acquire('asset:42', { waitMs: Infinity, signal: leave.signal });
    await until(async () => (await observer.locks.inspect('asset:42')).waiting === 1);
    const [{ since }] = (await locks.inspect('asset:42')).holders;
    const { code, stdout } = await nestLock(['show', 'asset:42', '--url', server.url]);
    leave.abort();
    await expect(waiter).rejects.toBe(leave.signal.reason);
    await observer.app.close();

    expect(code).toBe(0);
    expect(stdout).toContain(`Holder   ${me} WalletService.withdraw\n`);
    expect(stdout).toContain(`  since  ${new Date(since).toISOString()}`);
    expect(stdout).toContain(`  token  ${token}\n`);
    expect(stdout).toContain('Waiting  1\n');
  });

  it("lists, shows and clears a job's window", async () => {
    const run = () => locks.runOnce('job', () => 'ran', { windowMs: 3_600_000, label: 'Job.run' });
    await run();
    await until(async () => !(await locks.isLocked('job')));
    const [list, show, json] = await Promise.all(
      [['list'], ['show', 'job'], ['list', '--json']].map((args) => nestLock(args, env)),
    );
    expect(list.stdout.split('\n').slice(1)).toEqual([
      `job  window of a run by ${me} Job.run  -         in 59 min  -`,
      '',
    ]);
    expect(show.stdout).toMatch(
      /^Key +job\nWindow .* Job.run\n {2}since .*\n {2}ends .*59 min\)\n$/,
    );
    expect(JSON.parse(json.stdout)).toMatchObject([
      { key: 'job', holders: [], window: { ranBy: { label: `${me} Job.run` } } },
    ]);

    expect(await nestLock(['unlock', 'job', '--json'], env, 'y\n')).toEqual({
      code: 0,
      stdout: '{"key":"job","outcome":"window-cleared"}\n',
      stderr: expect.stringContaining(`job was run by ${me} Job.run`),
    });
    expect(await run()).toBe('ran');
  });

  it('exits with 1 for a free key, and points out a prefix that was typed twice', async () => {
    await hold('asset:42');
    expect(await nestLock(['show', 'lock:asset:42', '--json'], env)).toEqual({
      code: 1,
      stdout: 'null\n',
      stderr: expect.stringContaining('without the prefix lock:'),
    });
  });

  it("points from a user's id to the user's lock, if that is held", async () => {
    await hold('asset:42');
    const runs = await Promise.all(
      [
        ['show', '42'],
        ['unlock', '042', '--yes'],
        ['list', '42'],
        ['show', '43'],
      ].map((args) => nestLock(args, env)),
    );
    const hint = expect.stringContaining('Did you mean asset:42?');
    expect(runs).toMatchObject([
      { code: 1, stdout: '42 is not held.\n', stderr: hint },
      { code: 1, stderr: hint },
      { code: 0, stderr: hint },
      { code: 1, stderr: '' },
    ]);
    expect(await locks.isLocked('asset:42')).toBe(true);
  });

  it('lists its own and foreign locks in order, by SCAN', async () => {
    await Promise.all([hold('asset:3'), hold('order:1')]);
    await server.client.hset('lock:asset:1', JAVA, 1);
    await server.client.set('lock:asset:2', Date.now() + 60_000, 'PX', 60_000);
    await server.client.config('RESETSTAT');
    const { stdout } = await nestLock(['list', 'asset:'], env);

    expect(stdout.split('\n').map((line) => line.split(/ {2,}/))).toEqual([
      ['KEY', 'HOLDER', 'HELD FOR', 'EXPIRES', 'WAITING'],
      ['asset:1', `another client, ${JAVA}`, '-', 'never', '0'],
      ['asset:2', "another client's value", '-', expect.stringMatching(/^in [\d.]+ s$/), '0'],
      ['asset:3', me, expect.stringMatching(/^[\d.]+ s$/), expect.any(String), '0'],
      [''],
    ]);
    const commands = await server.client.info('commandstats');
    expect(commands).toContain('cmdstat_scan');
    expect(commands).not.toContain('cmdstat_keys');
  });

  it('prints no control character from a key or a label, and keeps them in JSON', async () => {
    const nasty = 'a\u001b[2J\u009b\r\u007f\u202e\u{e0041}é';
    await hold(nasty, { label: nasty });
    const runs = await Promise.all(
      [['list', '--json'], ['list'], ['unlock', nasty]].map((args) => nestLock(args, env)),
    );
    for (const { stdout, stderr } of runs) {
      expect(stdout + stderr).toContain('a\\u001b[2J\\u009b');
      expect(stdout + stderr).toMatch(/^[\n -~é]+$/);
    }
    expect(JSON.parse(runs[0].stdout)).toMatchObject([
      { key: nasty, holders: [{ label: `${me} ${nasty}` }] },
    ]);
  });

  it('reads a file of variables, below those that are set and the flags', async () => {
    const file = join(server.folder, 'app.env');
    await writeFile(file, `REDIS_URL=${server.url}\nREDIS_DB=1\nLOCK_KEY_PREFIX=app:\n`);
    await server.client.hset('lock:x', JAVA, 1);
    const args = ['list', '--json', '--env', file, '--key-prefix', 'lock:'];
    expect(JSON.parse((await nestLock(args, { REDIS_DB: '0' })).stdout)).toEqual([
      { key: 'x', ttlMs: null, holders: [{ owner: JAVA }], waiting: 0 },
    ]);
  });

  it('unlocks only on a yes', async () => {
    const lock = await hold('asset:1');
    const refusals = await Promise.all(
      ['n\n', ''].map((answer) => nestLock(['unlock', 'asset:1'], env, answer)),
    );
    expect(refusals.map(({ code }) => code)).toEqual([1, 1]);
    expect(refusals[1].stderr).toContain('--yes');
    expect(await locks.isLocked('asset:1')).toBe(true);

    const { code, stderr } = await nestLock(['unlock', 'asset:1'], env, 'Y\n');
    expect([code, stderr]).toEqual([0, expect.stringContaining(`asset:1 is held by ${me}.`)]);
    expect(await lock.release()).toBe(false);
  });

  it('spares a holder that came while the question was open', async () => {
    const first = await hold('asset:1');
    const { child, seen, done } = startCommand(['unlock', 'asset:1', '--json'], env);
    await until(() => seen.stderr.includes('[y/N]'));
    await first.release();
    const second = await hold('asset:1');
    child.stdin.write('y\n');

    expect(await done).toMatchObject({ code: 1, stdout: expect.stringContaining('"changed"') });
    expect(await second.release()).toBe(true);
  });

  it('leaves a value that is not a lock', async () => {
    await server.client.hset('lock:profile', 'name', 'Ada');
    const { code, stdout } = await nestLock(['unlock', 'profile', '--yes', '--json'], env);
    expect([code, JSON.parse(stdout)]).toEqual([1, { key: 'profile', outcome: 'not-a-lock' }]);
    expect(await server.client.hgetall('lock:profile')).toEqual({ name: 'Ada' });
  });

  it('watches holders come and go, through an outage, and subscribes to nothing', async () => {
    await server.client.config('RESETSTAT');
    const { child, seen, done } = startCommand(['watch', '--json', '--interval', '20'], env);
    const lock = await hold('asset:1');
    await until(() => seen.stdout.includes('held') && seen.stderr.includes('Ctrl-C'));
    expect(await server.client.info('commandstats')).not.toContain('subscribe');
    await server.kill();
    await until(() => seen.stderr.includes(`:${server.port}`));
    await lock.release(); // Or its app would put it back, perhaps before the next look.
    await server.restart();
    await until(() => seen.stdout.includes('ended'));
    child.kill('SIGINT');

    const { code, stdout } = await done;
    expect(code).toBe(0);
    const events = stdout.trim().split('\n');
    expect(events.map((line) => JSON.parse(line))).toMatchObject([
      { event: 'held', key: 'asset:1', holder: { token: lock.token, label: me } },
      { event: 'ended', key: 'asset:1', holder: { token: lock.token } },
    ]);
  });

  it('names a refused login with exit code 3, and never the password', async () => {
    const url = `redis://:not-${password}@${server.host}:${server.port}`;
    const { code, stdout, stderr } = await nestLock(['list', '--url', url]);
    expect([code, stdout]).toEqual([3, '']);
    expect(stderr).toMatch(`${server.host}:${server.port}: WRONGPASS`);
    expect(stderr).not.toContain(password);
  });

  it.each([
    ['no address', () => ['list'], 'No Redis address'],
    ['an empty --url', () => ['list', '--url', ''], '--url is empty'],
    ['a bad --url', () => ['list', '--url', server.url.replace('redis', 'http')], '--url must'],
    ['a URL for a command', () => [server.url], 'Name a command'],
    ['a URL for a key', () => ['show', server.url], 'goes after --url'],
    ['a URL run into its flag', () => ['list', `--url${server.url}`], 'Unknown option'],
    ['no key', () => ['unlock', '--url', server.url], 'Expected: nest-lock unlock KEY'],
  ])('refuses %s with exit code 2', async (_, args, cause) => {
    const { code, stdout, stderr } = await nestLock(args());
    expect([code, stdout, stderr]).toEqual([2, '', expect.stringContaining(cause)]);
    expect(stderr).not.toContain(password);
  });

  it('prints help without an address', async () => {
    expect(await nestLock(['--help'])).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/^Usage: nest-lock/),
    });
  });
});

describe('nest-lock on a Cluster', () => {
  let cluster;
  beforeAll(async () => {
    cluster = await startCluster({ password });
    ({ app, locks } = await startApp({ redis: cluster.redis }));
    const nodes = cluster.nodes.map(({ host, port }) => `${host}:${port}`);
    env = { REDIS_CLUSTER_NODES: nodes.join(), REDIS_PASSWORD: password };
  });
  afterAll(async () => {
    await app.close();
    await cluster.stop();
  });

  it('lists the locks of every node, and unlocks one', async () => {
    const keys = 'abcdefghij'.split('');
    await Promise.all(keys.map((key) => hold(key)));
    for (const node of cluster.nodes) expect(await node.client.keys('lock:?')).not.toEqual([]);

    const viaUrl = ['--url', cluster.nodes[0].url, '--cluster'];
    expect((await nestLock(['unlock', 'j', '--yes', ...viaUrl])).code).toBe(0);
    const { stdout } = await nestLock(['list', '--json'], env);
    expect(JSON.parse(stdout).map(({ key }) => key)).toEqual(keys.slice(0, -1));
  });

  it('says which flag a node’s URL needs', async () => {
    expect(await nestLock(['list', '--url', cluster.nodes[0].url], env)).toMatchObject({
      code: 3,
      stderr: expect.stringContaining('add --cluster'),
    });
  });

  it('has the doctor examine every primary', async () => {
    const [, { client, host, port }] = cluster.nodes;
    await client.config('SET', 'maxmemory-policy', 'volatile-ttl');
    const { code, stdout } = await nestLock(['doctor', '--json'], env);
    const eviction = JSON.parse(stdout).filter(({ check }) => check === 'eviction');
    expect([code, eviction.length]).toEqual([0, 3]);
    expect(eviction.filter(({ status }) => status !== 'ok')).toMatchObject([
      { server: `${host}:${port}`, status: 'warn' },
    ]);
  });
});
