import { AsyncLocalStorage } from 'node:async_hooks';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { LOCK_CHANNELS } from 'nestjs-distributed-lock';

type Moment = 'start' | 'end' | keyof typeof LOCK_CHANNELS;

/** When each thing happened to one request, in milliseconds from the start of the timeline. */
export type Times = Partial<Record<Moment, number>>;

/** Listens to the library's lock events until it is disposed of. */
export class Timeline implements Disposable {
  private readonly began = performance.now();
  /** Events are published in the caller's async context, which tells whose they are. */
  private readonly request = new AsyncLocalStorage<Times>();
  private readonly listeners = Object.entries(LOCK_CHANNELS).map(([moment, channel]) => ({
    channel,
    listener: () => this.mark(moment as Moment),
  }));

  constructor() {
    for (const { channel, listener } of this.listeners) subscribe(channel, listener);
  }

  /** Runs `work` and fills in its `times`. */
  record<T>(times: Times, work: () => Promise<T>): Promise<T> {
    return this.request.run(times, () => {
      this.mark('start');
      return work().finally(() => this.mark('end'));
    });
  }

  [Symbol.dispose](): void {
    for (const { channel, listener } of this.listeners) unsubscribe(channel, listener);
    this.request.disable();
  }

  private mark(moment: Moment): void {
    const times = this.request.getStore();
    if (times) times[moment] = performance.now() - this.began;
  }
}
