import { fork } from 'node:child_process';
import { once } from 'node:events';
import { startProxy } from '../../support/proxy.mjs';
import { reapOnExit } from '../../support/reaper.mjs';
import { until } from '../../support/wait.mjs';

/** A worker process with a network of its own: one proxy in front of each of the store's nodes. */
export class WorkerProcess {
  #lives = 0;

  /** `settings.program` is the file to run. `onTicket` gets each ticket that the process makes. */
  static async start(name, topology, settings, history, onTicket) {
    const worker = Object.assign(new WorkerProcess(), { name, settings, history, onTicket });
    worker.proxies = await Promise.all(topology.ports.map((port) => startProxy(port)));
    worker.address = topology.addressVia(worker.proxies.map(({ port }) => port));
    await worker.spawn();
    return worker;
  }

  async spawn() {
    const { history } = this;
    const name = `${this.name}.${++this.#lives}`;
    const settings = JSON.stringify({ ...this.settings, name, address: this.address });
    const child = fork(new URL(this.settings.program, import.meta.url), [settings], {
      execArgv: [],
    });
    reapOnExit(child);
    Object.assign(this, { child, state: 'starting', exit: once(child, 'close') });
    child.on('message', (message) => {
      if (message.type === 'state') this.state = message.state;
      else if (message.type === 'ticket') this.onTicket(message);
      else history.record(message);
    });
    child.once('exit', (code, signal) => {
      this.state = 'gone';
      const hasCrashed = code || (signal && this.killed !== child);
      if (hasCrashed) history.complaints.push(`worker ${name} crashed: ${code ?? signal}`);
      else if (signal) history.killed.add(name);
    });
    await until(() => this.state !== 'starting');
  }

  order(message) {
    // The callback takes the error of writing to a worker that was just killed.
    this.child.send(message, () => {});
  }

  async kill() {
    this.killed = this.child;
    this.child.kill('SIGKILL');
    await this.exit;
  }

  async stop() {
    await this.kill();
    await Promise.all(this.proxies.map((proxy) => proxy.stop()));
  }
}
