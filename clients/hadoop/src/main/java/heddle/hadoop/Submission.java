package heddle.hadoop;

import com.eclipsesource.json.JsonObject;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.ApplicationAccessType;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.ApplicationTimeoutType;
import org.apache.hadoop.yarn.api.records.LocalResource;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.InvalidResourceRequestException;
import org.apache.hadoop.yarn.exceptions.YarnException;

/**
 * Turns an {@code ApplicationSubmissionContext} into a job with a master, and uploads its staged
 * files.
 */
final class Submission {
  /** The label for the asks that name none. The master reads it, since Heddle keeps no default. */
  static final String LABEL_VARIABLE = "HEDDLE_HADOOP_LABEL";

  private static final int NAME_BYTES_MAX = 1024;
  private static final int ATTEMPTS_MAX = 1000;

  private Submission() {}

  static JsonObject job(ApplicationSubmissionContext context, Settings settings, Api api)
      throws IOException, YarnException {
    if (context.getReservationID() != null) {
      throw ProtocolProxy.unsupported("a submission with a reservation id");
    }
    JsonObject manifest = StagedResources.upload(context.getAMContainerSpec(), settings.conf, api);
    JsonObject job = new JsonObject();
    if (!context.getUnmanagedAM()) {
      job = masterContainer(context, settings, new NodeDirectory(api));
      if (manifest != null) {
        job.get("files").asArray().add(manifest);
      }
    } else if (manifest != null) {
      // No container gets these files of the job, but they make it hold the uploads.
      Map<String, LocalResource> staged =
          new HashMap<>(context.getAMContainerSpec().getLocalResources());
      staged.values().removeIf(resource -> !StagedResources.isStaged(resource));
      job.add("files", LaunchSpecs.files(staged, settings.conf));
    }
    job.add("id", context.getApplicationId().toString());
    job.add(
        "name",
        Fields.truncate(Settings.firstOf(context.getApplicationName(), "N/A"), NAME_BYTES_MAX));
    job.add("master", masterOptions(context, settings.conf));
    job.add("tags", Fields.array(new TreeSet<>(context.getApplicationTags())));
    // To YARN the queue "default" means that the user chose none, so that placement rules apply.
    String queue = Settings.firstOf(context.getQueue());
    if (queue != null && !queue.equals(YarnConfiguration.DEFAULT_QUEUE_NAME)) {
      job.add("queue", queue);
    }
    if (context.getPriority() != null) {
      job.add("priority", context.getPriority().getPriority());
    }
    Long lifetime = context.getApplicationTimeouts().get(ApplicationTimeoutType.LIFETIME);
    if (lifetime != null && lifetime > 0) {
      job.add("timeout_seconds", lifetime.longValue());
    }
    if (context.getAMContainerSpec() != null) {
      Map<ApplicationAccessType, String> acls = context.getAMContainerSpec().getApplicationACLs();
      job.add("view_acl", Fields.array(Acls.toHeddle(acls.get(ApplicationAccessType.VIEW_APP))));
      job.add(
          "modify_acl", Fields.array(Acls.toHeddle(acls.get(ApplicationAccessType.MODIFY_APP))));
    }
    if (settings.conf.getBoolean(Settings.DELEGATE, false)) {
      job.add("delegate", true);
    }
    return job;
  }

  private static JsonObject masterOptions(
      ApplicationSubmissionContext context, Configuration conf) {
    JsonObject options =
        new JsonObject()
            .add("type", Settings.firstOf(context.getApplicationType(), "YARN"))
            .add("max_attempts", maxAttempts(context, conf))
            .add("keep_containers", context.getKeepContainersAcrossApplicationAttempts())
            .add("unmanaged", context.getUnmanagedAM());
    long windowMs = context.getAttemptFailuresValidityInterval();
    return windowMs > 0
        ? options.add("failure_window_seconds", (windowMs - 1) / 1000 + 1)
        : options;
  }

  private static int maxAttempts(ApplicationSubmissionContext context, Configuration conf) {
    int otherwise =
        conf.getInt(
            YarnConfiguration.RM_AM_MAX_ATTEMPTS, YarnConfiguration.DEFAULT_RM_AM_MAX_ATTEMPTS);
    int asked = context.getMaxAppAttempts() > 0 ? context.getMaxAppAttempts() : otherwise;
    return context.getUnmanagedAM() ? 1 : Math.min(asked, ATTEMPTS_MAX);
  }

  private static JsonObject masterContainer(
      ApplicationSubmissionContext context, Settings settings, NodeDirectory nodes)
      throws IOException, YarnException {
    ApplicationId id = context.getApplicationId();
    JsonObject job = LaunchSpecs.of(context.getAMContainerSpec(), settings.conf);
    ShippedFiles.addToMaster(job, id, settings);
    JsonObject env = job.get("env").asObject();
    env.set("APP_SUBMIT_TIME_ENV", Long.toString(System.currentTimeMillis()));
    env.set("MAX_APP_ATTEMPTS", Integer.toString(maxAttempts(context, settings.conf)));
    env.set("APPLICATION_WEB_PROXY_BASE", "/proxy/" + id);
    String label = Settings.firstOf(context.getNodeLabelExpression());
    if (label != null) {
      env.set(LABEL_VARIABLE, label);
    }
    if (UserGroupInformation.isSecurityEnabled()) {
      env.set(ClientKeys.VARIABLE, ClientKeys.issue(id));
    }
    return job.merge(masterAsk(context).forJob(nodes, label, settings.conf));
  }

  private static Ask masterAsk(ApplicationSubmissionContext context) throws YarnException {
    List<ResourceRequest> rows = new ArrayList<>();
    if (context.getAMContainerResourceRequests() != null) {
      context.getAMContainerResourceRequests().forEach(row -> rows.add(ResourceRequest.clone(row)));
    }
    if (rows.isEmpty()) {
      rows.add(ResourceRequest.newInstance(Priority.UNDEFINED, ResourceRequest.ANY, null, 1));
    }
    Resource size = context.getResource();
    for (ResourceRequest row : rows) {
      size = row.getCapability() == null ? size : row.getCapability();
      row.setResourceName(Settings.firstOf(row.getResourceName(), ResourceRequest.ANY));
      row.setNumContainers(1);
    }
    if (size == null) {
      throw new InvalidResourceRequestException("the submission does not give its master's size");
    }
    Ask ask = new Ask(size);
    rows.forEach(ask::update);
    return ask;
  }
}
