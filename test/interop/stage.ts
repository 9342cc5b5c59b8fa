import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, describe } from '@jest/globals';
import { until } from '../support/wait.mjs';
import { CURRENT_REDISSON, OLDEST_REDISSON, startPeer } from './java.mjs';
import { startLineClient } from './line-client.mjs';

export const WATCHDOG_MS = 3000;
/** Longer than any test may take: a wait or lease of this length never ends by its timer. */
export const FOREVER_MS = 600_000;
/** More than two of the library's polls. */
const QUIET_MS = 450;

const NEST_PEER = fileURLToPath(new URL('nest-peer.mjs', import.meta.url));
let lastUserId = 0;

/** A user that no other test has, and the name under which Java knows that user's lock. */
export function newUser() {
  const userId = ++lastUserId;
  return { userId, name: `lock:asset:${userId}` };
}

/** One Redis deployment with a JVM and a Nest process on it, as the suites see it. */
export class Stage {
  java;
  nest;
  server;
  private readonly processes = [];

  constructor(readonly version) {}

  get client() {
    return this.server.client;
  }

  async startJava() {
    const java = await startPeer(this.version, this.server.redis, { watchdogMs: WATCHDOG_MS });
    this.processes.push(java);
    return java;
  }

  /** `nest.enter(42)` calls that method of nest-peer.mjs. */
  async startNest() {
    const redis = JSON.stringify(this.server.redis);
    const peer = await startLineClient(process.execPath, [NEST_PEER, redis]);
    this.processes.push(peer);
    return new Proxy({ kill: () => peer.kill(), then: undefined } as any, {
      get: (own, method: string) =>
        method in own ? own[method] : (...args) => peer.call('main', method, JSON.stringify(args)),
    });
  }

  newUserOnEachNode() {
    const { nodes = [this.server], primary = () => this.server } = this.server;
    const users = new Map();
    while (users.size < nodes.length) {
      const user = newUser();
      users.set(primary(user.name), user);
    }
    return users.values();
  }

  /** A key's exact content, and the moment at which it expires. */
  async snapshot(key) {
    const { client } = this;
    return { content: await client.dumpBuffer(key), expires: await client.pexpiretime(key) };
  }

  /** How many subscribe to Redisson's channel for this lock, by each kind of pub/sub. */
  async listeners(name) {
    const channel = `redisson_lock__channel:{${name}}`;
    const count = async (command) =>
      sum(await this.onEachNode(async (node) => (await node.pubsub(command, channel))[1]));
    return { classic: await count('NUMSUB'), sharded: await count('SHARDNUMSUB') };
  }

  untilListening(name) {
    return until(async () => sum(Object.values(await this.listeners(name))) > 0);
  }

  /** Resolves once a waiter listens for this lock's release, and nobody asks for any lock. */
  async untilAsleep(name) {
    await this.untilListening(name);
    await this.untilQuiet();
  }

  async untilQuiet() {
    await until(async () => {
      const before = await this.scriptCalls();
      await sleep(QUIET_MS);
      return (await this.scriptCalls()) === before;
    });
  }

  async scriptCalls() {
    const stats = await this.onEachNode((node) => node.info('commandstats'));
    const counts = stats.join().matchAll(/cmdstat_eval(?:sha)?:calls=(\d+)/g);
    return sum([...counts].map(([, calls]) => calls));
  }

  async stop() {
    await Promise.all(this.processes.map((each) => each.kill()));
  }

  private onEachNode(ask) {
    return Promise.all((this.server.nodes ?? [this.server]).map(({ client }) => ask(client)));
  }
}

/** Runs each of `suites` with both Redisson versions, on the deployment that `start` gives. */
export function onDeployment(start, suites, { isCluster = false } = {}) {
  let server;
  beforeAll(async () => {
    server = await start();
  });
  afterAll(() => server?.stop());

  describe.each([OLDEST_REDISSON, CURRENT_REDISSON])('Redisson %s', (version) => {
    const stage = new Stage(version);
    beforeAll(async () => {
      stage.server = server;
      [stage.java, stage.nest] = await Promise.all([stage.startJava(), stage.startNest()]);
    });
    afterAll(() => stage.stop());
    for (const suite of suites) suite(stage, isCluster);
  });
}

export function sum(values) {
  return values.reduce((total, value) => total + Number(value), 0);
}
