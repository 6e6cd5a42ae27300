package heddle.hadoop;

import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import java.io.OutputStream;
import java.io.UnsupportedEncodingException;
import java.net.HttpURLConnection;
import java.net.SocketTimeoutException;
import java.net.URI;
import java.net.URLEncoder;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;
import javax.net.ssl.HttpsURLConnection;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLSocketFactory;
import javax.net.ssl.TrustManagerFactory;
import org.apache.hadoop.io.IOUtils;
import org.apache.hadoop.yarn.exceptions.YarnException;

/** Opens connections with the JDK's client, which is on every class path and clashes with none. */
final class Http {
  private static final int CONNECT_TIMEOUT_MS = 2_000;
  private static final int CHUNK_BYTES = 1 << 16;

  /** The JDK reuses a connection only if its socket factory is the same object. */
  private static final Map<String, SSLSocketFactory> FACTORIES = new ConcurrentHashMap<>();

  private Http() {}

  static HttpURLConnection open(String url, String authorities, int readTimeoutMs)
      throws IOException, YarnException {
    // The cluster's own traffic never goes through a proxy, and a token never follows a redirect.
    HttpURLConnection connection =
        (HttpURLConnection) URI.create(url).toURL().openConnection(java.net.Proxy.NO_PROXY);
    connection.setInstanceFollowRedirects(false);
    connection.setUseCaches(false);
    connection.setConnectTimeout(CONNECT_TIMEOUT_MS);
    connection.setReadTimeout(readTimeoutMs);
    connection.setRequestProperty("Accept", "application/json, */*");
    if (authorities != null && connection instanceof HttpsURLConnection) {
      ((HttpsURLConnection) connection).setSSLSocketFactory(trusting(new File(authorities)));
    }
    return connection;
  }

  /**
   * Sends a body without the copy that the JDK would make. The JDK has no timeout for writes, so
   * another thread writes, and is left behind if the server takes nothing for {@code stallMs}.
   */
  static void stream(HttpURLConnection connection, byte[] body, int stallMs) throws IOException {
    connection.setRequestProperty("Content-Type", "application/octet-stream");
    connection.setFixedLengthStreamingMode(body.length);
    connection.setDoOutput(true);
    AtomicInteger sent = new AtomicInteger();
    FutureTask<Void> writing =
        new FutureTask<>(
            () -> {
              try (OutputStream out = connection.getOutputStream()) {
                for (int at = 0; at < body.length; at = sent.addAndGet(CHUNK_BYTES)) {
                  out.write(body, at, Math.min(CHUNK_BYTES, body.length - at));
                }
              }
              return null;
            });
    Thread writer = new Thread(writing, "heddle-upload");
    writer.setDaemon(true);
    writer.start();
    for (int before = -1; before != sent.get(); ) {
      before = sent.get();
      try {
        writing.get(stallMs, TimeUnit.MILLISECONDS);
        return;
      } catch (TimeoutException slow) {
        // The loop goes on if some of the body was taken meanwhile.
      } catch (ExecutionException failed) {
        throw new IOException(failed.getCause());
      } catch (InterruptedException interrupted) {
        Thread.currentThread().interrupt();
        throw new InterruptedIOException("interrupted while uploading to Heddle");
      }
    }
    throw new SocketTimeoutException("the server has taken no bytes for " + stallMs + " ms");
  }

  /** Reads and closes a body, which may be null. */
  static byte[] readAll(InputStream body) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    if (body != null) {
      IOUtils.copyBytes(body, bytes, 8192, true);
    }
    return bytes.toByteArray();
  }

  /** Escapes a segment of a path, or a value in a query. */
  static String escape(Object text) {
    try {
      return URLEncoder.encode(text.toString(), "UTF-8").replace("+", "%20");
    } catch (UnsupportedEncodingException impossible) {
      throw new AssertionError(impossible);
    }
  }

  /** The file is read again once it has changed, since a master may outlive an authority. */
  private static SSLSocketFactory trusting(File authorities) throws YarnException {
    String version = authorities.lastModified() + " " + authorities;
    SSLSocketFactory known = FACTORIES.get(version);
    if (known != null) {
      return known;
    }
    try (InputStream file = new FileInputStream(authorities)) {
      KeyStore store = KeyStore.getInstance("JKS");
      store.load(null, null);
      for (Certificate certificate :
          CertificateFactory.getInstance("X.509").generateCertificates(file)) {
        store.setCertificateEntry("authority-" + store.size(), certificate);
      }
      if (store.size() == 0) {
        throw new IOException("it has no certificate");
      }
      TrustManagerFactory trust =
          TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
      trust.init(store);
      SSLContext context = SSLContext.getInstance("TLS");
      context.init(null, trust.getTrustManagers(), null);
      return FACTORIES.computeIfAbsent(version, key -> context.getSocketFactory());
    } catch (IOException | GeneralSecurityException error) {
      throw new YarnException(
          "cannot read the authorities in " + authorities + " (heddle.ca or HEDDLE_CA): " + error,
          error);
    }
  }
}
