package heddle.hadoop;

import com.eclipsesource.json.Json;
import com.eclipsesource.json.JsonObject;
import java.io.File;
import java.io.IOException;
import java.net.URISyntaxException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.util.Base64;
import java.util.Map;
import java.util.TreeMap;
import org.apache.hadoop.conf.ConfigRedactor;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;

/**
 * Puts this jar, and a {@code yarn-site.xml} that names it, first on a container's class path.
 *
 * <p>That file hides any other of its name, so it has all of the submitter's YARN settings.
 */
final class ShippedFiles {
  /** A master with this variable has the files, and passes them on by name. */
  private static final String MARKER = "HEDDLE_HADOOP_SHIPPED";

  static final String FOLDER = "__heddle__";
  private static final String JAR = FOLDER + "/heddle-hadoop.jar";
  private static final String SITE = FOLDER + "/yarn-site.xml";

  /** A job may ship 512 KiB, and the settings need some of that. */
  private static final long JAR_BYTES_MAX = 400 * 1024;

  private ShippedFiles() {}

  /** True in a master that this jar submitted. */
  static boolean areInThisMaster(Settings settings) {
    return settings.isInContainer()
        && settings.variable("HEDDLE_APP_ID").equals(settings.variable(MARKER));
  }

  static void addToMaster(JsonObject job, ApplicationId id, Settings settings)
      throws YarnException {
    addContent(job, settings);
    job.get("env").asObject().set(MARKER, id.toString());
  }

  static void addToContainer(JsonObject spec, Settings settings) throws YarnException {
    if (areInThisMaster(settings)) {
      spec.add("master_files", Json.array(JAR, SITE));
      addToClassPath(spec);
    } else {
      addContent(spec, settings);
    }
    // Some masters copy their own environment, and a container is not a master.
    spec.get("env").asObject().remove(MARKER).remove(ClientKeys.VARIABLE);
  }

  private static void addContent(JsonObject spec, Settings settings) throws YarnException {
    byte[] site = site(settings).getBytes(StandardCharsets.UTF_8);
    spec.get("files").asArray().add(file(JAR, jar(settings))).add(file(SITE, site));
    addToClassPath(spec);
  }

  private static void addToClassPath(JsonObject spec) {
    JsonObject env = spec.get("env").asObject();
    env.set("CLASSPATH", "$PWD/" + JAR + ":$PWD/" + FOLDER + ":" + env.getString("CLASSPATH", "."));
  }

  private static JsonObject file(String name, byte[] content) {
    return new JsonObject()
        .add("name", name)
        .add("content", Base64.getEncoder().encodeToString(content));
  }

  private static byte[] jar(Settings settings) throws YarnException {
    String named = settings.conf.getTrimmed(Settings.JAR);
    try {
      boolean isNamed = named != null && (!settings.isInContainer() || new File(named).exists());
      File jar =
          isNamed
              ? new File(named)
              : new File(
                  HeddleRPC.class.getProtectionDomain().getCodeSource().getLocation().toURI());
      if (!jar.isFile() || jar.length() > JAR_BYTES_MAX) {
        throw new IOException(jar + " is not a file of at most " + JAR_BYTES_MAX + " bytes");
      }
      return Files.readAllBytes(jar.toPath());
    } catch (IOException | URISyntaxException | IllegalArgumentException error) {
      throw new YarnException(
          "cannot ship Heddle's jar: "
              + error.getMessage()
              + ". Set "
              + Settings.JAR
              + " to the path of heddle-hadoop.jar",
          error);
    }
  }

  private static String site(Settings settings) {
    Configuration conf = settings.conf;
    ConfigRedactor redactor = new ConfigRedactor(conf);
    Map<String, String> properties = new TreeMap<>();
    for (Map.Entry<String, String> property : conf) {
      String name = property.getKey();
      String value = property.getValue();
      boolean isSecret = !redactor.redact(name, value).equals(value);
      boolean fitsXml =
          (name + value).chars().allMatch(it -> it >= ' ' || "\t\n\r".indexOf(it) >= 0);
      if (isShipped(name, conf.getPropertySources(name)) && !isSecret && fitsXml) {
        properties.put(name, value);
      }
    }
    properties.put(YarnConfiguration.IPC_RPC_IMPL, HeddleRPC.class.getName());
    properties.put(Settings.SERVER, String.join(",", settings.servers()));

    StringBuilder xml =
        new StringBuilder("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<configuration>\n");
    properties.forEach(
        (name, value) -> {
          xml.append("<property><name>").append(escape(name)).append("</name>");
          xml.append("<value>").append(escape(value)).append("</value>");
          // No file that the framework loads later can replace a final property.
          xml.append(name.equals(YarnConfiguration.IPC_RPC_IMPL) ? "<final>true</final>" : "");
          xml.append("</property>\n");
        });
    return xml.append("</configuration>\n").toString();
  }

  private static boolean isShipped(String name, String[] sources) {
    if (name.startsWith("heddle.")) {
      return name.equals(Settings.ALLOCATE_WAIT_MS);
    }
    String from = sources == null ? "" : String.join(" ", sources);
    return from.contains("yarn-site.xml")
        || name.startsWith("yarn.") && !from.contains("-default.xml");
  }

  private static String escape(String text) {
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;");
  }
}
