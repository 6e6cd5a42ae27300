package heddle.hadoop;

import com.eclipsesource.json.JsonObject;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.hadoop.yarn.api.protocolrecords.CancelDelegationTokenRequest;
import org.apache.hadoop.yarn.api.protocolrecords.CancelDelegationTokenResponse;
import org.apache.hadoop.yarn.api.protocolrecords.FailApplicationAttemptRequest;
import org.apache.hadoop.yarn.api.protocolrecords.FailApplicationAttemptResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetAllResourceTypeInfoRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetAllResourceTypeInfoResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetApplicationAttemptReportRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetApplicationAttemptReportResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetApplicationAttemptsRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetApplicationAttemptsResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetApplicationReportRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetApplicationReportResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetApplicationsRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetApplicationsResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetClusterMetricsRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetClusterMetricsResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetClusterNodeLabelsRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetClusterNodeLabelsResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetClusterNodesRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetClusterNodesResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetContainerReportRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetContainerReportResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetContainersRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetContainersResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetDelegationTokenRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetDelegationTokenResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetLabelsToNodesRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetLabelsToNodesResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetNewApplicationRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetNewApplicationResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetNodesToLabelsRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetNodesToLabelsResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetQueueInfoRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetQueueInfoResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetQueueUserAclsInfoRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetQueueUserAclsInfoResponse;
import org.apache.hadoop.yarn.api.protocolrecords.KillApplicationRequest;
import org.apache.hadoop.yarn.api.protocolrecords.KillApplicationResponse;
import org.apache.hadoop.yarn.api.protocolrecords.MoveApplicationAcrossQueuesRequest;
import org.apache.hadoop.yarn.api.protocolrecords.MoveApplicationAcrossQueuesResponse;
import org.apache.hadoop.yarn.api.protocolrecords.RenewDelegationTokenRequest;
import org.apache.hadoop.yarn.api.protocolrecords.RenewDelegationTokenResponse;
import org.apache.hadoop.yarn.api.protocolrecords.SignalContainerRequest;
import org.apache.hadoop.yarn.api.protocolrecords.SignalContainerResponse;
import org.apache.hadoop.yarn.api.protocolrecords.SubmitApplicationRequest;
import org.apache.hadoop.yarn.api.protocolrecords.SubmitApplicationResponse;
import org.apache.hadoop.yarn.api.protocolrecords.UpdateApplicationPriorityRequest;
import org.apache.hadoop.yarn.api.protocolrecords.UpdateApplicationPriorityResponse;
import org.apache.hadoop.yarn.api.protocolrecords.UpdateApplicationTimeoutsRequest;
import org.apache.hadoop.yarn.api.protocolrecords.UpdateApplicationTimeoutsResponse;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptReport;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationReport;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.ApplicationTimeoutType;
import org.apache.hadoop.yarn.api.records.ContainerReport;
import org.apache.hadoop.yarn.api.records.LogAggregationStatus;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.NodeLabel;
import org.apache.hadoop.yarn.api.records.NodeState;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.QueueInfo;
import org.apache.hadoop.yarn.api.records.SignalContainerCommand;
import org.apache.hadoop.yarn.exceptions.ApplicationAttemptNotFoundException;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.util.Records;

/** Translates {@code ApplicationClientProtocol}, and the part of it that a history server has. */
final class ClientProtocol {
  private static final int KILL_REASON_BYTES_MAX = 4096;

  private final Settings settings;
  private final Api api;

  /**
   * True if the caller is {@code yarn logs}, which needs a {@link LogRelay}. Every other caller
   * must see the nodes' real addresses.
   */
  private final boolean readsLogs = isCalledBy("LogsCLI");

  /** True if the caller is {@code yarn application}, which prints the status of aggregation. */
  private final boolean showsApplications = isCalledBy("ApplicationCLI");

  private String logRelay;

  ClientProtocol(Settings settings) {
    this.settings = settings;
    this.api = new Api(settings, null);
  }

  public GetNewApplicationResponse getNewApplication(GetNewApplicationRequest request)
      throws IOException, YarnException {
    Fields issued = api.post("/v1/application-ids", new JsonObject());
    GetNewApplicationResponse response = Records.newRecord(GetNewApplicationResponse.class);
    response.setApplicationId(ApplicationId.fromString(issued.text("id")));
    response.setMaximumResourceCapability(
        Sizes.resource(issued.object("capacity").object("largest_container")));
    return response;
  }

  /** The reserved id makes a submission safe to repeat. */
  public SubmitApplicationResponse submitApplication(SubmitApplicationRequest request)
      throws IOException, YarnException {
    ApplicationSubmissionContext context = request.getApplicationSubmissionContext();
    JsonObject job = Submission.job(context, settings, api);
    api.post(context.getUnmanagedAM() ? "/v1/applications" : "/v1/applications?shell=yarn", job);
    return SubmitApplicationResponse.newInstance();
  }

  public GetApplicationReportResponse getApplicationReport(GetApplicationReportRequest request)
      throws IOException, YarnException {
    Fields application = application(request.getApplicationId());
    ApplicationReport report =
        ApplicationReports.report(application, api.server(), settings.user.getUserName());
    // The status takes a second request, which a client that polls a running job is spared.
    if (showsApplications || ApplicationReports.hasEnded(application)) {
      report.setLogAggregationStatus(logAggregationStatus(request.getApplicationId()));
    }
    if (report.isUnmanagedApp() && !ApplicationReports.hasEnded(application)) {
      try {
        Fields issued =
            api.post(route(request.getApplicationId()) + "/master-token", new JsonObject());
        report.setAMRMToken(
            Tokens.forUnmanagedMaster(
                report.getCurrentApplicationAttemptId(), issued.text("token")));
      } catch (ApiException refusal) {
        // As in YARN, others than the owner get the report without the token.
        if (!refusal.is("forbidden", "unidentified")) {
          throw refusal;
        }
      }
    }
    return GetApplicationReportResponse.newInstance(report);
  }

  public GetApplicationsResponse getApplications(GetApplicationsRequest request)
      throws IOException, YarnException {
    return GetApplicationsResponse.newInstance(ApplicationSearch.find(api, request, settings.user));
  }

  public KillApplicationResponse forceKillApplication(KillApplicationRequest request)
      throws IOException, YarnException {
    String reason = Settings.firstOf(request.getDiagnostics());
    JsonObject body =
        new JsonObject()
            .add("reason", reason == null ? null : Fields.truncate(reason, KILL_REASON_BYTES_MAX));
    return KillApplicationResponse.newInstance(
        ApplicationReports.hasEnded(api.post(route(request.getApplicationId()) + "/kill", body)));
  }

  /** An attempt fails when its master dies. */
  public FailApplicationAttemptResponse failApplicationAttempt(
      FailApplicationAttemptRequest request) throws IOException, YarnException {
    ApplicationAttemptReport attempt = attempt(request.getApplicationAttemptId());
    if (attempt.getFinishTime() == 0) {
      if (attempt.getAMContainerId() == null) {
        throw ProtocolProxy.unsupported(
            "failApplicationAttempt for an attempt whose master has no container");
      }
      NodeProtocol.signal(
          api, attempt.getAMContainerId(), SignalContainerCommand.FORCEFUL_SHUTDOWN);
    }
    return FailApplicationAttemptResponse.newInstance();
  }

  public SignalContainerResponse signalToContainer(SignalContainerRequest request)
      throws IOException, YarnException {
    return NodeProtocol.signal(api, request.getContainerId(), request.getCommand());
  }

  public MoveApplicationAcrossQueuesResponse moveApplicationAcrossQueues(
      MoveApplicationAcrossQueuesRequest request) throws IOException, YarnException {
    change(
        request.getApplicationId(),
        "queue",
        new JsonObject().add("queue", request.getTargetQueue()));
    return Records.newRecord(MoveApplicationAcrossQueuesResponse.class);
  }

  public UpdateApplicationPriorityResponse updateApplicationPriority(
      UpdateApplicationPriorityRequest request) throws IOException, YarnException {
    JsonObject body =
        new JsonObject().add("priority", request.getApplicationPriority().getPriority());
    Fields changed = change(request.getApplicationId(), "priority", body);
    return UpdateApplicationPriorityResponse.newInstance(
        Priority.newInstance(changed.integer("priority", 0)));
  }

  public UpdateApplicationTimeoutsResponse updateApplicationTimeouts(
      UpdateApplicationTimeoutsRequest request) throws IOException, YarnException {
    Map<ApplicationTimeoutType, String> expiries = new HashMap<>();
    for (Map.Entry<ApplicationTimeoutType, String> timeout :
        request.getApplicationTimeouts().entrySet()) {
      JsonObject body =
          new JsonObject()
              .add("type", timeout.getKey().name())
              .add("expiryTime", timeout.getValue());
      Fields changed =
          change(request.getApplicationId(), "timeout", new JsonObject().add("timeout", body));
      expiries.put(timeout.getKey(), changed.object("timeout").text("expiryTime"));
    }
    UpdateApplicationTimeoutsResponse response = UpdateApplicationTimeoutsResponse.newInstance();
    response.setApplicationTimeouts(expiries);
    return response;
  }

  public GetApplicationAttemptReportResponse getApplicationAttemptReport(
      GetApplicationAttemptReportRequest request) throws IOException, YarnException {
    return GetApplicationAttemptReportResponse.newInstance(
        attempt(request.getApplicationAttemptId()));
  }

  public GetApplicationAttemptsResponse getApplicationAttempts(
      GetApplicationAttemptsRequest request) throws IOException, YarnException {
    return GetApplicationAttemptsResponse.newInstance(
        ApplicationReports.attempts(application(request.getApplicationId()), api.server()));
  }

  public GetContainerReportResponse getContainerReport(GetContainerReportRequest request)
      throws IOException, YarnException {
    return GetContainerReportResponse.newInstance(
        containerReport(api.get("/v1/containers/" + request.getContainerId())));
  }

  public GetContainersResponse getContainers(GetContainersRequest request)
      throws IOException, YarnException {
    ApplicationAttemptId attempt =
        attempt(request.getApplicationAttemptId()).getApplicationAttemptId();
    List<ContainerReport> reports = new ArrayList<>();
    for (Fields container : api.list(route(attempt.getApplicationId()) + "/containers")) {
      boolean isWanted = !readsLogs || container.flag("launched");
      if (isWanted && ContainerReports.id(container).getApplicationAttemptId().equals(attempt)) {
        reports.add(containerReport(container));
      }
    }
    return GetContainersResponse.newInstance(reports);
  }

  public GetClusterMetricsResponse getClusterMetrics(GetClusterMetricsRequest request)
      throws IOException, YarnException {
    return GetClusterMetricsResponse.newInstance(NodeReports.metrics(api.list("/v1/nodes")));
  }

  public GetClusterNodesResponse getClusterNodes(GetClusterNodesRequest request)
      throws IOException, YarnException {
    Set<NodeState> states = request.getNodeStates();
    List<Fields> nodes = api.list("/v1/nodes");
    nodes.removeIf(
        node -> states != null && !states.isEmpty() && !states.contains(NodeReports.state(node)));
    return GetClusterNodesResponse.newInstance(Lists.map(nodes, NodeReports::report));
  }

  /** As in YARN, the response for an unknown queue is empty. */
  public GetQueueInfoResponse getQueueInfo(GetQueueInfoRequest request)
      throws IOException, YarnException {
    Fields queue;
    try {
      queue = api.get("/v1/queues/" + Http.escape(request.getQueueName()));
    } catch (ApiException refusal) {
      if (refusal.is("unknown_queue")) {
        return Records.newRecord(GetQueueInfoResponse.class);
      }
      throw refusal;
    }
    int depth =
        !request.getIncludeChildQueues() ? 0 : request.getRecursive() ? Integer.MAX_VALUE : 1;
    QueueInfo info = new QueueReports(api.get("/v1/queues").objects("items")).report(queue, depth);
    // A container in a secure cluster may read its queue, and may not list applications.
    if (request.getIncludeApplications() && !settings.isInContainer()) {
      String live =
          Api.withParameter("/v1/applications?state=ACCEPTED,RUNNING", "queue", queue.text("name"));
      info.setApplications(
          Lists.map(
              api.list(live),
              it -> ApplicationReports.report(it, api.server(), settings.user.getUserName())));
    }
    return GetQueueInfoResponse.newInstance(info);
  }

  /**
   * No route says what a user may do in a queue. DistributedShell needs an answer, and only logs
   * it.
   */
  public GetQueueUserAclsInfoResponse getQueueUserAcls(GetQueueUserAclsInfoRequest request) {
    return GetQueueUserAclsInfoResponse.newInstance(new ArrayList<>());
  }

  public GetClusterNodeLabelsResponse getClusterNodeLabels(GetClusterNodeLabelsRequest request)
      throws IOException, YarnException {
    List<Fields> labels = api.get("/ws/v1/cluster/get-node-labels").objects("nodeLabelInfo");
    GetClusterNodeLabelsResponse response = Records.newRecord(GetClusterNodeLabelsResponse.class);
    response.setNodeLabelList(
        Lists.map(
            labels,
            label ->
                NodeLabel.newInstance(
                    label.text("name"), Boolean.parseBoolean(label.text("exclusivity")))));
    return response;
  }

  public GetNodesToLabelsResponse getNodeToLabels(GetNodesToLabelsRequest request)
      throws IOException, YarnException {
    return GetNodesToLabelsResponse.newInstance(labelsByNode());
  }

  public GetLabelsToNodesResponse getLabelsToNodes(GetLabelsToNodesRequest request)
      throws IOException, YarnException {
    Map<String, Set<NodeId>> nodes = new HashMap<>();
    labelsByNode()
        .forEach(
            (node, labels) ->
                labels.forEach(
                    label -> nodes.computeIfAbsent(label, key -> new HashSet<>()).add(node)));
    if (request.getNodeLabels() != null && !request.getNodeLabels().isEmpty()) {
      nodes.keySet().retainAll(request.getNodeLabels());
    }
    return GetLabelsToNodesResponse.newInstance(nodes);
  }

  public GetAllResourceTypeInfoResponse getResourceTypeInfo(GetAllResourceTypeInfoRequest request)
      throws IOException, YarnException {
    GetAllResourceTypeInfoResponse response = GetAllResourceTypeInfoResponse.newInstance();
    response.setResourceTypeInfo(Sizes.types(api.get("/v1/capacity")));
    return response;
  }

  public GetDelegationTokenResponse getDelegationToken(GetDelegationTokenRequest request) {
    return GetDelegationTokenResponse.newInstance(
        Tokens.delegationPlaceholder(settings.user.getUserName()));
  }

  /** The placeholder never expires, and holds nothing that could be cancelled. */
  public RenewDelegationTokenResponse renewDelegationToken(RenewDelegationTokenRequest request) {
    return RenewDelegationTokenResponse.newInstance(Long.MAX_VALUE);
  }

  public CancelDelegationTokenResponse cancelDelegationToken(CancelDelegationTokenRequest request) {
    return CancelDelegationTokenResponse.newInstance();
  }

  private static String route(ApplicationId id) {
    return "/v1/applications/" + id;
  }

  private Fields application(ApplicationId id) throws IOException, YarnException {
    return api.get(route(id));
  }

  /** The JDK's client cannot send PATCH, so changes use the ResourceManager's routes. */
  private Fields change(ApplicationId id, String field, JsonObject body)
      throws IOException, YarnException {
    return api.writeOnce("PUT", "/ws/v1/cluster/apps/" + id + "/" + field, body);
  }

  private ApplicationAttemptReport attempt(ApplicationAttemptId id)
      throws IOException, YarnException {
    return ApplicationReports.attempts(application(id.getApplicationId()), api.server()).stream()
        .filter(attempt -> attempt.getApplicationAttemptId().equals(id))
        .findAny()
        .orElseThrow(() -> new ApplicationAttemptNotFoundException("there is no attempt " + id));
  }

  private synchronized ContainerReport containerReport(Fields container) throws IOException {
    ContainerReport report = ContainerReports.report(container, api.server());
    if (readsLogs) {
      logRelay = logRelay == null ? LogRelay.start(api) : logRelay;
      report.setNodeHttpAddress("http://" + logRelay);
    }
    return report;
  }

  private Map<NodeId, Set<String>> labelsByNode() throws IOException, YarnException {
    Map<NodeId, Set<String>> labels = new HashMap<>();
    for (Fields node : api.list("/v1/nodes")) {
      if (!node.texts("labels").isEmpty()) {
        labels.put(NodeReports.id(node.text("url")), new HashSet<>(node.texts("labels")));
      }
    }
    return labels;
  }

  /** Returns null if the servers cannot tell, since the rest of a report is of use without it. */
  private LogAggregationStatus logAggregationStatus(ApplicationId id)
      throws IOException, YarnException {
    try {
      String status =
          api.get("/ws/v1/cluster/apps/" + id).object("app").text("logAggregationStatus");
      return status == null ? null : LogAggregationStatus.valueOf(status);
    } catch (ApiException refusal) {
      return null;
    }
  }

  /** Only the stack tells the tools of the {@code yarn} command from other callers. */
  private static boolean isCalledBy(String tool) {
    String name = "org.apache.hadoop.yarn.client.cli." + tool;
    return Arrays.stream(new Throwable().getStackTrace())
        .anyMatch(frame -> frame.getClassName().equals(name));
  }
}
