package heddle.hadoop;

import com.eclipsesource.json.JsonArray;
import com.eclipsesource.json.JsonObject;
import java.io.IOException;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.util.StringUtils;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Cuts files into parts, and sends the file store those that it does not have yet. */
final class Uploads {
  private static final Logger LOG = LoggerFactory.getLogger(Uploads.class);

  /** A part is in memory while it is sent. A job may have 8,192 parts, which makes 128 GiB. */
  static final int PART_BYTES = 16 << 20;

  private final Api api;
  private final Map<String, Part> parts = new LinkedHashMap<>();

  private static final class Part {
    final Spool spool;
    final long offset;
    final int size;

    Part(Spool spool, long offset) throws IOException {
      this.spool = spool;
      this.offset = offset;
      this.size = (int) Math.min(PART_BYTES, spool.size() - offset);
    }

    byte[] read() throws IOException {
      return spool.read(offset, size).array();
    }
  }

  Uploads(Api api) {
    this.api = api;
  }

  /** Returns the digests of the file's parts. An empty file has one empty part. */
  List<String> add(Spool file) throws IOException {
    List<String> digests = new ArrayList<>();
    for (long offset = 0; offset == 0 || offset < file.size(); offset += PART_BYTES) {
      Part part = new Part(file, offset);
      String digest = sha256(part.read());
      parts.put(digest, part);
      digests.add(digest);
    }
    return digests;
  }

  /** If the parts do not all fit into the store, this fails before it has sent any. */
  void send() throws IOException, YarnException {
    List<String> missing = missing(parts.keySet());
    LOG.info(
        "Uploading {} of the {} bytes of staged files to Heddle's file store",
        bytes(missing),
        bytes(parts.keySet()));
    for (String digest : missing) {
      // A server that refuses a part may hang up before its reason can be read. The question of
      // what is missing gets the same refusal.
      api.upload(
          "/v1/files/" + digest,
          parts.get(digest).read(),
          () -> missing(Collections.singleton(digest)));
    }
  }

  private List<String> missing(Collection<String> digests) throws IOException, YarnException {
    JsonArray files = new JsonArray();
    digests.forEach(
        digest ->
            files.add(new JsonObject().add("sha256", digest).add("size", parts.get(digest).size)));
    Fields reply = api.post("/v1/files/missing", new JsonObject().add("files", files));
    return Lists.map(reply.objects("files"), file -> file.text("sha256"));
  }

  private long bytes(Collection<String> digests) {
    return digests.stream().mapToLong(digest -> parts.get(digest).size).sum();
  }

  static String sha256(byte[] bytes) {
    try {
      return StringUtils.byteToHexString(MessageDigest.getInstance("SHA-256").digest(bytes));
    } catch (NoSuchAlgorithmException impossible) {
      throw new AssertionError(impossible);
    }
  }
}
