package heddle.hadoop;

import com.eclipsesource.json.JsonArray;
import com.eclipsesource.json.JsonObject;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.LocalResource;
import org.apache.hadoop.yarn.api.records.URL;
import org.apache.hadoop.yarn.exceptions.YarnException;

/** Uploads those of a master's local resources that are on {@code heddle:}, and their manifest. */
final class StagedResources {
  /** Spark zips its own jars anew for each job, with the current time on every entry. */
  private static final String SPARK_JARS = ".*/__spark_libs__\\d+\\.zip";

  private final StagingArea area;
  private final Uploads uploads;
  private final List<Spool> temporary = new ArrayList<>();

  private StagedResources(Configuration conf, Api api) {
    area = new StagingArea(conf);
    uploads = new Uploads(api);
  }

  /** Returns the manifest as a file for the job, or null if nothing has been staged for it. */
  static JsonObject upload(ContainerLaunchContext master, Configuration conf, Api api)
      throws YarnException {
    Set<String> paths = new TreeSet<>();
    if (master != null) {
      master.getLocalResources().values().stream()
          .filter(StagedResources::isStaged)
          .forEach(resource -> paths.add(resource.getResource().getFile()));
    }
    try {
      return paths.isEmpty() ? null : new StagedResources(conf, api).upload(paths);
    } catch (IOException | ApiException error) {
      // Hadoop would repeat an IOException for 15 minutes.
      Exception cause = error instanceof ApiException ? ((ApiException) error).forHadoop() : error;
      throw new YarnException("cannot upload the staged files: " + cause.getMessage(), cause);
    }
  }

  static boolean isStaged(LocalResource resource) {
    URL url = resource.getResource();
    return url != null && url.getFile() != null && HeddleFileSystem.SCHEME.equals(url.getScheme());
  }

  private JsonObject upload(Set<String> paths) throws IOException, YarnException {
    try {
      Map<String, StagedFile> files = new TreeMap<>();
      JsonObject manifest = new JsonObject();
      for (String path : paths) {
        files.put(path, add(path));
        manifest.add(path, files.get(path).toJson());
      }
      // The manifest of a large job would not fit into the request.
      Spool text = temporarySpool();
      text.writeAt(0, ByteBuffer.wrap(manifest.toString().getBytes(StandardCharsets.UTF_8)));
      JsonArray parts = Fields.array(uploads.add(text));
      uploads.send();
      // This frees the client's disk now, and not only when the job has ended.
      for (Map.Entry<String, StagedFile> file : files.entrySet()) {
        StagingArea.remove(file.getKey());
        StagingArea.put(file.getKey(), file.getValue());
      }
      return new JsonObject()
          .add("name", ShippedFiles.FOLDER + "/" + StagingArea.MANIFEST)
          .add("parts", parts);
    } finally {
      for (Spool spool : temporary) {
        spool.close();
      }
    }
  }

  /** Returns what the file will be once the uploads have been sent. */
  private StagedFile add(String path) throws IOException {
    StagedFile file = area.find(path);
    if (file == null) {
      throw new IOException("heddle:" + path + " has not been staged");
    }
    if (file.parts != null) {
      return file;
    }
    Spool bytes = file.isFolder ? temporarySpool() : file.spool;
    if (file.isFolder) {
      Zips.pack(StagingArea.below(path), bytes);
    } else if (path.matches(SPARK_JARS)) {
      Zips.normalise(bytes);
    }
    return file.uploadedAs(uploads.add(bytes));
  }

  private Spool temporarySpool() throws IOException {
    Spool spool = new Spool();
    temporary.add(spool);
    return spool;
  }
}
