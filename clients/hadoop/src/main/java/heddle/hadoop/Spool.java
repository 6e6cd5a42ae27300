package heddle.hadoop;

import java.io.Closeable;
import java.io.EOFException;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.StandardOpenOption;

/**
 * Keeps a staged file's bytes on the client's disk until they are uploaded. On Unix the temporary
 * file loses its name as soon as it is open, so even a JVM that is killed leaves nothing behind.
 */
final class Spool implements Closeable {
  private final FileChannel channel;

  Spool() throws IOException {
    channel =
        FileChannel.open(
            Files.createTempFile("heddle-staged-", null),
            StandardOpenOption.READ,
            StandardOpenOption.WRITE,
            StandardOpenOption.DELETE_ON_CLOSE);
  }

  long size() throws IOException {
    return channel.size();
  }

  /** Closing the stream leaves the spool open. */
  OutputStream appender() {
    return new OutputStream() {
      @Override
      public void write(int value) throws IOException {
        write(new byte[] {(byte) value});
      }

      @Override
      public void write(byte[] bytes, int offset, int length) throws IOException {
        writeAt(size(), ByteBuffer.wrap(bytes, offset, length));
      }
    };
  }

  /** The buffer reads numbers as a zip has them. Its {@code array()} is exactly the range. */
  ByteBuffer read(long offset, int length) throws IOException {
    byte[] bytes = new byte[length];
    for (ByteBuffer rest = ByteBuffer.wrap(bytes); rest.hasRemaining(); ) {
      if (channel.read(rest, offset + rest.position()) < 0) {
        throw new EOFException("a staged file ends before byte " + (offset + length));
      }
    }
    return ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
  }

  void writeAt(long offset, ByteBuffer bytes) throws IOException {
    while (bytes.hasRemaining()) {
      offset += channel.write(bytes, offset);
    }
  }

  @Override
  public void close() throws IOException {
    channel.close();
  }
}
