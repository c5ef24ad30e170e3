import java.security.PrivilegedExceptionAction;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.yarn.api.ApplicationMasterProtocol;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.api.*;
import org.apache.hadoop.yarn.server.api.protocolrecords.*;
import org.apache.hadoop.yarn.server.api.records.*;

/**
 * Simulated NodeManagers and ApplicationMasters against a real ResourceManager, doing what load_test.go
 * does to Heddle. The arguments are the nodes, the masters, the window, and in milliseconds the warm-up,
 * the length of a round and the pause between asks; then the rounds. It prints one line for each round.
 */
public class Load {
  static final YarnConfiguration conf = new YarnConfiguration();
  static final Resource SLOT = Resource.newInstance(1024, 1);
  /** A waiting master polls after 2 ms, and then less and less often, so that polls do not crowd out scheduling. */
  static final long FIRST_POLL_MS = 2, LAST_POLL_MS = 200;

  static final AtomicLong granted = new AtomicLong();
  static volatile Queue<Long> waits = new ConcurrentLinkedQueue<>();
  /** The masters that have had an ask of one met, and so are past the backlog of the first part. */
  static final Set<Thread> caughtUp = ConcurrentHashMap.newKeySet();
  static volatile int window;
  static volatile long pauseMs;

  static long cpuMs(int pid) {
    return ProcessHandle.of(pid).get().info().totalCpuDuration().get().toMillis();
  }

  public static void main(String[] args) throws Exception {
    int[] n = Arrays.stream(args).mapToInt(Integer::parseInt).toArray();
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> die(error));
    window = n[2];
    ResourceTracker tracker = ServerRMProxy.createRMProxy(conf, ResourceTracker.class);
    ScheduledExecutorService beats = Executors.newScheduledThreadPool(8);
    for (int i = 0; i < n[0]; i++) {
      beats.schedule(new Node(tracker, beats, i), i % 1000, TimeUnit.MILLISECONDS);
    }
    YarnClient client = YarnClient.createYarnClient();
    client.init(conf);
    client.start();
    List<Thread> masters = new ArrayList<>();
    for (int i = 0; i < n[1]; i++) {
      ApplicationMasterProtocol rm = register(client);
      masters.add(new Thread(() -> ask(rm)));
    }
    masters.forEach(Thread::start);
    Thread.sleep(n[3]);
    for (int round = 0; round < n[6]; round++) {
      long before = granted.get(), start = System.nanoTime(), cpu = cpuMs(n[7]);
      Thread.sleep(n[4]);
      System.out.println("cpu " + (granted.get() - before) * 1e3 / (cpuMs(n[7]) - cpu));
      System.out.println("rate " + (granted.get() - before) * 1e9 / (System.nanoTime() - start));
    }
    pauseMs = n[5];
    window = 1;
    while (caughtUp.size() < n[1]) {
      Thread.sleep(100);
    }
    Thread.sleep(n[4]);
    for (int round = 0; round < n[6]; round++) {
      waits = new ConcurrentLinkedQueue<>();
      Thread.sleep(n[4]);
      long[] sorted = new ArrayList<>(waits).stream().mapToLong(Long::longValue).sorted().toArray();
      System.out.println("median " + sorted[sorted.length / 2] / 1e6 + "\np99 " + sorted[sorted.length * 99 / 100] / 1e6);
    }
    Runtime.getRuntime().halt(0);
  }

  static void die(Throwable error) {
    error.printStackTrace();
    Runtime.getRuntime().halt(1);
  }

  static class Node implements Runnable {
    final ResourceTracker tracker;
    final ScheduledExecutorService beats;
    final NodeId id;
    final RegisterNodeManagerResponse keys;
    int responseId;

    Node(ResourceTracker tracker, ScheduledExecutorService beats, int number) throws Exception {
      this.tracker = tracker;
      this.beats = beats;
      id = NodeId.newInstance("127.1." + number / 250 + "." + (number % 250 + 1), 1);
      keys = tracker.registerNodeManager(RegisterNodeManagerRequest.newInstance(id, 2, Resource.newInstance(65536, 64), "3.4.2", null, null));
    }

    public void run() {
      try {
        NodeHealthStatus health = NodeHealthStatus.newInstance(true, "", System.currentTimeMillis());
        NodeStatus status = NodeStatus.newInstance(id, responseId, List.of(), List.of(), health, null, null, null);
        NodeHeartbeatResponse reply =
            tracker.nodeHeartbeat(NodeHeartbeatRequest.newInstance(status, keys.getContainerTokenMasterKey(), keys.getNMTokenMasterKey(), null));
        responseId = reply.getResponseId();
        beats.schedule(this, reply.getNextHeartBeatInterval(), TimeUnit.MILLISECONDS);
      } catch (Exception error) {
        die(error);
      }
    }
  }

  static ApplicationMasterProtocol register(YarnClient client) throws Exception {
    ApplicationSubmissionContext app = client.createApplication().getApplicationSubmissionContext();
    app.setUnmanagedAM(true);
    app.setAMContainerSpec(ContainerLaunchContext.newInstance(null, null, null, null, null, null));
    ApplicationId id = client.submitApplication(app);
    Token<?> token;
    while ((token = client.getAMRMToken(id)) == null) {
      Thread.sleep(10);
    }
    UserGroupInformation master = UserGroupInformation.createRemoteUser(id.toString());
    master.addToken(token);
    ApplicationMasterProtocol rm =
        master.doAs((PrivilegedExceptionAction<ApplicationMasterProtocol>) () -> ClientRMProxy.createRMProxy(conf, ApplicationMasterProtocol.class));
    rm.registerApplicationMaster(RegisterApplicationMasterRequest.newInstance("", 0, ""));
    return rm;
  }

  /** Keeps a window of asks open, and gives each grant back at once. */
  static void ask(ApplicationMasterProtocol rm) {
    try {
      int responseId = 0;
      List<ContainerId> releases = new ArrayList<>();
      while (true) {
        int count = window;
        List<ResourceRequest> asks = List.of(ResourceRequest.newInstance(Priority.newInstance(0), ResourceRequest.ANY, SLOT, count));
        long start = System.nanoTime();
        AllocateResponse news;
        for (; ; Thread.sleep(Math.min(FIRST_POLL_MS + (System.nanoTime() - start) / 2_000_000, LAST_POLL_MS))) {
          news = rm.allocate(AllocateRequest.newInstance(responseId, 0, asks, releases, null));
          responseId = news.getResponseId();
          asks = List.of();
          releases = new ArrayList<>();
          if (!news.getAllocatedContainers().isEmpty()) {
            break;
          }
        }
        if (count == 1) {
          caughtUp.add(Thread.currentThread());
          waits.add(System.nanoTime() - start);
        }
        for (Container container : news.getAllocatedContainers()) {
          releases.add(container.getId());
        }
        granted.addAndGet(releases.size());
        Thread.sleep(ThreadLocalRandom.current().nextLong(2 * pauseMs + 1));
      }
    } catch (Exception error) {
      die(error);
    }
  }
}
