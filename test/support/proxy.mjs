import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { gate } from './wait.mjs';

const host = '127.0.0.1';

/**
 * A TCP proxy to a loopback port, which misbehaves as a network does. Bytes keep their order.
 *
 * - `delay({ requestMs, replyMs })`, or `delay(ms)` for both ways.
 * - `silence()` holds all bytes, as a partition does; `silence(pattern)` only on connections that
 *   have sent a matching request, from that request on.
 * - `cut()` resets the open connections; `refuse()` also resets new ones. After
 *   `cut({ clientsOnly: true })`, requests that are under way can still reach the server.
 * - `heal()` ends all of the above, and delivers what was held.
 * - `dropReply(pattern)`: the next matching request is carried out, and its connection is reset in
 *   place of the reply. Resolves at the reset.
 * - `holdReply(pattern)`, `holdRequest(pattern)`: the next matching request's reply, or the request
 *   itself, is held with all behind it. Resolves then, with a function that lets it go.
 * - `connections` counts the open ones.
 */
export async function startProxy(targetPort) {
  const links = new Set();
  const healthy = { requestMs: 0, replyMs: 0, silent: false, refusing: false };
  const state = { ...healthy };
  let traps = [];

  const server = createServer({ noDelay: true }, (client) => {
    if (state.refusing) return void client.resetAndDestroy();
    const upstream = connect({ host, port: targetPort, noDelay: true });
    const link = {
      sent: '',
      requests: new Lane(upstream, () => isSilent(link)),
      replies: new Lane(client, () => isSilent(link)),
      cut({ clientsOnly = false } = {}) {
        // Resetting a socket that is already shutting down leaves its handle open for good.
        if (client.writableEnded) client.destroy();
        else client.resetAndDestroy();
        if (!clientsOnly) upstream.destroy();
      },
    };
    links.add(link);
    client.on('data', (chunk) => {
      const text = chunk.toString('latin1');
      link.sent = (link.sent + text).slice(0, 4096);
      const trap = traps.find(({ pattern }) => pattern.test(text));
      if (trap) {
        traps = traps.filter((other) => other !== trap);
        trap.spring(link);
      }
      link.requests.push(chunk, state.requestMs);
    });
    upstream.on('data', (chunk) => {
      const { onReply } = link;
      link.onReply = undefined;
      onReply?.();
      link.replies.push(chunk, state.replyMs);
    });
    client.on('error', () => {}).on('close', () => link.requests.push(null, state.requestMs));
    upstream.on('error', () => {}).on('close', () => link.replies.push(null, state.replyMs));
    void Promise.all(
      [client, upstream].map((socket) => new Promise((resolve) => socket.on('close', resolve))),
    ).then(() => links.delete(link));
  });
  await once(server.listen(0, host), 'listening');

  const isSilent = (link) =>
    state.silent === true || (state.silent && state.silent.test(link.sent));
  const cut = (options) => links.forEach((link) => link.cut(options));
  const trap = (pattern, spring) => {
    const { promise, open } = gate();
    traps.push({ pattern, spring: (link) => spring(link, open) });
    return promise;
  };
  const { port } = server.address();

  return {
    host,
    port,
    url: `redis://${host}:${port}`,
    get connections() {
      return links.size;
    },
    delay(ms) {
      Object.assign(state, typeof ms === 'number' ? { requestMs: ms, replyMs: ms } : ms);
    },
    silence(pattern = true) {
      state.silent = pattern;
    },
    cut,
    refuse() {
      state.refusing = true;
      cut();
    },
    heal() {
      Object.assign(state, healthy);
      traps = [];
      for (const link of links) for (const lane of [link.requests, link.replies]) lane.flush();
    },
    dropReply: (pattern = /eval/i) =>
      trap(pattern, (link, done) => (link.onReply = () => done(link.cut()))),
    holdReply: (pattern = /eval/i) =>
      trap(pattern, (link, done) => (link.onReply = () => done(link.replies.hold()))),
    holdRequest: (pattern = /eval/i) => trap(pattern, (link, done) => done(link.requests.hold())),
    async stop() {
      cut();
      await once(server.close(), 'close');
    },
  };
}

/** One direction of a connection. A `null` chunk is the end of the stream. */
class Lane {
  #queue = [];
  #held = false;
  #timer;

  constructor(socket, isSilent) {
    this.socket = socket;
    this.isSilent = isSilent;
  }

  push(chunk, delayMs) {
    this.#queue.push({ chunk, due: performance.now() + delayMs });
    this.flush();
  }

  hold() {
    this.#held = true;
    return () => {
      this.#held = false;
      this.flush();
    };
  }

  flush() {
    clearTimeout(this.#timer);
    while (this.#queue.length > 0 && !this.#held && !this.isSilent()) {
      const early = this.#queue[0].due - performance.now();
      // Timers count whole milliseconds, and may fire a fraction of one early.
      if (early > 0.5) {
        this.#timer = setTimeout(() => this.flush(), early).unref();
        return;
      }
      const { chunk } = this.#queue.shift();
      if (chunk === null) this.socket.destroySoon();
      else if (this.socket.writable) this.socket.write(chunk);
    }
  }
}
