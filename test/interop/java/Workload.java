import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.redisson.api.RBucket;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;

/** Threads that take a lock over and over, as the callers of test/bench/race.worker.mjs do. */
final class Workload {
  private final RedissonClient redisson;
  private final String name;
  private final RBucket<String> counter;
  private final int callers;
  private final long end;
  private final long insideMs;
  private final long pauseMs;
  private final long goal;

  private final AtomicLong serial = new AtomicLong();
  private final AtomicLong done = new AtomicLong();
  private final AtomicLong inTime = new AtomicLong();
  private final AtomicLong timeouts = new AtomicLong();
  private final AtomicLong bodyNanos = new AtomicLong();
  private volatile boolean goalReached;

  /**
   * Arguments: {@code NAME COUNTER CALLERS MS INSIDE_MS PAUSE_MS GOAL}. Callers add one to the
   * counter, by GET and SET, until the time is up or it has reached the goal. With {@code -} for a
   * counter, every call takes a fresh lock and does nothing under it.
   */
  Workload(RedissonClient redisson, List<String> args) {
    this.redisson = redisson;
    name = args.get(0);
    counter = args.get(1).equals("-") ? null : redisson.getBucket(args.get(1));
    callers = Integer.parseInt(args.get(2));
    end = System.nanoTime() + (long) (Double.parseDouble(args.get(3)) * 1e6);
    insideMs = Long.parseLong(args.get(4));
    pauseMs = Long.parseLong(args.get(5));
    goal = Long.parseLong(args.get(6));
  }

  /** The tally, as JSON. */
  String run() throws Exception {
    ExecutorService threads = Executors.newFixedThreadPool(callers);
    Callable<List<Float>> caller = this::keepCalling;
    List<Float> waits = new ArrayList<>();
    try {
      for (Future<List<Float>> each : threads.invokeAll(Collections.nCopies(callers, caller))) {
        waits.addAll(each.get());
      }
    } finally {
      threads.shutdown();
    }
    return String.format(
        "{\"done\":%s,\"inTime\":%s,\"timeouts\":%s,\"bodyMs\":%s,\"waits\":%s}",
        done, inTime, timeouts, bodyNanos.get() / 1e6, waits);
  }

  /** Returns how long each call waited, in milliseconds. */
  private List<Float> keepCalling() throws InterruptedException {
    List<Float> waits = new ArrayList<>();
    for (long asked; (asked = System.nanoTime()) - end < 0 && !goalReached; ) {
      RLock lock = redisson.getLock(counter == null ? name + "-" + serial.incrementAndGet() : name);
      boolean entered = lock.tryLock(2, 20, TimeUnit.SECONDS);
      waits.add((System.nanoTime() - asked) / 1e6f);
      if (entered) {
        try {
          if (counter != null) update();
        } finally {
          lock.unlock();
        }
        done.incrementAndGet();
        if (System.nanoTime() - end <= 0) inTime.incrementAndGet();
      } else {
        timeouts.incrementAndGet();
      }
      if (pauseMs > 0) Thread.sleep(pauseMs);
    }
    return waits;
  }

  private void update() throws InterruptedException {
    long start = System.nanoTime();
    String text = counter.get();
    long next = (text == null ? 0 : Long.parseLong(text)) + 1;
    if (insideMs > 0) Thread.sleep(insideMs);
    counter.set(Long.toString(next));
    bodyNanos.addAndGet(System.nanoTime() - start);
    if (next >= goal) goalReached = true;
  }
}
