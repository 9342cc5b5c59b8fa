import {
  type BatchObservableResult,
  type Counter,
  type Histogram,
  type MeterProvider,
  metrics,
} from '@opentelemetry/api';

export const SCOPE = 'nestjs-distributed-lock';

/** The SDK's default buckets are meant for milliseconds. */
const SECONDS = {
  unit: 's',
  advice: {
    explicitBucketBoundaries: [
      0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60,
    ],
  },
};

/** The attributes that every metric has. */
export type Series = { 'lock.template': string; 'lock.connection'?: string };

const COUNTS = [
  ['lock.holder.count', 'holders', 'Locks that this process holds'],
  ['lock.waiter.count', 'waiters', 'Locks that this process waits for'],
] as const;

interface Load {
  series: Series;
  holders: number;
  waiters: number;
}

interface Instruments {
  provider: MeterProvider;
  waitTime: Histogram;
  holdTime: Histogram;
  losses: Counter;
  ticks: Counter;
  stop(): void;
}

/** The instruments, on whichever SDK is running. */
export class LockMetrics {
  /** Counted here and observed by the SDK, or one that starts under a holder would go below zero. */
  private readonly loads = new Map<string, Load>();
  private instruments = this.createInstruments();

  stop(): void {
    this.instruments.stop();
  }

  /** The counts to change. From then on the running SDK observes them. */
  loadOf(series: Series): Load {
    this.current();
    const id = JSON.stringify(series);
    if (!this.loads.has(id)) this.loads.set(id, { series, holders: 0, waiters: 0 });
    return this.loads.get(id)!;
  }

  /** Unlike a tracer, a meter that was fetched before the SDK started stays a no-op. */
  current(): Instruments {
    if (this.instruments.provider !== metrics.getMeterProvider()) {
      this.instruments.stop();
      this.instruments = this.createInstruments();
    }
    return this.instruments;
  }

  private createInstruments(): Instruments {
    const provider = metrics.getMeterProvider();
    const meter = provider.getMeter(SCOPE);
    const counts = COUNTS.map(([name, , description]) =>
      meter.createObservableUpDownCounter(name, { description, unit: '{lock}' }),
    );
    const observe = (result: BatchObservableResult): void => {
      for (const load of this.loads.values()) {
        COUNTS.forEach(([, field], i) => result.observe(counts[i]!, load[field], load.series));
      }
    };
    meter.addBatchObservableCallback(observe, counts);
    return {
      provider,
      waitTime: meter.createHistogram('lock.wait.duration', {
        description: 'Time from asking for a lock to the answer',
        ...SECONDS,
      }),
      holdTime: meter.createHistogram('lock.hold.duration', {
        description: 'Time from getting a lock to releasing or losing it',
        ...SECONDS,
      }),
      losses: meter.createCounter('lock.losses', {
        description: 'Locks that ended before their holder did',
        unit: '{lock}',
      }),
      ticks: meter.createCounter('lock.job.ticks', {
        description: 'Calls of run-once jobs, by what became of them',
        unit: '{tick}',
      }),
      stop: () => meter.removeBatchObservableCallback(observe, counts),
    };
  }
}
