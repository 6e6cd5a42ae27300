package heddle.hadoop;

import com.eclipsesource.json.JsonArray;
import com.eclipsesource.json.JsonObject;
import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Base64;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.LocalResource;
import org.apache.hadoop.yarn.api.records.LocalResourceType;
import org.apache.hadoop.yarn.api.records.URL;
import org.apache.hadoop.yarn.exceptions.YarnException;

/**
 * Turns a {@code ContainerLaunchContext} into the fields that a job and a launch spec share. The
 * command and the variables stay as they are, since the server does YARN's shell work.
 */
final class LaunchSpecs {
  /** YARN unpacks a resource only if its name has one of these endings. */
  private static final List<String> ARCHIVE_ENDINGS =
      Arrays.asList(".jar", ".zip", ".tar.gz", ".tgz", ".tar");

  private LaunchSpecs() {}

  static JsonObject of(ContainerLaunchContext context, Configuration conf)
      throws IOException, YarnException {
    if (context == null) {
      throw new YarnException("the container has no launch context");
    }
    // The maps are sorted so that a launch that the master repeats is the same request.
    Map<String, String> variables = new TreeMap<>(context.getEnvironment());
    // Each container gets a token of its own, and the servers must not store the submitter's.
    variables.remove("HEDDLE_TOKEN");

    JsonObject env = new JsonObject();
    variables.forEach((name, value) -> env.add(name, Objects.toString(value, "")));
    JsonObject data = new JsonObject();
    new TreeMap<>(context.getServiceData())
        .forEach((name, bytes) -> data.add(name, base64(Tokens.bytes(bytes))));
    return new JsonObject()
        .add("command", Fields.array(context.getCommands()))
        .add("env", env)
        .add("files", files(context.getLocalResources(), conf))
        .add("service_data", data)
        .add("credentials", base64(credentials(context.getTokens())));
  }

  static JsonArray files(Map<String, LocalResource> resources, Configuration conf)
      throws IOException, YarnException {
    StagingArea area = new StagingArea(conf);
    JsonArray files = new JsonArray();
    for (Map.Entry<String, LocalResource> entry : new TreeMap<>(resources).entrySet()) {
      String name =
          new Path(null, null, entry.getKey()).toUri().getPath().replaceFirst("^\\./", "");
      files.add(file(name, entry.getValue(), conf, area));
    }
    return files;
  }

  private static JsonObject file(
      String name, LocalResource resource, Configuration conf, StagingArea area)
      throws IOException, YarnException {
    String url = url(name, resource.getResource(), conf);
    String path = url.toLowerCase(Locale.ROOT);
    boolean isArchive =
        resource.getType() != LocalResourceType.FILE
            && ARCHIVE_ENDINGS.stream().anyMatch(path::endsWith);
    JsonObject file = new JsonObject().add("name", name);
    if (StagedResources.isStaged(resource)) {
      StagedFile staged = area.find(resource.getResource().getFile());
      if (staged == null || staged.parts == null) {
        throw new YarnException(
            "the local resource "
                + name
                + " is "
                + url
                + ", but a container can get only those files of heddle: that its application was submitted with");
      }
      file.add("parts", Fields.array(staged.parts));
      isArchive |= staged.isFolder;
    } else {
      file.add("url", url);
    }
    // YARN makes every file executable.
    file.add("archive", isArchive).add("executable", !isArchive);
    if (resource.getType() == LocalResourceType.PATTERN && path.endsWith(".jar")) {
      file.add("pattern", Settings.firstOf(resource.getPattern(), ".*"));
    }
    if (resource.getVisibility() != null) {
      file.add("visibility", resource.getVisibility().name().toLowerCase(Locale.ROOT));
    }
    return file;
  }

  /** A path that names no file system is on the submitter's default one. */
  private static String url(String name, URL url, Configuration conf) throws YarnException {
    if (url == null || url.getFile() == null) {
      throw new YarnException("the local resource " + name + " has no URL");
    }
    URI home = FileSystem.getDefaultUri(conf);
    String scheme = Settings.firstOf(url.getScheme(), home.getScheme());
    try {
      if (Settings.firstOf(url.getHost()) == null) {
        String authority = scheme.equals(home.getScheme()) ? home.getAuthority() : null;
        return new URI(scheme, Objects.toString(authority, ""), url.getFile(), null, null)
            .toString();
      }
      int port = url.getPort() > 0 ? url.getPort() : -1;
      return new URI(scheme, url.getUserInfo(), url.getHost(), port, url.getFile(), null, null)
          .toString();
    } catch (URISyntaxException error) {
      throw new YarnException(
          "the local resource " + name + " has a bad URL: " + error.getReason());
    }
  }

  /** Masters fail without a token file, so there are always credentials, if only empty ones. */
  private static byte[] credentials(ByteBuffer tokens) throws IOException {
    if (tokens != null && tokens.hasRemaining()) {
      return Tokens.bytes(tokens);
    }
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    new Credentials().writeTokenStorageToStream(new DataOutputStream(bytes));
    return bytes.toByteArray();
  }

  private static String base64(byte[] bytes) {
    return Base64.getEncoder().encodeToString(bytes);
  }
}
