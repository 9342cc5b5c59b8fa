import { Link } from './link.mjs';

/** One app's `StoreConnection`, which reaches each server over a simulated network. */
export class Connection {
  supportsSharing = true;
  /** Every request that failed or was slower than a healthy network allows. */
  troubles = [];
  /** Every request that would end a grant, by owner and key. The first one comes first. */
  returns = new Map();
  #pending = new Set();
  #onIdle;
  #isClosed = false;

  constructor(world, app, context) {
    Object.assign(this, { world, app, context, trustMs: world.settings.trustMs });
    this.links = world.servers.map((server) => new Link(world, app, server));
  }

  acquire(request) {
    return this.#send('acquire', request.key, [request]);
  }

  renew(...args) {
    return this.#send('renew', args[0], args);
  }

  release(...args) {
    return this.#send('release', args[0], args);
  }

  transfer(...args) {
    return this.#send('transfer', args[0], args);
  }

  reinstate(...args) {
    return this.#send('reinstate', args[0], args);
  }

  forceUnlock(key) {
    return this.#send('forceUnlock', key, [key]);
  }

  leave(key) {
    if (!this.#isClosed) this.linkFor(key).request('leave', [key], () => {});
  }

  async close(graceMs) {
    const { clock } = this.world;
    if (this.#pending.size > 0) {
      await new Promise((resolve) => {
        this.#onIdle = resolve;
        clock.at(clock.now + graceMs, this.app.process, resolve);
      });
    }
    this.#isClosed = true;
    for (const settle of this.#pending) settle(this.#closedError());
  }

  linkFor(key) {
    return this.links[key.charCodeAt(key.length - 1) % this.links.length];
  }

  /** A store may call the engine in any context: the memory store does so in the releaser's. */
  hear(kind, args = []) {
    if (!this.#isClosed) this.world.requests.run({ calls: [] }, () => this.context[kind](...args));
  }

  #send(kind, key, args) {
    const { clock, settings } = this.world;
    const link = this.linkFor(key);
    const request = { kind, key, link, from: clock.now, until: Infinity, failed: false };
    if (kind === 'release' || kind === 'transfer') {
      const id = `${args[1]} ${key}`;
      if (!this.returns.has(id)) this.returns.set(id, request);
    }
    return new Promise((resolve, reject) => {
      const settle = (error, result) => {
        if (!this.#pending.delete(settle)) return;
        timeout.run = undefined;
        request.until = clock.now;
        request.failed = error !== undefined;
        const isSlow = clock.now - request.from > 2.01 * settings.latencyMs;
        if (request.failed || isSlow) this.troubles.push(request);
        if (request.failed) reject(error);
        else resolve(result);
        if (this.#pending.size === 0) this.#onIdle?.();
      };
      const giveUp = () => settle(this.#timeoutError(link));
      const timeout = clock.at(clock.now + settings.commandTimeoutMs, clock.process, giveUp, true);
      this.#pending.add(settle);
      if (this.#isClosed) settle(this.#closedError());
      else link.request(kind, args, settle);
    });
  }

  #timeoutError({ server }) {
    const { engine, settings } = this.world;
    if (settings.plainErrors) return new Error('No reply.');
    return new engine.StoreError('No reply.', { server: server.name });
  }

  #closedError() {
    return new this.world.engine.StoreError('The connection is closed.', { permanent: true });
  }
}
