// Not the global, which a test's fake timers replace.
import { setImmediate } from 'node:timers';

/** Counts work in progress, for those who wait until there is none. */
export class Activity {
  private count = 0;
  private abandoned = false;
  private watchers: (() => void)[] = [];

  get isIdle(): boolean {
    return this.count === 0;
  }

  begin(): void {
    this.count++;
  }

  end(): void {
    // Look again after this tick: the reply that ends one holder may start the next.
    if (--this.count === 0 && this.watchers.length > 0) setImmediate(() => this.notifyIfIdle());
  }

  /** Stops waiting, now and in future, for whatever is still running. */
  abandon(): void {
    this.abandoned = true;
    this.notifyIfIdle();
  }

  idle(): Promise<void> {
    return new Promise((resolve) => {
      this.watchers.push(resolve);
      this.notifyIfIdle();
    });
  }

  private notifyIfIdle(): void {
    if (!this.isIdle && !this.abandoned) return;
    for (const resolve of this.watchers.splice(0)) resolve();
  }
}
