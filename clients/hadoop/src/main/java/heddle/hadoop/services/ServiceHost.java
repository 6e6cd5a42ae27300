package heddle.hadoop.services;

import com.eclipsesource.json.JsonObject;
import java.io.ByteArrayInputStream;
import java.io.EOFException;
import java.io.File;
import java.io.IOException;
import org.apache.hadoop.fs.FileUtil;

/**
 * The main class of the JVM in which a daemon runs one service that was written for YARN.
 *
 * <p>The JVM starts in the service's own folder, and answers the calls that
 * docs/reference/auxiliary-services.md describes.
 */
public final class ServiceHost {
  private static final int OK = 200;
  private static final int REFUSED = 422;

  private HostedService service;

  private ServiceHost() {}

  /** Serves the daemon until it closes the connection, or the service fails. */
  public static void main(String[] arguments) {
    if (ServiceHost.class.getResource("/log4j.properties") == null) {
      System.getProperties()
          .putIfAbsent("log4j.configuration", "heddle/hadoop/services/log4j.properties");
    }
    // The real stdin is the daemon's connection, which a service must not read.
    System.setIn(new ByteArrayInputStream(new byte[0]));
    try {
      emptyTemporaryFolder();
      new ServiceHost().serve(new DaemonConnection());
    } catch (EOFException closed) {
      System.exit(0);
    } catch (Throwable failure) {
      failure.printStackTrace();
      // The daemon reports the log's last line, so no shutdown hook may write after it.
      System.err.println(describe(failure));
      Runtime.getRuntime().halt(1);
    }
  }

  /** Libraries unpack native code at each start, and a JVM that was killed has left its copy. */
  private static void emptyTemporaryFolder() throws IOException {
    File folder = new File("tmp");
    FileUtil.fullyDelete(folder);
    if (!folder.mkdir()) {
      throw new IOException("cannot create " + folder.getAbsolutePath());
    }
  }

  private void serve(DaemonConnection connection) throws Exception {
    while (true) {
      DaemonConnection.Call call = connection.nextCall();
      try {
        connection.reply(OK, answer(call).toString());
      } catch (Exception | LinkageError failure) {
        if (!call.path.equals("/events")) {
          throw new IllegalStateException(call.path + " failed", failure);
        }
        // Users control part of an event, so a failure on one must not end the service.
        failure.printStackTrace();
        connection.reply(REFUSED, describe(failure));
      }
    }
  }

  private JsonObject answer(DaemonConnection.Call call) throws Exception {
    switch (call.path) {
      case "/setup":
        // The service starts before its daemon serves, so the first container finds it running.
        service = HostedService.start(new ServiceSettings(call.body));
        return new JsonObject();
      case "/start":
        return new JsonObject().add("metadata", service.metadata());
      case "/health":
        return new JsonObject().add("note", service.checkHealth());
      case "/events":
        service.onEvent(call.body);
        return new JsonObject();
      default:
        throw new IOException("the daemon made an unknown call");
    }
  }

  private static String describe(Throwable failure) {
    Throwable cause = failure;
    while (cause.getCause() != null) {
      cause = cause.getCause();
    }
    return cause.toString().replace('\n', ' ');
  }
}
