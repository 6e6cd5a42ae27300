package heddle.hadoop;

import com.eclipsesource.json.JsonObject;
import java.io.IOException;
import java.util.List;

/**
 * A file or a folder of {@code heddle:}. A file has a spool until it is uploaded, and then parts.
 */
final class StagedFile {
  final boolean isFolder;

  /** The file's bytes, or null. */
  final Spool spool;

  /** The digests of the uploads that make up the file or the folder's zip, or null. */
  final List<String> parts;

  private final long uploadedBytes;

  private StagedFile(boolean isFolder, Spool spool, List<String> parts, long uploadedBytes) {
    this.isFolder = isFolder;
    this.spool = spool;
    this.parts = parts;
    this.uploadedBytes = uploadedBytes;
  }

  static StagedFile folder() {
    return new StagedFile(true, null, null, 0);
  }

  static StagedFile of(Spool spool) {
    return new StagedFile(false, spool, null, 0);
  }

  static StagedFile fromJson(Fields json) {
    return new StagedFile(json.flag("folder"), null, json.texts("parts"), json.number("size"));
  }

  StagedFile uploadedAs(List<String> digests) throws IOException {
    return new StagedFile(isFolder, null, digests, size());
  }

  long size() throws IOException {
    return spool == null ? uploadedBytes : spool.size();
  }

  JsonObject toJson() {
    return new JsonObject()
        .add("folder", isFolder)
        .add("size", uploadedBytes)
        .add("parts", Fields.array(parts));
  }
}
