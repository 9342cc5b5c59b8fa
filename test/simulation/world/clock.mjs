import { AsyncResource } from 'node:async_hooks';

const EPOCH_MS = 1_700_000_000_000;
const MAX_TIMER_MS = 2 ** 31 - 1;
const EVENTS_PER_TURN = 128;
/** A run with more events than this is in a loop. */
const MAX_EVENTS = 3_000_000;

const { setImmediate: realSetImmediate } = globalThis;

/** Something with its own event loop and clock: an app, or the store's servers. */
export class Process {
  pausedUntil = 0;
  /** Whether timers run before the replies that arrived during the last pause. */
  timersFirst = false;
  pauses = [];
  timers = new Set();

  /** With a `rate` below 1, its clock runs slow. */
  constructor(name, rate = 1) {
    this.name = name;
    this.rate = rate;
  }
}

/**
 * Virtual time. It runs one event at a time, each in one process, and lets all the promise callbacks
 * that follow from an event run before the next. So the order of everything is fixed by the seed.
 */
export class Clock {
  now = 0;
  /** The process whose code is running. */
  process = new Process('world');
  #heap = [];
  #sequence = 0;

  constructor(complain) {
    this.complain = complain;
  }

  /** To cancel the event, clear its `run`. */
  at(time, process, run, isTimer = false) {
    return this.#push({ time, process, run, isTimer, sequence: 0 });
  }

  sleep(ms) {
    return new Promise((resolve) => this.at(this.now + ms, this.process, resolve, true));
  }

  pause(process, ms, timersFirst) {
    process.pausedUntil = Math.max(process.pausedUntil, this.now + ms);
    process.timersFirst = timersFirst;
    process.pauses.push({ from: this.now, until: this.now + ms });
  }

  /**
   * Blocks the running process's event loop: its time jumps in the middle of a function. The others
   * catch up afterwards, which is sound because it hears nothing from them meanwhile.
   */
  block(ms, timersFirst) {
    this.pause(this.process, ms, timersFirst);
    this.now += ms;
  }

  /** Runs events, with the global timers and clocks replaced, until none is left or `limitMs`. */
  run(limitMs) {
    const restore = this.#replaceGlobals();
    return new Promise((resolve) => {
      let events = 0;
      let isOver = false;
      // Node runs promise callbacks, and reports unhandled rejections, between two immediates.
      const step = () => {
        if (isOver) return;
        const event = this.#next();
        isOver = !event || event.time > limitMs || events === MAX_EVENTS;
        if (isOver) {
          restore();
          return resolve();
        }
        if (++events % EVENTS_PER_TURN === 0) planTurn();
        this.now = event.time;
        this.process = event.process;
        try {
          event.run();
        } catch (error) {
          this.complain('unhandled', `${event.process.name} threw ${error.stack}`);
        }
      };
      const planTurn = () => {
        for (let i = 0; i < EVENTS_PER_TURN; i++) realSetImmediate(step);
      };
      planTurn();
    });
  }

  #replaceGlobals() {
    const replacements = [
      [performance, 'now', () => this.now * this.process.rate],
      [performance, 'timeOrigin', EPOCH_MS],
      [Date, 'now', () => EPOCH_MS + Math.floor(this.now)],
      [globalThis, 'setTimeout', (fn, ms) => this.#setTimer(fn, Math.max(ms, 1))],
      [globalThis, 'setImmediate', (fn) => this.#setTimer(fn, 0)],
      [globalThis, 'clearTimeout', (timer) => timer?.clear()],
    ];
    const undos = replacements.map(([object, name, value]) => {
      const original = Object.getOwnPropertyDescriptor(object, name);
      Object.defineProperty(object, name, { value, configurable: true, writable: true });
      return () => (original ? Object.defineProperty(object, name, original) : delete object[name]);
    });
    return () => undos.forEach((undo) => undo());
  }

  #setTimer(fn, ms) {
    const { process } = this;
    if (!(ms <= MAX_TIMER_MS)) this.complain('unhandled', `Node can't set a timer of ${ms} ms`);
    // Like a real timer, it runs in the async context that it was set in.
    const context = new AsyncResource('Timeout');
    const timer = {
      keepsAlive: true,
      ref() {
        timer.keepsAlive = true;
        return this;
      },
      unref() {
        timer.keepsAlive = false;
        return this;
      },
      clear: () => {
        process.timers.delete(timer);
        event.run = undefined;
      },
    };
    const fire = () => {
      process.timers.delete(timer);
      context.runInAsyncScope(fn);
    };
    const event = this.at(this.now + ms / process.rate, process, fire, true);
    process.timers.add(timer);
    return timer;
  }

  #next() {
    for (let event = this.#pop(); event; event = this.#pop()) {
      if (!event.run) continue;
      const { pausedUntil, timersFirst } = event.process;
      if (event.time >= pausedUntil) return event;
      event.time = pausedUntil + (timersFirst && !event.isTimer ? 0.01 : 0);
      this.#push(event);
    }
  }

  #push(event) {
    const heap = this.#heap;
    event.sequence = ++this.#sequence;
    let index = heap.length;
    while (index > 0 && isBefore(event, heap[(index - 1) >> 1])) {
      heap[index] = heap[(index - 1) >> 1];
      index = (index - 1) >> 1;
    }
    return (heap[index] = event);
  }

  #pop() {
    const heap = this.#heap;
    const first = heap[0];
    const last = heap.pop();
    if (heap.length === 0) return first;
    let index = 0;
    for (let child = 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && isBefore(heap[child + 1], heap[child])) child++;
      if (!isBefore(heap[child], last)) break;
      heap[index] = heap[child];
      index = child;
    }
    heap[index] = last;
    return first;
  }
}

function isBefore(a, b) {
  return a.time < b.time || (a.time === b.time && a.sequence < b.sequence);
}
