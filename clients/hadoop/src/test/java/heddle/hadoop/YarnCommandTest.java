package heddle.hadoop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;

import java.util.Collections;
import org.apache.hadoop.yarn.api.records.LogAggregationStatus;
import org.apache.hadoop.yarn.api.records.NodeLabel;
import org.apache.hadoop.yarn.api.records.QueueInfo;
import org.apache.hadoop.yarn.client.cli.ApplicationCLI;
import org.apache.hadoop.yarn.client.cli.LogsCLI;
import org.apache.hadoop.yarn.client.cli.NodeCLI;
import org.apache.hadoop.yarn.client.cli.QueueCLI;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Runs the classes behind the {@code yarn} command. */
class YarnCommandTest extends Fixture {
  private static final String LOGS = "GET " + ContainerLogs.route(containerId(2).toString());

  @BeforeEach
  void prepare() throws Exception {
    try {
      org.apache.hadoop.yarn.webapp.util.WebServiceClient.initialize(conf);
    } catch (NoClassDefFoundError absent) {
      // The first releases of Hadoop 3.3 have no such class, and need no preparation.
    }
    String container = container(2, "", "https://127.0.0.1:8042", null);
    server.on("GET " + APP_ROUTE, "200 " + application("RUNNING", "RUNNING"));
    server.on(
        "GET " + APP_ROUTE + "/containers",
        page(container, container(3, "", "https://127.0.0.1:8042", -100)));
    server.on("GET /v1/containers/" + containerId(2), "200 " + container);
    server.on(
        LOGS,
        "200 {'containerLogsInfo':{'containerLogInfo':[{'fileName':'stdout','fileSize':'5','lastModifiedTime':'x'},{'fileName':'gc.log','fileSize':'5','lastModifiedTime':'x'}]}}");
    server.on(LOGS + "/stdout", "200 hello");
    server.on(LOGS + "/gc.log", "200 pause");
  }

  @Test
  void application() throws Exception {
    server.on("GET /v1/applications", page(application("RUNNING", "RUNNING")));
    assertHas(run(new ApplicationCLI(), "application -list"), APP.toString(), "MAPREDUCE", "50%");
    assertHas(
        run(new ApplicationCLI(), "application -status " + APP), "State : RUNNING", "UNLIMITED");

    String change = "PUT /ws/v1/cluster/apps/" + APP;
    server.on(change + "/queue", "200 {}");
    run(new ApplicationCLI(), "application -movetoqueue " + APP + " -queue adhoc");
    assertJson("{'queue':'adhoc'}", server.last(change + "/queue").json());
    server.on(change + "/priority", "200 {'priority':9}");
    assertHas(
        run(new ApplicationCLI(), "application -appId " + APP + " -updatePriority 9"),
        "Successfully");
    server.on(change + "/timeout", "200 {'timeout':{'expiryTime':'2030-01-01T00:00:00.000+0000'}}");
    assertHas(
        run(new ApplicationCLI(), "application -appId " + APP + " -updateLifetime 60"),
        "2030-01-01");

    server.on(
        "POST " + APP_ROUTE + "/kill",
        "202 " + application("RUNNING", "KILLED"),
        "200 " + application("KILLED", "KILLED"));
    run(new ApplicationCLI(), "application -kill " + APP);
    assertEquals(2, server.received("POST " + APP_ROUTE + "/kill").size());
  }

  @Test
  void theStatusOfLogAggregationIsFetchedForTheCommandAndForAnEndedApplication() throws Exception {
    String route = "GET /ws/v1/cluster/apps/" + APP;
    server.on(route, "200 {'app':{'logAggregationStatus':'RUNNING'}}");
    assertNull(client().getApplicationReport(APP).getLogAggregationStatus());
    assertEquals(0, server.received(route).size());
    assertHas(
        run(new ApplicationCLI(), "application -status " + APP),
        "Log Aggregation Status : RUNNING");

    server.on("GET " + APP_ROUTE, "200 " + application("FINISHED", "FINISHED"));
    server.on(
        route,
        "200 {'app':{'logAggregationStatus':'SUCCEEDED'}}",
        MockServer.problem(404, "unknown_application"));
    assertEquals(
        LogAggregationStatus.SUCCEEDED,
        client().getApplicationReport(APP).getLogAggregationStatus());
    assertNull(client().getApplicationReport(APP).getLogAggregationStatus());
  }

  @Test
  void attemptsAndContainers() throws Exception {
    assertHas(run(new ApplicationCLI(), "applicationattempt -list " + APP), ATTEMPT);
    assertHas(
        run(new ApplicationCLI(), "applicationattempt -status " + ATTEMPT), "RPC Port : 7077");
    assertHas(
        run(new ApplicationCLI(), "container -list " + ATTEMPT),
        "containers :2",
        "https://127.0.0.1:8042");
    assertHas(run(new ApplicationCLI(), "container -status " + containerId(2)), "State : RUNNING");
    String signal = "POST /v1/containers/" + containerId(1) + "/signal";
    server.on(signal, "200 {}");
    run(new ApplicationCLI(), "applicationattempt -fail " + ATTEMPT);
    assertJson("{'signal':'KILL'}", server.last(signal).json());
  }

  @Test
  void nodesAndLabels() throws Exception {
    server.on(
        "GET /v1/nodes",
        page(node("n1", "127.0.0.1", "r1", "RUNNING"), node("n2", "127.0.0.2", "r1", "LOST")));
    assertHas(run(new NodeCLI(), "-list -showDetails"), "Total Nodes:1", "memory:8192");
    assertHas(run(new NodeCLI(), "-status 127.0.0.2:8042"), "Rack : /r1", "LOST", "ssd", "arm64");
    assertEquals(1, client().getYarnClusterMetrics().getNumLostNodeManagers());
    assertEquals(2, client().getLabelsToNodes().get("ssd").size());
    server.on(
        "GET /ws/v1/cluster/get-node-labels",
        "200 {'nodeLabelInfo':[{'name':'ssd','exclusivity':'false'}]}");
    assertEquals(
        Collections.singletonList(NodeLabel.newInstance("ssd", false)),
        client().getClusterNodeLabels());
  }

  @Test
  void queues() throws Exception {
    String root =
        "{'name':'root','parent':null,'state':'RUNNING','guarantee':{'memory_mb':800},'maximum':{'memory_mb':800}}";
    String etl =
        "{'name':'etl','parent':'root','state':'RUNNING','guarantee':{'memory_mb':200},'maximum':{'memory_mb':400},'used':{'memory_mb':20}}";
    server.on("GET /v1/queues", page(root, etl));
    server.on("GET /v1/queues/root", "200 " + root);
    server.on("GET /v1/queues/etl", "200 " + etl);
    server.on("GET /v1/queues/none", MockServer.problem(404, "unknown_queue"));
    server.on("GET /v1/applications", page());
    assertHas(
        run(new QueueCLI(), "-status etl"),
        "\tCapacity : 25.0",
        "Current Capacity : 10.0",
        "Maximum Capacity : 50.0");
    assertEquals(
        Collections.singletonList("etl"),
        Lists.map(client().getAllQueues(), QueueInfo::getQueueName));
    assertNull(client().getQueueInfo("none"));
  }

  @Test
  void logsOfARunningApplication() throws Exception {
    org.junit.jupiter.api.Assumptions.assumeTrue(
        getClass().getResource("/org/codehaus/jettison/json/JSONArray.class") != null,
        "the shaded client lacks a library that this needs, so the run with -Punshaded tests it");
    assertHas(run(new LogsCLI(), "-applicationId " + APP), "hello", "pause");
    assertFalse(
        run(new LogsCLI(), "-containerId " + containerId(2) + " -log_files stdout -size -3")
            .contains("pause"));
    assertHas(server.last(LOGS + "/stdout").query, "size=-3");
  }

  @Test
  void logsOfAnEndedApplication() throws Exception {
    conf.set(YarnConfiguration.LOG_AGGREGATION_FILE_FORMATS, "Heddle");
    conf.set("yarn.log-aggregation.file-controller.Heddle.class", HeddleLogs.class.getName());
    server.on("GET " + APP_ROUTE, "200 " + application("FINISHED", "FINISHED"));
    assertHas(run(new LogsCLI(), "-applicationId " + APP), "hello", "pause");
    assertEquals(
        "hello",
        run(new LogsCLI(), "-containerId " + containerId(2) + " -log_files stdout -size -3"));
    assertHas(server.last(LOGS + "/stdout").query, "size=-3");
  }
}
