import type { Redis } from 'ioredis';
import type { StoreError } from '../../core/store.js';
import { Link, type LinkOptions } from './connection/link.js';

const SWEEP_MS = 500;
/** Some proxies refuse SUBSCRIBE by closing the connection. This many in a row are no accident. */
const FAILURES_TO_WARN = 3;

export interface Interest {
  channel: string;
  /** Also listen by sharded pub/sub, which current Redisson uses on a Cluster. */
  sharded: boolean;
  /** The lock that a message is about, unless the message itself names it. */
  lock?: string;
}

interface Subscription extends Interest {
  wantedUntil: number;
  /** Until Redis confirms, the locks whose wake-up may have been missed. */
  unconfirmed: Set<string> | undefined;
}

export interface SubscriberEvents {
  wake(lock: string): void;
  denied(error: StoreError): void;
}

/** Listens on one server for wake-ups. Subscriptions lapse unless they are asked for again. */
export class Subscriber {
  readonly link: Link;
  private readonly subscriptions = new Map<string, Subscription>();
  /** Attempts to subscribe to the app's own channel that have failed since one succeeded. */
  private failures = 0;
  private sweeper: NodeJS.Timeout | undefined;

  constructor(
    options: LinkOptions<Redis>,
    private readonly events: SubscriberEvents,
  ) {
    this.link = new Link({ ...options, onUp: (client) => this.resume(client) });
  }

  /** The app's wake-ups can't arrive just now. */
  get isFailing(): boolean {
    return this.failures > 0 || (this.subscriptions.size > 0 && !this.link.client);
  }

  /** Call after each refusal of `lock`, with how long the app's place lasts. */
  want(interest: Interest, lock: string, ms: number): void {
    let subscription = this.subscriptions.get(interest.channel);
    if (!subscription) {
      subscription = { ...interest, wantedUntil: 0, unconfirmed: new Set() };
      this.subscriptions.set(interest.channel, subscription);
      this.sweeper ??= setInterval(() => this.sweep(), SWEEP_MS).unref();
      this.link.start();
      this.subscribe(subscription);
    }
    subscription.wantedUntil = Math.max(subscription.wantedUntil, performance.now() + ms);
    subscription.unconfirmed?.add(lock);
  }

  close(): Promise<void> {
    clearInterval(this.sweeper);
    return this.link.close();
  }

  private resume(client: Redis): void {
    const deliver = (channel: string, message: string): void => {
      const subscription = this.subscriptions.get(channel);
      if (subscription) this.events.wake(subscription.lock ?? message);
    };
    client.on('message', deliver).on('smessage', deliver);
    for (const subscription of this.subscriptions.values()) this.subscribe(subscription);
  }

  private subscribe(subscription: Subscription): void {
    const { client } = this.link;
    if (!client) return;
    const missed = (subscription.unconfirmed ??= new Set());
    // Before Redis 7 there is no sharded pub/sub, and Redisson does not use it either.
    if (subscription.sharded) client.ssubscribe(subscription.channel).catch(ignore);
    client.subscribe(subscription.channel).then(
      () => {
        subscription.unconfirmed = undefined;
        if (!subscription.lock) this.failures = 0;
        for (const lock of missed) this.events.wake(lock);
      },
      (cause: unknown) => {
        const error = this.link.error(cause);
        if (!subscription.lock) this.failures++;
        if (error.permanent || this.failures >= FAILURES_TO_WARN) this.events.denied(error);
        if (!error.permanent) this.subscriptions.delete(subscription.channel); // The next refusal tries again.
      },
    );
  }

  private sweep(): void {
    const { client } = this.link;
    for (const [channel, subscription] of this.subscriptions) {
      subscription.unconfirmed?.clear();
      if (subscription.wantedUntil > performance.now()) continue;
      this.subscriptions.delete(channel);
      client?.unsubscribe(channel).catch(ignore);
      if (subscription.sharded) client?.sunsubscribe(channel).catch(ignore);
    }
    if (this.subscriptions.size > 0) return;
    clearInterval(this.sweeper);
    this.sweeper = undefined;
  }
}

function ignore(): void {}
