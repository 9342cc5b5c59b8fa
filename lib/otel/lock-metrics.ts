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

interface Load {
  holders: number;
  waiters: number;
}

interface Instruments {
  provider: MeterProvider;
  waitTime: Histogram;
  holdTime: Histogram;
  losses: Counter;
  stop(): void;
}

export class LockMetrics {
  /** Counted here and observed by the SDK, or one that starts under a holder would go below zero. */
  private readonly loads = new Map<string, Load>();
  private instruments = this.createInstruments();

  waitBegan(template: string): void {
    this.loadOf(template).waiters++;
    this.current();
  }

  waitEnded(template: string, ms: number, outcome: string): void {
    this.loadOf(template).waiters--;
    const attributes = { 'lock.template': template, 'lock.outcome': outcome };
    this.current().waitTime.record(ms / 1000, attributes);
  }

  holdBegan(template: string): void {
    this.loadOf(template).holders++;
    // A series that appears with its first loss would show no increase.
    this.current().losses.add(0, { 'lock.template': template });
  }

  holdEnded(template: string, ms: number): void {
    this.loadOf(template).holders--;
    this.current().holdTime.record(ms / 1000, { 'lock.template': template });
  }

  lost(template: string): void {
    this.current().losses.add(1, { 'lock.template': template });
  }

  stop(): void {
    this.instruments.stop();
  }

  private loadOf(template: string): Load {
    if (!this.loads.has(template)) this.loads.set(template, { holders: 0, waiters: 0 });
    return this.loads.get(template)!;
  }

  /** Unlike a tracer, a meter that was fetched before the SDK started stays a no-op. */
  private current(): Instruments {
    if (this.instruments.provider !== metrics.getMeterProvider()) {
      this.instruments.stop();
      this.instruments = this.createInstruments();
    }
    return this.instruments;
  }

  private createInstruments(): Instruments {
    const provider = metrics.getMeterProvider();
    const meter = provider.getMeter(SCOPE);
    const holders = meter.createObservableUpDownCounter('lock.holders', {
      description: 'Locks that this process holds',
      unit: '{lock}',
    });
    const waiters = meter.createObservableUpDownCounter('lock.waiters', {
      description: 'Locks that this process waits for',
      unit: '{lock}',
    });
    const observe = (result: BatchObservableResult): void => {
      for (const [template, load] of this.loads) {
        result.observe(holders, load.holders, { 'lock.template': template });
        result.observe(waiters, load.waiters, { 'lock.template': template });
      }
    };
    meter.addBatchObservableCallback(observe, [holders, waiters]);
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
      stop: () => meter.removeBatchObservableCallback(observe, [holders, waiters]),
    };
  }
}
