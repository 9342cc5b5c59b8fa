import { MAX_TIMER_MS } from '../options/values.js';
import { outsideCallers } from './async.js';

/** More than this wait for the next turn of the event loop, so that sockets are still served. */
const TASKS_AT_ONCE = 1024;

/** Something that has to happen at a time on the monotonic clock. */
export abstract class Task {
  /** Only the scheduler writes these two. */
  dueAt = 0;
  heapIndex = -1;

  get isScheduled(): boolean {
    return this.heapIndex >= 0;
  }

  abstract run(now: number): void;
}

export class CallbackTask extends Task {
  constructor(readonly run: () => void) {
    super();
  }
}

/**
 * Any number of tasks on one timer, as a binary heap. Tasks that are due run in the same tick,
 * which lets the store send their requests together.
 */
export class Scheduler {
  private readonly heap: Task[] = [];
  private timer: NodeJS.Timeout | undefined;
  private timerAt = Infinity;
  private isRunning = false;

  /** Adds or moves a task. */
  schedule(task: Task, at: number): void {
    if (at === Infinity) return this.cancel(task);
    task.dueAt = at;
    this.sift(task, task.heapIndex < 0 ? this.heap.length : task.heapIndex);
    if (at < this.timerAt) this.setTimer();
    else if (this.heap.length === 1) this.timer?.ref();
  }

  cancel(task: Task): void {
    if (task.heapIndex < 0) return;
    const last = this.heap.pop()!;
    if (last !== task) this.sift(last, task.heapIndex);
    task.heapIndex = -1;
    // Cheaper than a new timer for each call. It runs out by itself, and keeps no process alive.
    if (this.heap.length === 0) this.timer?.unref();
  }

  sleep(ms: number): Promise<void> {
    return new Promise((resolve) =>
      this.schedule(new CallbackTask(resolve), performance.now() + ms),
    );
  }

  /** Runs what is due without waiting for the timer. Called from within a task, it does nothing. */
  runDue(now: number, limit = Infinity): void {
    if (this.isRunning) return;
    this.isRunning = true;
    try {
      for (let count = 0; count < limit; count++) {
        const task = this.heap[0];
        if (!task || task.dueAt > now) break;
        this.cancel(task);
        task.run(now);
      }
    } finally {
      this.isRunning = false;
    }
  }

  /** Clears a timer that no task needs. */
  close(): void {
    if (this.heap.length === 0) this.setTimer();
  }

  private setTimer(): void {
    clearTimeout(this.timer);
    this.timerAt = this.heap[0]?.dueAt ?? Infinity;
    if (this.timerAt === Infinity) return;
    const delay = Math.min(Math.max(Math.ceil(this.timerAt - performance.now()), 1), MAX_TIMER_MS);
    this.timer = outsideCallers(() => setTimeout(() => this.onTimer(), delay));
  }

  private onTimer(): void {
    try {
      this.runDue(performance.now(), TASKS_AT_ONCE);
    } finally {
      this.setTimer();
    }
  }

  /** Puts the task at `index`, then moves it up or down to where it belongs. */
  private sift(task: Task, index: number): void {
    const { heap } = this;
    while (index > 0) {
      const parent = (index - 1) >> 1;
      if (heap[parent]!.dueAt <= task.dueAt) break;
      this.put(heap[parent]!, index);
      index = parent;
    }
    for (let child = 2 * index + 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && heap[child + 1]!.dueAt < heap[child]!.dueAt) child++;
      if (heap[child]!.dueAt >= task.dueAt) break;
      this.put(heap[child]!, index);
      index = child;
    }
    this.put(task, index);
  }

  private put(task: Task, index: number): void {
    this.heap[index] = task;
    task.heapIndex = index;
  }
}
