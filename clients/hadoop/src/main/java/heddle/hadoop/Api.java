package heddle.hadoop;

import com.eclipsesource.json.JsonObject;
import com.eclipsesource.json.ParseException;
import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import java.io.OutputStream;
import java.net.HttpURLConnection;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Calls Heddle's routes as one caller. A request goes from server to server, unchanged, until one
 * answers, so every request must be safe to repeat.
 */
final class Api {
  private static final Logger LOG = LoggerFactory.getLogger(Api.class);

  /** A server answers within 15 seconds more than a request's wait, which is at most 5 seconds. */
  private static final int SERVER_TIMEOUT_MS = 22_000;

  /** An upload may have to wait for the user's other uploads, and then for the servers' disks. */
  private static final int UPLOAD_TIMEOUT_MS = 60_000;

  private static final int PAUSE_BETWEEN_ROUNDS_MS = 100;
  private static final int PAGE_ITEMS = 2_000;

  private final Settings settings;
  private final Servers servers;

  /** The token of a master, or null to call as the user. */
  private final String masterToken;

  /** Reads a successful reply. It may be called again, with another server's reply. */
  interface Reader<T> {
    T read(InputStream body) throws IOException;
  }

  /** A step that may call the servers. */
  interface Action {
    void run() throws IOException, YarnException;
  }

  /** Sends a request to one server. */
  private interface Sender {
    HttpURLConnection sendTo(String server) throws IOException, YarnException;
  }

  Api(Settings settings, String masterToken) {
    this.settings = settings;
    this.servers = Servers.of(settings.servers());
    this.masterToken = masterToken;
  }

  String server() {
    return servers.current();
  }

  Fields get(String target) throws IOException, YarnException {
    return call("GET", target, null, null, Api::parse);
  }

  /** Returns the items of a route's pages, up to the page that reaches {@code itemsMax}. */
  List<Fields> list(String target, long itemsMax) throws IOException, YarnException {
    List<Fields> items = new ArrayList<>();
    String first = withParameter(target, "limit", PAGE_ITEMS);
    for (String next = first; next != null && items.size() < itemsMax; ) {
      Fields page = get(next);
      items.addAll(page.objects("items"));
      next = page.has("next") ? withParameter(first, "cursor", page.text("next")) : null;
    }
    return items;
  }

  List<Fields> list(String target) throws IOException, YarnException {
    return list(target, Long.MAX_VALUE);
  }

  Fields post(String target, JsonObject body) throws IOException, YarnException {
    return call("POST", target, bytes(body), null, Api::parse);
  }

  /** Sends a write that takes effect only once because of its {@code Idempotency-Key}. */
  Fields writeOnce(String method, String target, JsonObject body)
      throws IOException, YarnException {
    return call(method, target, bytes(body), UUID.randomUUID().toString(), Api::parse);
  }

  /** Puts a large body. {@code onBroken} runs after each try whose connection has failed. */
  void upload(String target, byte[] body, Action onBroken) throws IOException, YarnException {
    Sender sender =
        server -> {
          try {
            HttpURLConnection connection =
                open("PUT", server + target, token(server), UPLOAD_TIMEOUT_MS);
            Http.stream(connection, body, UPLOAD_TIMEOUT_MS);
            return answered(connection);
          } catch (IOException broken) {
            onBroken.run();
            throw broken;
          }
        };
    callInTurn(sender, Http::readAll);
  }

  <T> T call(String method, String target, byte[] body, String key, Reader<T> reader)
      throws IOException, YarnException {
    return callInTurn(
        server -> send(method, server + target, token(server), body, key, SERVER_TIMEOUT_MS),
        reader);
  }

  private <T> T callInTurn(Sender sender, Reader<T> reader) throws IOException, YarnException {
    long start = System.nanoTime();
    for (int failures = 1; ; failures++) {
      String server = servers.current();
      Exception failure;
      try {
        HttpURLConnection reply = sender.sendTo(server);
        servers.onAnswered(server, reply.getHeaderField("Heddle-Servers"));
        return read(reply, reader);
      } catch (ApiException refusal) {
        if (!isTemporary(refusal)) {
          throw refusal;
        }
        failure = refusal;
      } catch (IOException broken) {
        failure = broken;
      }
      servers.onFailed(server);
      if (failures == 1) {
        LOG.info(
            "Trying Heddle's servers in turn, because {} failed: {}", server, failure.toString());
      }
      if (failures % servers.count() == 0) {
        // If no server has ever answered a user, the address is probably wrong.
        boolean isKnown = servers.hasAnswered() || settings.isInContainer() || masterToken != null;
        if (!isKnown || (System.nanoTime() - start) / 1_000_000 >= settings.retryMs()) {
          // Hadoop would repeat an IOException for as long again.
          throw new YarnException(
              "no Heddle server answers at " + servers + ": " + failure, failure);
        }
        pause(PAUSE_BETWEEN_ROUNDS_MS * Math.min(1 + failures / servers.count() / 20, 10));
      }
    }
  }

  /** Sends a request to an agent, once. */
  <T> T callAgent(String method, String url, byte[] body, int timeoutMs, Reader<T> reader)
      throws IOException, YarnException {
    return read(send(method, url, withoutSeal(token(url)), body, null, timeoutMs), reader);
  }

  static Fields parse(InputStream body) throws IOException {
    String text = new String(Http.readAll(body), StandardCharsets.UTF_8);
    try {
      return Fields.parse(text);
    } catch (ParseException cutShort) {
      // The JDK does not report a reply that ends before its declared length.
      throw new IOException("the reply is not JSON: " + Fields.truncate(text, 100), cutShort);
    }
  }

  static String withParameter(String target, String name, Object value) {
    return target + (target.contains("?") ? "&" : "?") + name + "=" + Http.escape(value);
  }

  static void pause(long ms) throws InterruptedIOException {
    try {
      Thread.sleep(ms);
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException("interrupted while waiting for Heddle");
    }
  }

  private static boolean isTemporary(ApiException refusal) {
    // A 502 or 504 with no code comes from a load balancer whose server has gone.
    boolean isGateway = refusal.code.isEmpty() && (refusal.status == 502 || refusal.status == 504);
    return refusal.status == 503
        || isGateway
        || refusal.is("too_many_requests", "too_many_writes", "request_timeout");
  }

  private static <T> T read(HttpURLConnection reply, Reader<T> reader)
      throws IOException, ApiException {
    if (reply.getResponseCode() / 100 != 2) {
      throw ApiException.read(reply);
    }
    try (InputStream body = reply.getInputStream()) {
      return reader.read(body);
    }
  }

  /** A master's token ends in a seal, with which a node could act as the master. */
  static String withoutSeal(String token) {
    return token == null ? null : token.replaceFirst("^(container_[^.]*\\.[^.]*)\\..*", "$1");
  }

  private HttpURLConnection send(
      String method, String url, String token, byte[] body, String key, int timeoutMs)
      throws IOException, YarnException {
    HttpURLConnection connection = open(method, url, token, timeoutMs);
    if (key != null) {
      connection.setRequestProperty("Idempotency-Key", key);
    }
    if (body != null) {
      connection.setRequestProperty("Content-Type", "application/json");
      connection.setDoOutput(true);
      try (OutputStream out = connection.getOutputStream()) {
        out.write(body);
      }
    }
    return answered(connection);
  }

  private HttpURLConnection open(String method, String url, String token, int timeoutMs)
      throws IOException, YarnException {
    // A token names its holder. Only a proxy user, as in Hive, asks to act as someone else.
    boolean isProxyUser = masterToken == null && settings.user.getRealUser() != null;
    if (token == null || isProxyUser) {
      url = withParameter(url, "user.name", settings.user.getShortUserName());
    }
    HttpURLConnection connection = Http.open(url, settings.authorities(), timeoutMs);
    connection.setRequestMethod(method);
    if (token != null) {
      connection.setRequestProperty("Authorization", "Bearer " + token);
    }
    return connection;
  }

  private static HttpURLConnection answered(HttpURLConnection connection) throws IOException {
    if (connection.getResponseCode() < 0) {
      throw new IOException("the reply is not HTTP");
    }
    return connection;
  }

  /** A user's token lasts for months, so it is never sent without TLS. */
  private String token(String url) throws YarnException {
    if (masterToken != null) {
      return masterToken;
    }
    if (!url.startsWith("https:")) {
      return settings.isInContainer() ? settings.variable("HEDDLE_TOKEN") : null;
    }
    String file = settings.tokenFile();
    String token;
    try {
      token =
          file == null
              ? settings.variable("HEDDLE_TOKEN")
              : new String(Files.readAllBytes(Paths.get(file)), StandardCharsets.UTF_8).trim();
    } catch (IOException error) {
      throw new YarnException(
          "cannot read the token in "
              + file
              + " (heddle.token-file or HEDDLE_TOKEN_FILE): "
              + error,
          error);
    }
    // The JDK would quote a malformed header, and so the secret, in its exception.
    if (token != null && !token.matches("\\p{Graph}+")) {
      throw new YarnException((file == null ? "HEDDLE_TOKEN" : file) + " does not hold one token");
    }
    return token;
  }

  private static byte[] bytes(JsonObject body) {
    return body.toString().getBytes(StandardCharsets.UTF_8);
  }
}
