import java.security.PrivilegedExceptionAction;
import java.util.*;
import java.util.concurrent.*;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.client.api.*;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/**
 * A master on AMRMClient and NMClient whose containers run `true`. Usage: WARM_UP_MS ROUND_MS ROUNDS.
 *
 * <p>Prints `rate N` for each round with many containers under way, then `latency MS` for each container of a round
 * with one at a time. Fails unless every container was asked for, has the right size, and exits with 0.
 */
public class TrueMaster {
  private static final YarnConfiguration CONF = new YarnConfiguration();
  private static final Resource SIZE = Resource.newInstance(256, 1);
  private static final ContainerRequest REQUEST = new ContainerRequest(SIZE, null, null, Priority.newInstance(1));
  private static final int UNDER_WAY = 32;
  private static final int STARTING_THREADS = 4;

  private final AMRMClient<ContainerRequest> manager = AMRMClient.createAMRMClient();
  private final NMClient nodes = NMClient.createNMClient();
  private final ExecutorService starters = Executors.newFixedThreadPool(STARTING_THREADS);
  private final Map<ContainerId, Future<?>> started = new HashMap<>();
  private int asked;

  public static void main(String[] args) throws Exception {
    YarnClient client = YarnClient.createYarnClient();
    client.init(CONF);
    client.start();
    var submission = client.createApplication().getApplicationSubmissionContext();
    submission.setUnmanagedAM(true);
    submission.setAMContainerSpec(launch());
    ApplicationId id = client.submitApplication(submission);
    while (client.getAMRMToken(id) == null) {
      Thread.sleep(10);
    }
    var token = client.getAMRMToken(id);
    token.setService(ClientRMProxy.getAMRMTokenService(CONF));
    var user = UserGroupInformation.createRemoteUser(System.getProperty("user.name"));
    user.addToken(token);
    try {
      user.doAs((PrivilegedExceptionAction<Void>) () ->
          new TrueMaster().measure(Long.parseLong(args[0]), Long.parseLong(args[1]), Integer.parseInt(args[2])));
    } catch (Exception failure) {
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  private Void measure(long warmUpMs, long roundMs, int rounds) throws Exception {
    for (var service : List.of(manager, nodes)) {
      service.init(CONF);
      service.start();
    }
    manager.registerApplicationMaster("", -1, "");
    keepBusy(warmUpMs);
    for (int round = 0; round < rounds; round++) {
      System.out.println("rate " + keepBusy(roundMs));
    }
    finishAll(5);
    for (long end = System.nanoTime() + roundMs * 1_000_000; System.nanoTime() < end; ) {
      long start = System.nanoTime();
      ask();
      finishAll(1);
      System.out.println("latency " + (System.nanoTime() - start) / 1e6);
    }
    manager.unregisterApplicationMaster(FinalApplicationStatus.SUCCEEDED, "", "");
    return null;
  }

  /** Returns the exits a second. */
  private double keepBusy(long milliseconds) throws Exception {
    long start = System.nanoTime();
    int exits = 0;
    while (System.nanoTime() - start < milliseconds * 1_000_000) {
      while (asked + started.size() < UNDER_WAY) {
        ask();
      }
      Thread.sleep(10);
      exits += heartbeat();
    }
    return exits * 1e9 / (System.nanoTime() - start);
  }

  private void ask() {
    manager.addContainerRequest(REQUEST);
    asked++;
  }

  private void finishAll(long pauseMs) throws Exception {
    for (heartbeat(); asked + started.size() > 0; heartbeat()) {
      Thread.sleep(pauseMs);
    }
  }

  /** Returns how many exits it heard of. */
  private int heartbeat() throws Exception {
    var reply = manager.allocate(0);
    for (Container container : reply.getAllocatedContainers()) {
      require(container.getResource().equals(SIZE), container + " has the wrong size");
      if (asked == 0) {
        // A count can cross with the grants that answer the one before.
        manager.releaseAssignedContainer(container.getId());
        continue;
      }
      asked--;
      manager.removeContainerRequest(REQUEST);
      started.put(container.getId(), starters.submit(() -> nodes.startContainer(container, launch())));
    }
    int exits = 0;
    for (ContainerStatus status : reply.getCompletedContainersStatuses()) {
      if (started.remove(status.getContainerId()) != null) {
        require(status.getExitStatus() == 0, status.toString());
        exits++;
      }
    }
    for (Future<?> start : started.values()) {
      if (start.isDone()) {
        start.get();
      }
    }
    return exits;
  }

  private static ContainerLaunchContext launch() {
    return ContainerLaunchContext.newInstance(Map.of(), Map.of(), List.of("true"), null, null, null);
  }

  private static void require(boolean holds, String otherwise) {
    if (!holds) {
      throw new IllegalStateException(otherwise);
    }
  }
}
