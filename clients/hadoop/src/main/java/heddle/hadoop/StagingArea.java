package heddle.hadoop;

import java.io.IOException;
import java.net.URL;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentSkipListMap;
import org.apache.hadoop.conf.Configuration;

/**
 * Knows the files of {@code heddle:} by their paths: those that this JVM has written, and in a
 * master those that its application was submitted with.
 *
 * <p>The latter are listed in a manifest on the master's class path. The manifest is one of the
 * job's files, so every attempt has it.
 */
final class StagingArea {
  static final String MANIFEST = "heddle-staged.json";

  /** Hadoop makes many instances of a file system, which must all see the same files. */
  private static final NavigableMap<String, StagedFile> WRITTEN = new ConcurrentSkipListMap<>();

  private final Configuration conf;
  private Map<String, StagedFile> submitted;

  StagingArea(Configuration conf) {
    this.conf = conf;
  }

  /** Returns null if there is no such file or folder. */
  StagedFile find(String path) throws IOException {
    StagedFile written = WRITTEN.get(path);
    if (written != null) {
      return written;
    }
    return path.equals("/") ? StagedFile.folder() : submitted().get(path);
  }

  /** Returns all that this JVM has written below a folder, by relative paths and in their order. */
  static Map<String, StagedFile> below(String folder) {
    Map<String, StagedFile> found = new TreeMap<>();
    String prefix = prefix(folder);
    startingWith(prefix).forEach((path, file) -> found.put(path.substring(prefix.length()), file));
    return found;
  }

  static void put(String path, StagedFile file) throws IOException {
    release(WRITTEN.put(path, file));
  }

  /** Removes a file, or a folder with all that is in it. Returns false if this JVM wrote none. */
  static boolean remove(String path) throws IOException {
    for (String inner : startingWith(prefix(path)).keySet()) {
      release(WRITTEN.remove(inner));
    }
    StagedFile removed = WRITTEN.remove(path);
    release(removed);
    return removed != null;
  }

  private synchronized Map<String, StagedFile> submitted() throws IOException {
    if (submitted == null) {
      Map<String, StagedFile> files = new HashMap<>();
      URL manifest = conf.getResource(MANIFEST);
      if (manifest != null) {
        Fields json =
            Fields.parse(new String(Http.readAll(manifest.openStream()), StandardCharsets.UTF_8));
        json.names().forEach(path -> files.put(path, StagedFile.fromJson(json.object(path))));
      }
      submitted = files;
    }
    return submitted;
  }

  private static String prefix(String folder) {
    return folder.endsWith("/") ? folder : folder + "/";
  }

  private static Map<String, StagedFile> startingWith(String prefix) {
    return WRITTEN.subMap(prefix, false, prefix + Character.MAX_VALUE, true);
  }

  private static void release(StagedFile file) throws IOException {
    if (file != null && file.spool != null) {
      file.spool.close();
    }
  }
}
