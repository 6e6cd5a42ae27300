package heddle.hadoop;

import java.io.BufferedOutputStream;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.net.URI;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileAlreadyExistsException;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.ParentNotDirectoryException;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.PathIsNotEmptyDirectoryException;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.util.Progressable;

/**
 * The file system {@code heddle:}, a staging folder that needs no shared storage. It is the class
 * to name in {@code fs.heddle.impl}.
 *
 * <p>A client writes files here and names them as its master's local resources. The submission
 * uploads them to Heddle's file store, and the master can then give them to its containers. That is
 * all that Spark does with its staging folder. No file can be read back, renamed or appended to,
 * and only the client's JVM and its master see the files.
 */
public class HeddleFileSystem extends FileSystem {
  static final String SCHEME = "heddle";

  private static final URI ROOT = URI.create(SCHEME + ":///");
  private static final int BUFFER_BYTES = 1 << 16;

  /** Frameworks make such a file a private resource, which a node keeps for the user's next job. */
  private static final short OWNER_ONLY = 0700;

  private Path workingDirectory = new Path(ROOT);
  private StagingArea area;

  @Override
  public void initialize(URI uri, Configuration conf) throws IOException {
    super.initialize(uri, conf);
    setConf(conf);
    area = new StagingArea(conf);
  }

  @Override
  public String getScheme() {
    return SCHEME;
  }

  @Override
  public URI getUri() {
    return ROOT;
  }

  /** Null tells Hadoop that there is no delegation token to fetch. */
  @Override
  public String getCanonicalServiceName() {
    return null;
  }

  @Override
  public Path getWorkingDirectory() {
    return workingDirectory;
  }

  @Override
  public void setWorkingDirectory(Path folder) {
    workingDirectory = makeQualified(folder);
  }

  @Override
  public FileStatus getFileStatus(Path path) throws IOException {
    StagedFile file = area.find(key(path));
    if (file == null) {
      throw new FileNotFoundException(makeQualified(path) + " has not been staged");
    }
    FsPermission permission = new FsPermission(OWNER_ONLY);
    return new FileStatus(
        file.size(), file.isFolder, 1, 0, 0, 0, permission, null, null, makeQualified(path));
  }

  @Override
  public FileStatus[] listStatus(Path path) throws IOException {
    FileStatus own = getFileStatus(path);
    if (own.isFile()) {
      return new FileStatus[] {own};
    }
    List<FileStatus> children = new ArrayList<>();
    for (String name : StagingArea.below(key(path)).keySet()) {
      if (!name.contains("/")) {
        children.add(getFileStatus(new Path(path, new Path(null, null, name))));
      }
    }
    return children.toArray(new FileStatus[0]);
  }

  @Override
  public boolean mkdirs(Path path, FsPermission permission) throws IOException {
    StagedFile existing = area.find(key(path));
    if (existing == null) {
      mkdirs(makeQualified(path).getParent(), permission);
      StagingArea.put(key(path), StagedFile.folder());
    } else if (!existing.isFolder) {
      throw new ParentNotDirectoryException(makeQualified(path) + " is a file");
    }
    return true;
  }

  @Override
  public FSDataOutputStream create(
      Path path,
      FsPermission permission,
      boolean overwrite,
      int bufferSize,
      short replication,
      long blockSize,
      Progressable progress)
      throws IOException {
    StagedFile existing = area.find(key(path));
    if (existing != null && (existing.isFolder || !overwrite)) {
      throw new FileAlreadyExistsException(makeQualified(path) + " exists");
    }
    mkdirs(makeQualified(path).getParent(), permission);
    Spool spool = new Spool();
    StagingArea.put(key(path), StagedFile.of(spool));
    return new FSDataOutputStream(
        new BufferedOutputStream(spool.appender(), BUFFER_BYTES), statistics);
  }

  /** Uploads stay in the store, which lets them go once their application has ended. */
  @Override
  public boolean delete(Path path, boolean recursive) throws IOException {
    if (!recursive && !StagingArea.below(key(path)).isEmpty()) {
      throw new PathIsNotEmptyDirectoryException(makeQualified(path).toString());
    }
    return StagingArea.remove(key(path));
  }

  @Override
  public FSDataInputStream open(Path path, int bufferSize) throws IOException {
    throw unsupported("read", path);
  }

  @Override
  public FSDataOutputStream append(Path path, int bufferSize, Progressable progress)
      throws IOException {
    throw unsupported("append to", path);
  }

  @Override
  public boolean rename(Path from, Path to) throws IOException {
    throw unsupported("rename", from);
  }

  private String key(Path path) {
    return makeQualified(path).toUri().getPath();
  }

  private IOException unsupported(String action, Path path) {
    return new IOException(
        "cannot "
            + action
            + " "
            + makeQualified(path)
            + ": heddle: only takes files to containers. Use HDFS, S3 or a shared folder");
  }
}
