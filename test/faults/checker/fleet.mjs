import { fork } from 'node:child_process';
import { once } from 'node:events';
import { startProxy } from '../../support/proxy.mjs';
import { reapOnExit } from '../../support/reaper.mjs';
import { until } from '../../support/wait.mjs';

/** A worker process with a network of its own: one proxy in front of each Redis node. */
export class Member {
  #lives = 0;

  static async start(name, topology, settings, history) {
    const member = Object.assign(new Member(), { name, settings, history });
    const nodes = topology.nodes ?? [topology];
    member.proxies = await Promise.all(nodes.map(({ port }) => startProxy(port)));
    const routes = nodes.map(({ host, port }, i) => [
      `${host}:${port}`,
      { host, port: member.proxies[i].port },
    ]);
    member.redis = routed(topology.redis, Object.fromEntries(routes));
    await member.spawn();
    return member;
  }

  async spawn() {
    const { history } = this;
    const name = `${this.name}.${++this.#lives}`;
    const settings = JSON.stringify({ ...this.settings, name, redis: this.redis });
    const child = fork(new URL('worker.mjs', import.meta.url), [settings], { execArgv: [] });
    reapOnExit(child);
    Object.assign(this, { child, state: 'starting', exit: once(child, 'close') });
    child.on('message', (message) => {
      if (message.type === 'state') this.state = message.state;
      else history.record(message, (result) => this.order({ type: 'answer', result }, child));
    });
    child.once('exit', (code) => {
      this.state = 'gone';
      if (code) history.complaints.push(`worker ${name} crashed`);
    });
    await until(() => this.state !== 'starting');
  }

  order(message, child = this.child) {
    // The callback takes the error of writing to a worker that was just killed.
    child.send(message, () => {});
  }

  async kill() {
    this.child.kill('SIGKILL');
    await this.exit;
  }

  async stop() {
    await this.kill();
    await Promise.all(this.proxies.map((proxy) => proxy.stop()));
  }
}

function routed(redis, natMap) {
  const route = ({ host, port }) => natMap[`${host}:${port}`];
  if (redis.cluster) return { cluster: redis.cluster.map(route), natMap };
  return redis.sentinels ? { ...redis, natMap } : route(redis);
}
