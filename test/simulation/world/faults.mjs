/**
 * Each fault gets the world, an app, one of its links, an unused key on that link, and a length. The
 * later ones are correlated: they come in a set order, or start the call that they then hit. Those
 * find what independent faults almost never do.
 */
export const FAULTS = {
  'slow requests': ({ hold, ms }) => hold({ requestDelayMs: ms / 3 }),
  'slow replies': ({ hold, ms }) => hold({ replyDelayMs: ms / 3 }),
  reordering: ({ hold, ms }) =>
    hold({ reorders: true, requestDelayMs: ms / 4, replyDelayMs: ms / 8 }),
  'slight reordering': ({ hold }) => hold({ reorders: true, requestDelayMs: 20, replyDelayMs: 20 }),
  'lost requests': ({ hold }) => hold({ losesRequests: 0.2 }),
  'lost replies': ({ hold }) => hold({ losesReplies: 0.2 }),
  'lost wake-ups': ({ hold }) => hold({ losesMessages: 1 }),
  'plain errors': ({ hold }) => hold({ refuses: () => new Error('Something broke.') }),
  'cut-off app': async ({ hold, app, ms }) => {
    await hold({ losesRequests: 1, losesReplies: 1 }, ms, app.connection.links);
    reconnect(app);
  },
  'refusing server': ({ world, hold, link, ms }) =>
    hold({ refuses: refusal(world) }, ms, linksTo(world, link.server)),
  'silent server': ({ world, hold, link, ms }) =>
    hold({ losesRequests: 1 }, ms, linksTo(world, link.server)),
  pause: ({ world, app, ms }) => world.clock.pause(app.process, ms, world.random.chance(0.5)),
  'data loss': ({ link }) => link.server.loseData(),
  close: ({ world, app }) => world.replace(app),
  death: ({ world, app }) => {
    for (const link of app.connection.links) {
      link.conditions.add({ losesRequests: 1, losesReplies: 1 });
    }
    world.replace(app);
  },

  'sustained latency': async ({ world, link, key }) => {
    const delayMs = world.random.between(150, 250);
    const condition = { requestDelayMs: delayMs, replyDelayMs: delayMs };
    const links = linksTo(world, link.server);
    const contend = async (targets) => {
      for (let i = 0; i < 5; i++) await targets.shortHold(key, 6000);
    };
    const contenders = world.openApps().map((app) => world.start(app, contend));
    await world.clock.sleep(100);
    for (const { conditions } of links) conditions.add(condition);
    await Promise.all(contenders);
    for (const { conditions } of links) conditions.delete(condition);
  },
  'restart without data': async ({ world, hold, link, ms }) => {
    const links = linksTo(world, link.server);
    link.server.loseData({ isRestart: true });
    await hold({ refuses: refusal(world) }, ms / 4, links);
    for (const { app } of links) reconnect(app);
  },
  'restart under a holder': async (fault) => {
    const { world, app, key } = fault;
    void world.start(app, (targets) => targets.longHold(key, 3000));
    await world.clock.sleep(world.random.between(10, 1000));
    await FAULTS['restart without data']({ ...fault, ms: 400 });
  },
  'slow reply, then outage': async ({ world, app, key, hold, next }) => {
    const { random, settings } = world;
    const leaseMs = random.pick(settings.leasesMs);
    void world.start(app, (targets) => targets.longHold(key, leaseMs));
    await next(`acquire ${key}`, `renew ${key}`);
    const replyDelayMs = Math.min(settings.commandTimeoutMs, leaseMs / 2) * random.between(0.7, 1);
    await hold({ replyDelayMs, losesRequests: 1 }, 2 * leaseMs);
  },
  'lost reply, then outage': async ({ hold, next }) => {
    await next('acquire', 'release', 'transfer');
    await hold({ losesReplies: 1, losesRequests: 1 });
  },
  'wake-up, then outage': async ({ world, app, key, hold, next }) => {
    const { clock, random } = world;
    const rival = world.openApps().find((other) => other !== app) ?? app;
    void world.start(rival, (targets) => targets.shortHold(key));
    await clock.sleep(10);
    const blocks = random.chance(0.6);
    void world.start(app, async (targets) => {
      await (blocks ? targets.blockingHold(key) : targets.longHold(key, 3000));
    });
    await next(`wake ${key}`);
    await hold({ losesRequests: 1 }, 1500);
  },
  'request, then pause': async ({ world, app, next, ms }) => {
    await next('acquire', 'renew', 'transfer');
    world.clock.pause(app.process, ms, world.random.chance(0.5));
  },
  'request, then data loss': async ({ world, link, next }) => {
    await next('acquire', 'renew', 'transfer');
    await world.clock.sleep(world.random.between(0, 5));
    link.server.loseData();
  },
  'request, then close': async ({ world, app, next }) => {
    await next('acquire', 'release', 'transfer');
    world.replace(app);
  },
  'cut-off app, then data loss': async ({ world, app, key, hold, link }) => {
    void world.start(app, (targets) => targets.longHold(key, 3000));
    await world.clock.sleep(world.random.between(10, 1000));
    const cut = hold({ losesRequests: 1, losesReplies: 1 }, 3000);
    await world.clock.sleep(10);
    link.server.loseData();
    await cut;
  },
  'refused releases': async ({ world, hold, next }) => {
    for (let i = 0; i < 5; i++) {
      await next('release');
      await hold({ refuses: refusal(world) }, 0);
    }
  },
  'dead server, then a refused release on another': async (fault) => {
    const { world, app, hold, link, ms } = fault;
    const [other = link] = app.connection.links.filter((candidate) => candidate !== link);
    const outage = hold({ losesRequests: 1 }, ms + 4000, [other]);
    void world.start(app, (targets) => targets.burst());
    await world.clock.sleep(2 * world.settings.commandTimeoutMs + 500);
    await Promise.all([outage, FAULTS['refused releases'](fault)]);
  },
};

/** Starts a fault of this kind on a random app and server, and resolves when it is over. */
export async function inject(world, kind) {
  const { clock, history, random } = world;
  const app = random.pick(history.apps.filter(({ isOpen }) => isOpen));
  const link = random.pick(app.connection.links);
  const ms = random.pick([30, 300, 1200, 2500]) * random.between(0.5, 1.5);
  const hold = async (condition, forMs = ms, links = [link]) => {
    for (const { conditions } of links) conditions.add(condition);
    await clock.sleep(forMs);
    for (const { conditions } of links) conditions.delete(condition);
  };
  /** Resolves while the next request of one of these kinds is at the server, or after 1.5 s. */
  const next = (...kinds) =>
    new Promise((resolve) => {
      link.triggers.set(random.pick(kinds), resolve);
      clock.at(clock.now + 1500, clock.process, resolve);
    });
  history.faults.push({ kind, at: clock.now });
  world.trace?.(`fault: ${kind}, ${link.server.name}, ${Math.round(ms)} ms`, app);
  const key = [0, 1]
    .map((i) => `fault${history.faults.length}:${i}`)
    .find((name) => app.connection.linkFor(name) === link);
  await FAULTS[kind]({ world, app, link, key, ms, hold, next });
}

function refusal({ engine }) {
  return ({ name }) => new engine.StoreError('Try again.', { noEffect: true, server: name });
}

function linksTo({ history }, server) {
  return history.apps.flatMap((app) => app.connection.links.filter((l) => l.server === server));
}

function reconnect(app) {
  void app.request(0, () => app.connection.hear('reconnected'));
}
