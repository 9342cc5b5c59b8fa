/** Wake-ups are only hints, so a waiting app also asks this often. That keeps its place, too. */
export const POLL_MS = 200;
const POLLS_PER_SECOND = 2000;

/** Spreads an app's polls out when it waits on so many keys that they would crowd the store. */
export class PollBudget {
  /** Requests for keys that are with the store now. Any of them may be refused. */
  requests = 0;
  private readonly polling = new Set<object>();

  /** The most that a queue which asks now will wait before it asks again. */
  get longestDelayMs(): number {
    return delayFor(this.polling.size + this.requests);
  }

  /** How long the queue should wait. `retryInMs` shortens that, as far as the budget allows. */
  nextDelayMs(queue: object, retryInMs = Infinity): number {
    const delay = delayFor(this.polling.add(queue).size);
    return Math.min(delay, Math.max(retryInMs, delay - POLL_MS));
  }

  stop(queue: object): void {
    if (this.polling.size > 0) this.polling.delete(queue);
  }
}

/** The time that one poll of each of `keys` keys takes out of the budget. */
export function budgetMs(keys: number): number {
  return (keys * 1000) / POLLS_PER_SECOND;
}

function delayFor(keys: number): number {
  return Math.max(POLL_MS, Math.ceil(budgetMs(keys)));
}
