import type { Checks } from './fixture.js';

const WAITS = { waiting: 1 };

/** For stores that keep a place for each waiting app. */
export const queue: Checks = {
  async 'apps get the key in the order in which they first asked'({ a, b, c }) {
    const first = await a.take();
    for (const app of [b, c, b]) await app.isRefused({}, WAITS);
    await a.release(first);
    for (const app of [a, c]) await app.isRefused({}, WAITS);
    await b.release(await b.take({}, WAITS));
    for (const app of [b, a]) await app.isRefused({}, WAITS);
    await c.take({}, WAITS);
  },

  async 'a single attempt keeps no place'({ a, b, c }) {
    const grant = await a.take();
    await b.isRefused();
    await a.release(grant);
    await c.take();
  },

  async 'an app that leaves gives up its place'(fixture) {
    const { key, a, b, c } = fixture;
    const grant = await a.take();
    await b.isRefused({}, WAITS);
    b.store.leave!(key);
    await fixture.disconnect(b);
    await a.release(grant);
    await c.take();
  },

  async 'the place of an app that stops asking expires'({ a, b, c }) {
    const grant = await a.take();
    await b.isRefused({}, { ...WAITS, pollMs: 10 });
    await a.release(grant);
    await c.takeAfter(performance.now(), 0);
  },
};
