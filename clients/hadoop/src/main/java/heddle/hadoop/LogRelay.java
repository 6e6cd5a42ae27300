package heddle.hadoop;

import com.sun.net.httpserver.HttpExchange;
import java.io.IOException;
import java.util.Objects;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.hadoop.yarn.exceptions.YarnException;

/**
 * Stands in for the nodes when {@code yarn logs} reads a running application. That command would
 * call each node with no token, and a server also has the logs that a node no longer keeps.
 */
final class LogRelay {
  private static final Pattern ROUTE =
      Pattern.compile("/ws/v1/node/containers/(container_\\w+)/logs(/[^/]+)?");

  private LogRelay() {}

  static String start(Api api) throws IOException {
    return Relay.start((exchange, path) -> handle(api, exchange, path));
  }

  private static void handle(Api api, HttpExchange exchange, String path)
      throws IOException, YarnException {
    Matcher parts = ROUTE.matcher(path);
    if (!exchange.getRequestMethod().equals("GET") || !parts.matches()) {
      Relay.reply(exchange, 404, "Heddle's relay serves only containers' logs");
      return;
    }
    String file = Objects.toString(parts.group(2), "");
    exchange
        .getResponseHeaders()
        .set("Content-Type", file.isEmpty() ? "application/json" : "text/plain");
    ContainerLogs.copy(
        api,
        ContainerLogs.route(parts.group(1)) + file + Relay.query(exchange, "size"),
        () -> {
          exchange.sendResponseHeaders(200, 0);
          return exchange.getResponseBody();
        });
  }
}
