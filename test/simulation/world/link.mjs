/**
 * The network between one app and one server. A healthy one keeps the order of messages, and hands
 * the app those that arrive close together in one tick, as a socket does.
 */
export class Link {
  /**
   * The faults in force. Each may set: `requestDelayMs`, `replyDelayMs`, `reorders`, the chances
   * `losesRequests`, `losesReplies` and `losesMessages`, and `refuses`, which makes an error.
   */
  conditions = new Set();
  /** One-time actions, by the request or message that sets them off: its kind, and perhaps its key. */
  triggers = new Map();
  #lastRequestAt = 0;
  #lastBatch = { at: -1 };

  constructor(world, app, server) {
    Object.assign(this, { world, app, server });
  }

  /** Calls `onReply(error, result)` in the app's process, unless the request or its reply is lost. */
  request(kind, args, onReply) {
    const { clock, serverProcess } = this.world;
    if (this.#happens('losesRequests')) return;
    const arrivesAt = clock.now + this.#delay('requestDelayMs');
    const isOrdered = !this.#find('reorders');
    if (isOrdered) this.#lastRequestAt = Math.max(this.#lastRequestAt, arrivesAt);
    const reply = (error, result) => {
      this.world.trace?.(`${this.server.name} ${kind}`, this.app, args, error ?? result);
      if (!this.#happens('losesReplies')) this.#deliver(() => onReply(error, result));
    };
    const serve = () => {
      const refuse = this.#find('refuses');
      if (refuse) reply(refuse(this.server));
      else this.server[kind](this, ...args).then((result) => reply(undefined, result), reply);
    };
    clock.at(isOrdered ? this.#lastRequestAt : arrivesAt, serverProcess, () => {
      // After the promise callback that puts the triggered fault in force.
      if (this.#trigger(kind, args[0].key ?? args[0])) queueMicrotask(serve);
      else serve();
    });
  }

  /** A message that answers no request: `wake`. */
  notify(kind, ...args) {
    this.world.trace?.(`${this.server.name} sends ${kind}`, this.app, args);
    if (this.#happens('losesMessages') || this.#happens('losesReplies')) return;
    this.#deliver(() => this.app.connection.hear(kind, args));
    this.#trigger(kind, args[0]);
  }

  #trigger(kind, key) {
    if (this.triggers.size === 0) return false;
    const name = this.triggers.has(kind) ? kind : `${kind} ${key}`;
    this.triggers.get(name)?.();
    return this.triggers.delete(name);
  }

  #deliver(action) {
    const { clock, settings } = this.world;
    const at = clock.now + this.#delay('replyDelayMs');
    const last = this.#lastBatch;
    if (this.#find('reorders')) return void clock.at(at, this.app.process, action);
    if (last.actions && at <= last.at + settings.latencyMs / 2) {
      return void last.actions.push(action);
    }
    const batch = { at: Math.max(at, last.at), actions: [action] };
    this.#lastBatch = batch;
    clock.at(batch.at, this.app.process, () => {
      const { actions } = batch;
      batch.actions = undefined;
      for (const deliver of actions) deliver();
    });
  }

  #delay(condition) {
    const { random, settings } = this.world;
    const extraMs = this.#find(condition) ?? 0;
    const share = extraMs > 0 && this.#find('reorders') ? random.between(0, 1) ** 3 : 1;
    return random.between(settings.latencyMs / 2, settings.latencyMs) + extraMs * share;
  }

  #happens(condition) {
    return this.world.random.chance(this.#find(condition) ?? 0);
  }

  #find(name) {
    if (this.conditions.size === 0) return undefined;
    for (const condition of this.conditions) if (condition[name]) return condition[name];
  }
}
