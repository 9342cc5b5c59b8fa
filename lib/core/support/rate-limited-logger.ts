import type { LockLogger } from '../lock.js';

const BURST = 10;
const WINDOW_MS = 10_000;
/** Labels can be made at run time, so the memory of past warnings needs a bound. */
const MAX_WARNINGS = 1000;

/** One outage can cost thousands of locks. This keeps it from costing as many log lines. */
export class RateLimitedLogger implements LockLogger {
  private windowEndsAt = 0;
  private count = 0;
  private readonly warned = new Set<string>();

  constructor(private readonly logger: LockLogger) {}

  warn(message: string): void {
    this.write(() => this.logger.warn(message));
  }

  hasWarned(topic: string): boolean {
    return this.warned.has(topic) || this.warned.size >= MAX_WARNINGS;
  }

  warnOnce(topic: string, message: string): void {
    if (this.hasWarned(topic)) return;
    if (this.write(() => this.logger.warn(message))) this.warned.add(topic);
  }

  error(message: string, stack?: string): void {
    this.write(() => this.logger.error(message, stack));
  }

  /** Returns `false` if the message was left out. */
  private write(log: () => void): boolean {
    const now = performance.now();
    if (now >= this.windowEndsAt) {
      this.windowEndsAt = now + WINDOW_MS;
      this.count = 0;
    }
    const isWithinLimit = ++this.count <= BURST;
    try {
      if (isWithinLimit) log();
      else if (this.count === BURST + 1) {
        this.logger.warn(`Leaving out further messages for up to ${WINDOW_MS / 1000} s.`);
      }
    } catch (error) {
      // The engine logs in the middle of a release or a loss, and those must finish.
      process.emitWarning(`The lock logger threw: ${String(error)}`);
    }
    return isWithinLimit;
  }
}
