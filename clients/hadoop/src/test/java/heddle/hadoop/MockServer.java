package heddle.hadoop;

import static org.junit.jupiter.api.Assertions.assertFalse;

import com.eclipsesource.json.Json;
import com.eclipsesource.json.JsonObject;
import com.sun.net.httpserver.Headers;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import com.sun.net.httpserver.HttpsServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Function;
import java.util.stream.Collectors;

/** A server on loopback that gives prepared replies, and records what it was sent. */
final class MockServer implements AutoCloseable {
  /** In place of a status, this closes the connection, as a server that is killed does. */
  static final int DROP = 0;

  static final class Request {
    String route;
    String query;
    Headers headers;
    byte[] bytes;
    String body;

    JsonObject json() {
      return Json.parse(body).asObject();
    }
  }

  final String url;
  final List<Request> requests = new CopyOnWriteArrayList<>();
  volatile String serversHeader;

  private final HttpServer server;
  private final Map<String, Deque<String>> replies = new HashMap<>();
  private final Map<String, Function<Request, String>> handlers = new HashMap<>();

  MockServer() throws IOException {
    this(HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0));
  }

  MockServer(HttpServer server) {
    this.server = server;
    url =
        (server instanceof HttpsServer ? "https" : "http")
            + "://127.0.0.1:"
            + server.getAddress().getPort();
    server.createContext("/", this::serve);
    server.start();
  }

  /** Sets a route's replies, each a status and a body in which ' stands for ". The last repeats. */
  synchronized void on(String route, String... inOrder) {
    replies.put(route, new ArrayDeque<>(Arrays.asList(inOrder)));
  }

  /** Computes the replies of the routes that begin with {@code prefix} and have none set. */
  synchronized void onPrefix(String prefix, Function<Request, String> handler) {
    handlers.put(prefix, handler);
  }

  static String problem(int status, String code) {
    return status + " {'code':'" + code + "','detail':'the detail of " + code + "'}";
  }

  List<Request> received(String route) {
    return requests.stream()
        .filter(request -> request.route.equals(route))
        .collect(Collectors.toList());
  }

  Request last(String route) {
    List<Request> received = received(route);
    assertFalse(received.isEmpty(), "nothing was sent to " + route);
    return received.get(received.size() - 1);
  }

  private synchronized void serve(HttpExchange exchange) throws IOException {
    Request request = new Request();
    request.route = exchange.getRequestMethod() + " " + exchange.getRequestURI().getRawPath();
    request.query = exchange.getRequestURI().getRawQuery();
    request.headers = exchange.getRequestHeaders();
    request.bytes = Http.readAll(exchange.getRequestBody());
    request.body = new String(request.bytes, StandardCharsets.UTF_8);
    requests.add(request);
    Deque<String> queue = replies.get(request.route);
    String reply = queue == null ? handle(request) : queue.size() > 1 ? queue.poll() : queue.peek();
    String[] parts = (reply + " ").split(" ", 2);
    if (serversHeader != null) {
      exchange.getResponseHeaders().set("Heddle-Servers", serversHeader);
    }
    if (Integer.parseInt(parts[0]) != DROP) {
      Relay.reply(exchange, Integer.parseInt(parts[0]), parts[1].trim().replace('\'', '"'));
    }
    exchange.close();
  }

  private String handle(Request request) {
    for (Map.Entry<String, Function<Request, String>> handler : handlers.entrySet()) {
      if (request.route.startsWith(handler.getKey())) {
        return handler.getValue().apply(request);
      }
    }
    return problem(404, "unknown_route");
  }

  @Override
  public void close() {
    server.stop(0);
  }
}
