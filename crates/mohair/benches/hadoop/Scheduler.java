import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.*;
import org.apache.hadoop.net.NodeBase;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.event.*;
import org.apache.hadoop.yarn.server.api.ContainerType;
import org.apache.hadoop.yarn.server.resourcemanager.*;
import org.apache.hadoop.yarn.server.resourcemanager.ahs.RMApplicationHistoryWriter;
import org.apache.hadoop.yarn.server.resourcemanager.metrics.NoOpSystemMetricPublisher;
import org.apache.hadoop.yarn.server.resourcemanager.nodelabels.RMNodeLabelsManager;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppImpl;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.*;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.*;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ContainerUpdates;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.constraint.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.*;
import org.apache.hadoop.yarn.server.resourcemanager.security.*;
import org.apache.hadoop.yarn.util.resource.ResourceUtils;

/**
 * Hadoop's CapacityScheduler alone, on one thread, driven by the lines that scheduler.rs sends.
 *
 * <p>Only the CPU time of that thread inside the scheduler's two calls is counted. Its events are dropped, it signs no
 * token, and the garbage collector's threads are free.
 */
public class Scheduler {
  private static final long CLUSTER = 1;
  private static final ThreadMXBean CLOCK = ManagementFactory.getThreadMXBean();
  private static final Token UNSIGNED = Token.newInstance(new byte[0], "", new byte[0], "");

  private final YarnConfiguration conf = new YarnConfiguration();
  private final CapacityScheduler scheduler = new CapacityScheduler();
  private final RMContextImpl context = context();
  private final List<Node> nodes = new ArrayList<>();
  /** By application and priority. */
  private final List<List<Resource>> sizes = new ArrayList<>();
  private long nanosecondsInside;

  private class Node extends RMNodeImpl {
    final Set<ContainerId> running = new HashSet<>();
    List<ContainerStatus> ended;

    Node(String host, String rack, Resource size) {
      super(NodeId.newInstance(host, 8041), context, host, 8041, 8042, new NodeBase(host, rack), size, "");
    }

    @Override
    public NodeState getState() {
      return NodeState.RUNNING;
    }

    @Override
    public List<UpdatedContainerInfo> pullContainerUpdates() {
      return List.of(new UpdatedContainerInfo(List.of(), ended, List.of()));
    }
  }

  public static void main(String[] args) throws Exception {
    Scheduler driven = new Scheduler();
    BufferedReader lines = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = lines.readLine()) != null; ) {
      var words = new ArrayDeque<>(List.of(line.split(" ")));
      switch (words.pop()) {
        case "node" -> driven.addNode(words.pop(), words.pop(), size(words));
        case "application" -> driven.addApplication(words.pop(), words.pop(), words);
        case "heartbeat" -> System.out.println(driven.heartbeat(driven.nodes.get(number(words)), words));
        case "allocate" -> driven.allocate(number(words), words);
        case "time" -> System.out.println(driven.nanosecondsInside);
        default -> throw new IllegalArgumentException(line);
      }
    }
    System.exit(0);
  }

  private Scheduler() {
    ResourceUtils.resetResourceTypes(conf);
    context.getNodeLabelManager().init(conf);
    scheduler.setConf(conf);
    scheduler.setRMContext(context);
    scheduler.init(conf);
  }

  private RMContextImpl context() {
    Dispatcher nowhere = new AsyncDispatcher() {
      @Override
      public EventHandler<Event> getEventHandler() {
        return event -> {};
      }
    };
    var containerTokens = new RMContainerTokenSecretManager(conf) {
      @Override
      public Token createContainerToken(ContainerId id, int version, NodeId node, String user, Resource size,
          Priority priority, long time, LogAggregationContext logs, String label, ContainerType type,
          ExecutionType execution, long request, Set<String> tags) {
        return UNSIGNED;
      }
    };
    var nodeTokens = new NMTokenSecretManagerInRM(conf) {
      @Override
      public NMToken createAndGetNMToken(String user, ApplicationAttemptId attempt, Container container) {
        return null;
      }
    };
    var context = new RMContextImpl(nowhere, new ContainerAllocationExpirer(nowhere), null, null, null, null,
        containerTokens, nodeTokens, null, scheduler);
    context.setYarnConfiguration(conf);
    context.setNodeLabelManager(new RMNodeLabelsManager());
    context.setSystemMetricsPublisher(new NoOpSystemMetricPublisher());
    context.setRMApplicationHistoryWriter(new RMApplicationHistoryWriter());
    context.setAllocationTagsManager(new AllocationTagsManager(context));
    context.setPlacementConstraintManager(new MemoryPlacementConstraintManager());
    return context;
  }

  private void addNode(String host, String rack, Resource size) {
    Node node = new Node(host, rack, size);
    nodes.add(node);
    scheduler.handle(new NodeAddedSchedulerEvent(node));
  }

  private void addApplication(String user, String queue, Deque<String> words) {
    ApplicationAttemptId id = attempt(sizes.size());
    var submission = ApplicationSubmissionContext.newInstance(
        id.getApplicationId(), "", queue, Priority.newInstance(0), null, true, false, 1, null);
    var application = new RMAppImpl(
        id.getApplicationId(), context, conf, "", user, queue, submission, scheduler, null, 0, "", Set.of(), null) {
      final RMAppAttempt only = new RMAppAttemptImpl(id, context, scheduler, null, submission, conf, null, this);

      @Override
      public RMAppAttempt getCurrentAppAttempt() {
        return only;
      }

      @Override
      public RMAppAttempt getRMAppAttempt(ApplicationAttemptId any) {
        return only;
      }
    };
    context.getRMApps().put(id.getApplicationId(), application);
    scheduler.handle(new AppAddedSchedulerEvent(id.getApplicationId(), queue, user));
    scheduler.handle(new AppAttemptAddedSchedulerEvent(id, false));
    List<Resource> own = new ArrayList<>();
    while (!words.isEmpty()) {
      own.add(size(words));
    }
    sizes.add(own);
  }

  /**
   * Takes an application and a number for each end. Returns for each grant those two, its priority, 1 if it was
   * reserved or else 0, and its size.
   */
  private String heartbeat(Node node, Deque<String> words) {
    node.ended = new ArrayList<>();
    while (!words.isEmpty()) {
      ContainerId id = ContainerId.newContainerId(attempt(number(words)), number(words));
      node.ended.add(ContainerStatus.newInstance(id, ContainerState.COMPLETE, "", 0));
      node.running.remove(id);
    }
    var books = scheduler.getNode(node.getNodeID());
    RMContainer reserved = books.getReservedContainer();
    var event = new NodeUpdateSchedulerEvent(node);
    timed(() -> scheduler.handle(event));

    var granted = books.getCopiedListOfRunningContainers();
    granted.removeIf(container -> !node.running.add(container.getContainerId()));
    granted.sort(Comparator.comparing(RMContainer::getContainerId));
    StringBuilder reply = new StringBuilder();
    for (RMContainer container : granted) {
      ContainerId id = container.getContainerId();
      reply.append(id.getApplicationAttemptId().getApplicationId().getId()).append(' ');
      reply.append(id.getContainerId()).append(' ').append(container.getAllocatedPriority()).append(' ');
      reply.append(container.equals(reserved) ? 1 : 0).append(' ');
      ResourceInformation[] amounts = container.getAllocatedResource().getResources();
      for (int index = 0; index < 3; index++) {
        reply.append(index < amounts.length ? amounts[index].getValue() : 0).append(' ');
      }
    }
    return reply.toString();
  }

  /** Takes a priority and a count for each ask. */
  private void allocate(int application, Deque<String> words) {
    List<ResourceRequest> asks = new ArrayList<>();
    while (!words.isEmpty()) {
      int priority = number(words);
      Resource size = sizes.get(application).get(priority);
      asks.add(ResourceRequest.newInstance(Priority.newInstance(priority), "*", size, number(words)));
    }
    var id = attempt(application);
    var noUpdates = new ContainerUpdates();
    timed(() -> scheduler.allocate(id, asks, null, List.of(), null, null, noUpdates));
  }

  private void timed(Runnable call) {
    long start = CLOCK.getCurrentThreadCpuTime();
    call.run();
    nanosecondsInside += CLOCK.getCurrentThreadCpuTime() - start;
  }

  private static ApplicationAttemptId attempt(int application) {
    return ApplicationAttemptId.newInstance(ApplicationId.newInstance(CLUSTER, application), 1);
  }

  /** Megabytes, vcores and GPUs. */
  private static Resource size(Deque<String> words) {
    Resource size = Resource.newInstance(number(words), number(words));
    int gpus = number(words);
    if (gpus > 0) {
      size.setResourceValue(ResourceInformation.GPU_URI, gpus);
    }
    return size;
  }

  private static int number(Deque<String> words) {
    return Integer.parseInt(words.pop());
  }
}
