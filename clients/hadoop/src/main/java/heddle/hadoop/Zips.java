package heddle.hadoop;

import java.io.BufferedOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Map;
import java.util.zip.Deflater;
import java.util.zip.ZipEntry;
import java.util.zip.ZipOutputStream;

/**
 * Makes zips whose bytes depend only on their entries' names and contents, so that the store and
 * the nodes' caches recognise them in the next job.
 */
final class Zips {
  private static final int CHUNK_BYTES = 1 << 16;

  // The records of a zip, and the offsets of their fields.
  private static final int END_BYTES = 22;
  private static final int END_SIGNATURE = 0x06054b50;
  private static final int END_DIRECTORY_BYTES = 12;
  private static final int END_DIRECTORY_OFFSET = 16;
  private static final int ENTRY_BYTES = 46;
  private static final int ENTRY_SYSTEM = 5;
  private static final int ENTRY_TIME = 12;
  private static final int[] ENTRY_VARIABLE_LENGTHS = {28, 30, 32};
  private static final int ENTRY_MODE = 40;
  private static final int ENTRY_HEADER_OFFSET = 42;
  private static final int HEADER_TIME = 10;

  private static final int FIRST_OF_JANUARY_1980 = 0x00210000;
  private static final byte UNIX = 3;

  /** YARN makes every file executable. */
  private static final short MODE = 0755;

  private Zips() {}

  /** Writes a zip of staged files and folders, which are given by their relative paths. */
  static void pack(Map<String, StagedFile> files, Spool target) throws IOException {
    try (ZipOutputStream zip =
        new ZipOutputStream(new BufferedOutputStream(target.appender(), CHUNK_BYTES))) {
      zip.setLevel(Deflater.NO_COMPRESSION);
      for (Map.Entry<String, StagedFile> entry : files.entrySet()) {
        StagedFile file = entry.getValue();
        if (file.parts != null) {
          throw new IOException(entry.getKey() + " has been submitted apart from its folder");
        }
        zip.putNextEntry(new ZipEntry(entry.getKey() + (file.isFolder ? "/" : "")));
        for (long offset = 0, size = file.size(); offset < size; offset += CHUNK_BYTES) {
          zip.write(file.spool.read(offset, (int) Math.min(CHUNK_BYTES, size - offset)).array());
        }
      }
    }
    normalise(target);
  }

  /**
   * Gives all entries the same time and mode, in place. The zip must be from a {@code
   * ZipOutputStream}. One that has a comment or needs Zip64 is left as it is.
   */
  static void normalise(Spool zip) throws IOException {
    long endOffset = zip.size() - END_BYTES;
    if (endOffset < 0 || endOffset > Integer.toUnsignedLong(-1)) {
      return;
    }
    ByteBuffer end = zip.read(endOffset, END_BYTES);
    long offset = Integer.toUnsignedLong(end.getInt(END_DIRECTORY_OFFSET));
    int length = end.getInt(END_DIRECTORY_BYTES);
    if (end.getInt(0) != END_SIGNATURE || length < 0 || offset + length != endOffset) {
      return;
    }
    ByteBuffer directory = zip.read(offset, length);
    for (int entry = 0; entry < length; entry += entryBytes(directory, entry)) {
      directory.put(entry + ENTRY_SYSTEM, UNIX).putShort(entry + ENTRY_MODE, MODE);
      directory.putInt(entry + ENTRY_TIME, FIRST_OF_JANUARY_1980);
      long header = Integer.toUnsignedLong(directory.getInt(entry + ENTRY_HEADER_OFFSET));
      ByteBuffer time = ByteBuffer.allocate(Integer.BYTES).order(ByteOrder.LITTLE_ENDIAN);
      zip.writeAt(header + HEADER_TIME, time.putInt(0, FIRST_OF_JANUARY_1980));
    }
    zip.writeAt(offset, directory);
  }

  private static int entryBytes(ByteBuffer directory, int entry) {
    int bytes = ENTRY_BYTES;
    for (int field : ENTRY_VARIABLE_LENGTHS) {
      bytes += Short.toUnsignedInt(directory.getShort(entry + field));
    }
    return bytes;
  }
}
