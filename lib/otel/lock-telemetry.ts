import { type Attributes, type Span, SpanStatusCode, trace } from '@opentelemetry/api';
import { LockError } from '../core/errors.js';
import type { LockEvent } from '../core/events.js';
import { TICK_OUTCOMES, type TickEvent } from '../jobs/run-once.js';
import { LockMetrics, SCOPE, type Series } from './lock-metrics.js';

/** Stands in for a missing template. The key would make one series per user. */
const NO_TEMPLATE = 'other';

type Outcome = 'acquired' | 'timeout' | 'failed' | 'aborted';

/**
 * Turns lock events into spans and metrics; there is a method for each channel. Keys, labels and
 * error messages can hold user ids, so none of them is ever recorded.
 */
export class LockTelemetry {
  private readonly tracer = trace.getTracer(SCOPE);
  private readonly metrics = new LockMetrics();
  private readonly waits = new Map<number, Span>();
  private readonly holds = new Map<number, Span>();
  private readonly losses = new WeakSet<LockError>();

  wait(event: LockEvent): void {
    this.waits.set(event.id, this.startSpan('wait', event));
    if (!event.reentered) this.metrics.loadOf(seriesOf(event)).waiters++;
  }

  acquire(event: LockEvent): void {
    this.endWait(event, 'acquired');
    this.holds.set(event.id, this.startSpan('hold', event, { 'lock.token': event.token }));
    if (event.reentered) return;
    const series = seriesOf(event);
    this.metrics.loadOf(series).holders++;
    // A series that appears with its first loss would show no increase.
    this.metrics.current().losses.add(0, series);
  }

  timeout(event: LockEvent): void {
    this.endWait(event, 'timeout');
  }

  failure(event: LockEvent): void {
    this.endWait(event, event.error instanceof LockError ? 'failed' : 'aborted');
  }

  /** The hold ends here, since a handle that has expired may never be released. */
  loss(event: LockEvent): void {
    this.endHold(event);
    // The same error reaches nested calls and a call's other keys, and may reach only those.
    const error = event.error as LockError;
    if (!this.losses.has(error)) this.metrics.current().losses.add(1, seriesOf(event));
    this.losses.add(error);
  }

  release(event: LockEvent): void {
    this.endHold(event);
  }

  tick(event: TickEvent): void {
    const { ticks } = this.metrics.current();
    // The other outcomes get a zero, so that their first tick shows as an increase.
    for (const outcome of TICK_OUTCOMES) {
      ticks.add(outcome === event.outcome ? 1 : 0, { ...seriesOf(event), 'lock.outcome': outcome });
    }
  }

  stop(): void {
    for (const span of [...this.waits.values(), ...this.holds.values()]) span.end();
    this.metrics.stop();
  }

  /** The core publishes in the caller's async context, so the parent is the caller's span. */
  private startSpan(phase: string, event: LockEvent, more?: Attributes): Span {
    const series = seriesOf(event);
    const attributes = {
      ...series,
      'lock.mode': event.mode,
      'lock.reentered': event.reentered,
      ...more,
    };
    return this.tracer.startSpan(`lock ${phase} ${series['lock.template']}`, { attributes });
  }

  private endWait(event: LockEvent, outcome: Outcome): void {
    const span = take(this.waits, event.id);
    if (!span) return;
    // A busy key is an ordinary answer to `tryAcquire` and `@RunOnce`, so it is no error here.
    end(span.setAttribute('lock.outcome', outcome), outcome === 'failed' ? event.error : undefined);
    if (event.reentered) return;
    const series = seriesOf(event);
    this.metrics.loadOf(series).waiters--;
    const attributes = { ...series, 'lock.outcome': outcome };
    this.metrics.current().waitTime.record(event.waitedMs! / 1000, attributes);
  }

  private endHold(event: LockEvent): void {
    const span = take(this.holds, event.id);
    if (!span) return;
    end(span, event.error);
    if (event.reentered) return;
    const series = seriesOf(event);
    this.metrics.loadOf(series).holders--;
    this.metrics.current().holdTime.record(event.heldMs! / 1000, series);
  }
}

function seriesOf({ template, connection }: LockEvent | TickEvent): Series {
  const series = { 'lock.template': template || NO_TEMPLATE };
  return connection === undefined ? series : { ...series, 'lock.connection': connection };
}

/** There is no span for what began before the instrumentation did. */
function take(spans: Map<number, Span>, id: number): Span | undefined {
  const span = spans.get(id);
  spans.delete(id);
  return span;
}

function end(span: Span, error: unknown): void {
  if (error instanceof LockError) {
    span.setAttribute('error.type', error.code).setStatus({ code: SpanStatusCode.ERROR });
  }
  span.end();
}
