import assert from 'node:assert/strict';
import type { Claim } from '../../core/store.js';
import { assertRises, type Checks, LONG_MS, outlast } from './fixture.js';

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

const READ: Partial<Claim> = { mode: { access: 'read', limit: Infinity, weight: 1 } };

function permits(weight: number, limit = 3): Partial<Claim> {
  return { mode: { access: 'write', limit, weight } };
}

export const sharing: Checks = {
  async 'readers share a key, and a writer gets it after the last'({ a, b, c }) {
    const [first, second] = [await a.take(READ), await b.take(READ)];
    await c.isRefused();
    assert.equal(await a.release(first), true);
    await c.isRefused();
    assert.equal(await b.release(second), true);
    assertRises(second.token, (await c.take()).token);
    await a.isRefused(READ);
  },

  async 'a semaphore admits holders up to its limit, by weight'({ a, b, c }) {
    const heavy = await a.take(permits(2));
    await b.isRefused(permits(2));
    await b.take(permits(1));
    await c.isRefused(permits(1));
    await a.release(heavy);
    await c.take(permits(2));
  },

  async 'holders of different kinds never mix'({ a, b }) {
    await a.take(permits(1));
    for (const other of [READ, permits(1, 4), {}]) await b.isRefused(other);
  },

  async 'claims are granted from the first, as far as they fit'({ key, a, b, c }) {
    const first = await a.take(permits(1));
    const claims = [1, 1, 1].map((weight) => b.claim(permits(weight)));
    const { granted, token } = await b.ask(claims);
    assert.equal(granted, 2);
    assertRises(first.token, token);
    const found = await Promise.all(claims.map(({ owner }) => b.store.release(key, owner)));
    assert.deepEqual(found, [true, true, false]);
    assertRises(token + 1, (await c.take(permits(1))).token);
  },

  async 'each holder has a lease of its own'({ a, b, c }) {
    await a.take(permits(2));
    const brief = await b.take({ ...permits(1), leaseMs: 20 });
    await outlast(brief);
    assert.equal(await b.renew(brief), false);
    await c.take(permits(1));
    await b.isRefused(permits(1));
  },

  async 'a renewed reader keeps a writer out'({ a, b }) {
    await outlast(await a.takeBriefly((grant) => a.renew(grant), READ));
    await b.isRefused();
  },
};

export const transfer: Checks = {
  async 'another app takes the grant over, with a new token'({ key, a, b, c }) {
    const [from, to] = [await a.take({}, { spareTokens: 64 }), b.claim()];
    const token = await b.store.transfer!(key, from.owner, to);
    assertRises(from.token + 64, token!);
    assert.equal(await a.renew(from), false);
    assert.equal(await a.release(from), false);
    await c.isRefused();
    assert.equal(await b.release(to), true);
    assertRises(token!, (await c.take()).token);
  },

  async 'a repeat gives the same token'({ key, a, b }) {
    const [from, to] = [await a.take(), b.claim()];
    const token = await b.store.transfer!(key, from.owner, to);
    assert.equal(await b.store.transfer!(key, from.owner, to), token);
  },

  async 'of two that take one grant over, one succeeds'({ key, a, b, c }) {
    const { owner } = await a.take();
    const tokens = await Promise.all(
      [b, c].map((app) => app.store.transfer!(key, owner, app.claim())),
    );
    assert.equal(tokens.filter((token) => token !== null).length, 1);
  },

  async 'the new grant lasts exactly its own lease'({ key, a, b, c }) {
    await c.takeOnExpiry(async (leaseMs) => {
      const [{ owner }, to, sentAt] = [await a.take(), b.claim({ leaseMs }), performance.now()];
      return { ...to, sentAt, token: (await b.store.transfer!(key, owner, to))! };
    });
  },

  async 'an expired grant is not taken over'({ key, a, b, c }) {
    const from = await a.take({ leaseMs: 20 });
    await outlast(from);
    assert.equal(await b.store.transfer!(key, from.owner, b.claim()), null);
    await c.take();
  },
};

export const inspect: Checks = {
  async 'it describes the holder'({ key, a, b }) {
    const { owner, token, label } = await a.take({ label: `it's 100% "é" \\ 😀` });
    const info = await b.store.inspect!(key);
    assert.equal(info?.key, key);
    assert.ok(info.ttlMs > 0 && info.ttlMs <= LONG_MS + 1, `ttlMs is ${info.ttlMs}.`);
    const holders = info.holders.map(({ owner, token, label }) => ({ owner, token, label }));
    assert.equal(JSON.stringify(holders), JSON.stringify([{ owner, token, label }]));
    assert.notEqual(await b.store.isLocked?.(key), false);
  },

  async 'a key that is unused, released or expired is free'({ key, a, b }) {
    const assertFree = async (): Promise<void> => {
      assert.equal(await b.store.inspect!(key), null);
      assert.notEqual(await b.store.isLocked?.(key), true);
    };
    await assertFree();
    await a.release(await a.take());
    await assertFree();
    await outlast(await a.take({ leaseMs: 20 }));
    await assertFree();
  },

  async 'a renewal can name the caller that the grant was passed to'({ key, a, b }) {
    const { owner, token } = await a.take({}, { spareTokens: 1 });
    const next = { owner, token: token + 1, label: 'next', since: Date.now() };
    await a.store.renew(key, owner, LONG_MS, next);
    const [holder] = (await b.store.inspect!(key))?.holders ?? [];
    assert.deepEqual([holder?.token, holder?.label], [next.token, next.label]);
  },
};

export const keys: Checks = {
  async 'it lists held keys under a prefix, which is text and no pattern'({ key, a, b }) {
    const prefix = `${key}:*%_`;
    const held = [prefix, `${prefix}a`, `${prefix}😀`];
    await Promise.all([...held, `${key}:*xy`, `${key}:x%_`].map((key) => a.take({}, { key })));
    const listed: string[] = [];
    for await (const page of b.store.keys!(prefix)) listed.push(...page);
    assert.deepEqual(listed.sort(), held);
  },
};

export const forceUnlock: Checks = {
  async 'it ends the grant, and tokens go on rising'({ key, a, b }) {
    assert.equal(await b.store.forceUnlock!(key), false);
    const grant = await a.take({}, { spareTokens: 64 });
    assert.equal(await b.store.forceUnlock!(key), true);
    assert.equal(await a.renew(grant), false);
    assertRises(grant.token + 64, (await b.take()).token);
  },
};
