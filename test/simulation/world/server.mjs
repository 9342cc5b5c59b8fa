import { Grant } from './history.mjs';

/** How much later than it promised an app may poll, and still have its place in the memory store. */
const PLACE_GRACE_MS = 800;

/** How long Redis holds off after a restart, with no option set. */
const HOLD_OFF_MS = 1500;

/** One server of the store: a real `MemoryLockStore`, and a record of all that it grants. */
export class Server {
  holdsOffUntil = 0;
  /** The grants that may be put back during this hold-off. */
  #forgotten = new Map();
  #store;
  #connections;
  #grants;
  #places;

  constructor(name, world) {
    this.name = name;
    this.world = world;
    this.#start();
  }

  /**
   * Forgets everything. A store with `trustMs` then grants nothing for that long. Any other holds off
   * briefly after a restart, and does not notice a flush.
   */
  loseData({ isRestart = false } = {}) {
    const { clock, settings } = this.world;
    const holdOffMs = settings.trustMs ?? (isRestart ? HOLD_OFF_MS : 0);
    this.holdsOffUntil = clock.now + holdOffMs;
    const fate = settings.trustMs ? { heldOffUntil: this.holdsOffUntil } : { excusesClash: true };
    this.#forgotten = new Map([...this.#grants].filter(([, grant]) => grant.until > clock.now));
    for (const grant of this.#grants.values()) this.#remove(grant, fate);
    for (const place of this.#places.values()) place.until = Math.min(place.until, clock.now);
    this.#start();
  }

  async acquire(link, request) {
    const { clock, history } = this.world;
    const { key, claims, spareTokens, waiting, pollMs } = request;
    this.#checkHoldOff();
    const outcome = await this.#connect(link).acquire(request);
    const { granted, token } = outcome;
    for (const claim of claims.slice(0, granted)) {
      this.#add(link, key, 'asked', claim, claim.leaseMs, token, granted + spareTokens);
    }
    this.#endPlace(link, key);
    if (granted < claims.length && waiting > 0) {
      const until = clock.now + pollMs + PLACE_GRACE_MS;
      const place = { app: link.app, mode: claims[granted].mode, from: clock.now, until };
      this.#places.set(`${link.app.name} ${key}`, place);
      history.places.add(key, place);
    }
    return outcome;
  }

  async renew(link, key, owner, ms, holder) {
    const found = await this.#connect(link).renew(key, owner, ms, holder);
    const grant = this.#grants.get(`${owner} ${key}`);
    if (found) grant.expiresAt = Math.max(grant.expiresAt, this.world.clock.now + ms);
    return found;
  }

  /** A grant that is put back is no longer an excuse for a second holder. */
  async reinstate(link, key, { token, ...claim }) {
    const { clock } = this.world;
    const { owner, leaseMs, label } = claim;
    if (await this.renew(link, key, owner, leaseMs)) return true;
    const grant = this.#forgotten.get(`${owner} ${key}`);
    if (!grant || clock.now >= this.holdsOffUntil) return false;
    this.#forgotten.delete(`${owner} ${key}`);
    const store = this.#connect(link);
    await store.acquire({ key, claims: [claim], spareTokens: 0, waiting: 0, pollMs: 0 });
    await store.renew(key, owner, 0, { owner, token, label });
    const fate = { removedAt: Infinity, heldOffUntil: Infinity, excusesClash: false };
    Object.assign(grant, fate, { expiresAt: clock.now + leaseMs, wasPutBack: true });
    this.#grants.set(`${owner} ${key}`, grant);
    return true;
  }

  async release(link, key, owner) {
    const grant = this.#grants.get(`${owner} ${key}`);
    const found = await this.#connect(link).release(key, owner);
    if (found) grant.returnedAt = this.world.clock.now;
    return found;
  }

  async transfer(link, key, from, to) {
    const { now } = this.world.clock;
    if (!to.owner.endsWith(':0')) this.#checkHoldOff();
    const isRepeat = this.#grants.get(`${to.owner} ${key}`)?.until > now;
    const token = await this.#connect(link).transfer(key, from, to);
    if (token === null || isRepeat) return token;
    this.#grants.get(`${from} ${key}`).returnedAt = now;
    this.#add(link, key, 'transferred', to, to.leaseMs, token, 1);
    return token;
  }

  async leave(link, key) {
    this.#connect(link).leave(key);
    this.#endPlace(link, key);
  }

  forceUnlock(link, key) {
    for (const grant of this.world.history.grants.of(key))
      this.#remove(grant, { excusesClash: true });
    return this.#connect(link).forceUnlock(key);
  }

  #checkHoldOff() {
    const { clock, engine } = this.world;
    if (clock.now >= this.holdsOffUntil) return;
    throw new engine.StoreError('It is holding off.', { noEffect: true, server: this.name });
  }

  #start() {
    this.#store = new this.world.engine.MemoryLockStore();
    this.#connections = new Map();
    this.#grants = new Map();
    this.#places = new Map();
  }

  #connect(link) {
    if (!this.#connections.has(link)) {
      const wake = (key) => link.notify('wake', key);
      this.#connections.set(link, this.#store.connect({ wake }));
    }
    return this.#connections.get(link);
  }

  #add({ app }, key, kind, claim, ms, token, tokens) {
    const { clock, history } = this.world;
    const times = { from: clock.now, expiresAt: clock.now + ms };
    const lastToken = token + tokens - 1;
    const grant = new Grant({ key, app, kind, claim, ...times, token, lastToken });
    this.#grants.set(`${claim.owner} ${key}`, grant);
    history.grants.add(key, grant);
  }

  #remove(grant, fate) {
    const { now } = this.world.clock;
    if (grant.until > now) Object.assign(grant, { removedAt: now }, fate);
  }

  #endPlace({ app }, key) {
    const place = this.#places.get(`${app.name} ${key}`);
    if (place) place.until = Math.min(place.until, this.world.clock.now);
  }
}
