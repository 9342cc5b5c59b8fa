import { AsyncLocalStorage } from 'node:async_hooks';
import { seeded } from '../random.mjs';
import { ACTIONS, Client } from '../workload/client.mjs';
import { Targets } from '../workload/targets.mjs';
import { App } from './app.mjs';
import { Clock, Process } from './clock.mjs';
import { FAULTS, inject } from './faults.mjs';
import { History } from './history.mjs';
import { Server } from './server.mjs';

/** Longer than any lease but the 30-day ones, so every retry and leftover has had its time. */
const SETTLE_MS = 8000;

/** Stands for the application's own request context, as a logger or an ORM would keep it. */
const requests = new AsyncLocalStorage();

/** The apps, the store and the faults of one run. */
export class World {
  history = new History();
  clock = new Clock(this.history.complain);
  serverProcess = new Process('servers');
  requests = requests;
  /** A call gives the engine its name as `template`, which comes back in events. */
  callsByName = new Map();
  privateKeys = 0;
  beginnings = 0;
  isOver = false;
  #tasks = 0;

  /** `trace(text, app, ...details)` is told of each step. */
  constructor(engine, seed, trace) {
    this.engine = engine;
    this.trace = trace && ((...step) => trace(this.clock.now, ...step));
    this.random = seeded(seed);
    this.settings = chooseSettings(this.random);
    const names = ['server1', 'server2'].slice(0, this.settings.servers);
    this.servers = names.map((name) => new Server(name, this));
  }

  /** Works under faults, waits until all is quiet, and closes the apps. */
  async live() {
    const { clock, history, random, settings } = this;
    for (let i = 0; i < settings.apps; i++) this.#startApp();
    for (let i = 0; i < settings.faults; i++) {
      const kind = random.pick(settings.faultKinds);
      const sleep = clock.sleep(random.between(0, settings.durationMs));
      this.track(sleep.then(() => inject(this, kind)));
    }
    while (this.#tasks > 0 || history.apps.some((app) => app.openCalls > 0)) await clock.sleep(500);
    await clock.sleep(SETTLE_MS);
    for (const app of history.apps) this.#checkIdle(app);
    for (const app of this.openApps()) void app.request(0, () => app.close());
    await clock.sleep(SETTLE_MS);
    this.isOver = true;
  }

  /** The run does not end before this has settled. */
  track(task) {
    this.#tasks++;
    void task.finally(() => this.#tasks--);
  }

  openApps() {
    return this.history.apps.filter(({ isOpen }) => isOpen);
  }

  replace(app) {
    this.track(app.request(0, () => app.close()));
    this.#startApp();
  }

  /** Makes a request on the app, for a fault to hit. */
  start(app, act) {
    const request = app.request(0, () => act(new Targets(this, app)));
    this.track(request);
    return request;
  }

  checkContext(call, what) {
    if (requests.getStore() === call.context) return;
    this.history.complain('context', `the ${what} of ${call} ran in another's context`);
  }

  #startApp() {
    const app = new App(this);
    for (let i = 0; i < this.settings.clients; i++) this.track(new Client(this, app).run());
  }

  #checkIdle({ name, process, locks }) {
    const { complain } = this.history;
    if ([...process.timers].some((timer) => timer.keepsAlive)) {
      complain('leftover', `${name} is idle, but a timer keeps it alive`);
    }
    const { queues, activity } = locks.engine.locker;
    if (queues.queues.size > 0 || !activity.isIdle) {
      complain('leftover', `${name} is idle, but still counts a key or a holder`);
    }
  }
}

/** Each run has its own mix of calls, faults and timings, as an even mix would hide rare states. */
function chooseSettings(random) {
  const { pick, chance, integer } = random;
  const actions = Object.entries(ACTIONS)
    .filter(([name]) => name === 'mutex' || chance(0.6))
    .flatMap(([name, weight]) => Array(weight * pick([10, 10, 50])).fill(name));
  const faults = pick([0, 2, 6, 6, 12]);
  const clients = integer(1, 5);
  const settings = {
    durationMs: 6000,
    apps: integer(1, 4),
    clients,
    servers: integer(1, 2),
    accounts: pick([1, 2, 6]),
    thinkMs: clients * pick([10, 40]),
    latencyMs: pick([0.2, 1, 3]),
    commandTimeoutMs: pick([100, 400, 1000]),
    shutdownTimeoutMs: pick([0, 100, 3000]),
    leasesMs: pick([[300], [1000], [3000], [300, 1500, 3000]]),
    trustMs: pick([undefined, undefined, 900, 2000]),
    strict: chance(0.4),
    plainErrors: chance(0.2),
    longWork: pick([0, 0.005, 0.05]),
    blocks: faults > 0 ? pick([0, 0, 0.005]) : 0,
    oddOptions: pick([0, 0.05, 0.2]),
    actions,
    faults,
    faultKinds: chance(0.5) ? Object.keys(FAULTS) : [1, 2, 3].map(() => pick(Object.keys(FAULTS))),
  };
  // With no other fault and a timeout that allows for it, latency must not keep anybody out.
  const onlyLatency = { isOnlySlow: true, faults: 1, faultKinds: ['sustained latency'], blocks: 0 };
  if (chance(0.06)) return { ...settings, ...onlyLatency, commandTimeoutMs: 1000 };
  // Nor may a restart cost a holder its lock.
  const onlyRestart = { isOnlyRestart: true, faults: 1, faultKinds: ['restart under a holder'] };
  return chance(0.06) ? { ...settings, ...onlyRestart, blocks: 0 } : settings;
}
