import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.redisson.Redisson;
import org.redisson.RedissonMultiLock;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.Config;

/**
 * A Redisson service that does as its standard input says, and ends with it.
 *
 * <p>Arguments: {@code single|cluster URL WATCHDOG_MS}. A request is a line of tab-separated
 * fields: {@code ID THREAD METHOD ARGUMENTS...}. Redisson's locks belong to threads, so a request
 * names the one that it runs on. The reply is {@code ID ok JSON} or {@code ID error TEXT}.
 *
 * <p>Locks are called by reflection, so that one source fits versions with different interfaces.
 */
public final class Peer {
  private final RedissonClient redisson;
  private final Map<String, Object> locks = new ConcurrentHashMap<>();

  private Peer(String topology, String url, long watchdogMs) {
    Config config = new Config();
    config.setCodec(StringCodec.INSTANCE);
    config.setLockWatchdogTimeout(watchdogMs);
    if (topology.equals("cluster")) {
      config.useClusterServers().addNodeAddress(url);
    } else {
      config.useSingleServer().setAddress(url);
    }
    redisson = Redisson.create(config);
  }

  public static void main(String[] args) {
    try {
      new Peer(args[0], args[1], Long.parseLong(args[2])).serve();
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  private void serve() throws Exception {
    Map<String, ExecutorService> threads = new HashMap<>();
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      List<String> fields = List.of(line.split("\t"));
      threads
          .computeIfAbsent(fields.get(1), name -> Executors.newSingleThreadExecutor())
          .execute(() -> reply(fields.get(0), fields.get(2), fields.subList(3, fields.size())));
    }
  }

  private void reply(String id, String method, List<String> args) {
    try {
      System.out.println(id + "\tok\t" + call(method, args));
    } catch (Throwable error) {
      Throwable cause = error instanceof InvocationTargetException ? error.getCause() : error;
      System.out.println(id + "\terror\t" + cause.toString().replaceAll("\\s+", " "));
    }
  }

  /** Lock methods take {@code KIND NAME}; {@code tryLock} adds {@code WAIT_MS LEASE_MS}. */
  private Object call(String method, List<String> args) throws Exception {
    if (method.equals("ping")) return true;
    if (method.equals("race")) return new Workload(redisson, args).run();

    Object lock = lock(args.get(0), args.get(1));
    if (!method.equals("tryLock")) return lock.getClass().getMethod(method).invoke(lock);
    long waitMs = Long.parseLong(args.get(2));
    long leaseMs = Long.parseLong(args.get(3));
    return lock.getClass()
        .getMethod(method, long.class, long.class, TimeUnit.class)
        .invoke(lock, waitMs, leaseMs, TimeUnit.MILLISECONDS);
  }

  /** A lock object remembers its lease, so each is made once. */
  private Object lock(String kind, String name) throws Exception {
    String id = kind + " " + name;
    if (!locks.containsKey(id)) locks.putIfAbsent(id, newLock(kind, name));
    return locks.get(id);
  }

  private Object newLock(String kind, String name) throws Exception {
    switch (kind) {
      case "plain":
        return redisson.getLock(name);
      case "fair":
        return redisson.getFairLock(name);
      case "read":
        return redisson.getReadWriteLock(name).readLock();
      case "write":
        return redisson.getReadWriteLock(name).writeLock();
      case "multi":
        return new RedissonMultiLock(
            Arrays.stream(name.split(",")).map(redisson::getLock).toArray(RLock[]::new));
      case "fenced":
        return newer("getFencedLock", name);
      case "spin":
        return newer("getSpinLock", name);
      default:
        throw new IllegalArgumentException("No such kind of lock: " + kind);
    }
  }

  private Object newer(String getter, String name) throws Exception {
    return RedissonClient.class.getMethod(getter, String.class).invoke(redisson, name);
  }
}
