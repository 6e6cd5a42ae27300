package heddle.hadoop;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.eclipsesource.json.JsonArray;
import com.eclipsesource.json.JsonObject;
import com.eclipsesource.json.JsonValue;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.SocketTimeoutException;
import java.net.URLClassLoader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import java.util.zip.ZipEntry;
import java.util.zip.ZipInputStream;
import java.util.zip.ZipOutputStream;
import org.apache.hadoop.fs.FileAlreadyExistsException;
import org.apache.hadoop.fs.FileContext;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.fs.ParentNotDirectoryException;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.PathIsNotEmptyDirectoryException;
import org.apache.hadoop.fs.permission.FsAction;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.LocalResource;
import org.apache.hadoop.yarn.api.records.LocalResourceType;
import org.apache.hadoop.yarn.api.records.LocalResourceVisibility;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.URL;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.util.Records;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Stages files in {@code heddle:} as Spark does, and submits them to a mock of the file store. */
class StagingTest extends Fixture {
  private static final String SUBMIT = "POST /v1/applications";
  private static final String MISSING = "POST /v1/files/missing";
  private static final String UPLOAD = "PUT /v1/files/";
  private static final String MANIFEST = "__heddle__/heddle-staged.json";
  private static final Path STAGING = new Path("heddle:///ana/.sparkStaging/" + APP);

  private final Map<String, byte[]> store = new ConcurrentHashMap<>();
  private final ApplicationSubmissionContext context =
      Records.newRecord(ApplicationSubmissionContext.class);
  private ContainerLaunchContext master = launch("java Master");
  private FileSystem files;

  @BeforeEach
  void prepare() throws IOException {
    conf.set("fs.heddle.impl", HeddleFileSystem.class.getName());
    conf.set("fs.AbstractFileSystem.heddle.impl", HeddleFs.class.getName());
    files = open(FileSystem.newInstance(STAGING.toUri(), conf));
    opened.add(() -> files.delete(new Path("/"), true));
    server.on(SUBMIT, "201 {'id':'" + APP + "'}");
    server.on("GET " + APP_ROUTE, "200 " + application("ACCEPTED", "SCHEDULED"));
    server.onPrefix(MISSING, this::missing);
    server.onPrefix(UPLOAD, this::keep);
  }

  private String missing(MockServer.Request request) {
    JsonArray absent = new JsonArray();
    for (JsonValue file : request.json().get("files").asArray()) {
      if (!store.containsKey(file.asObject().getString("sha256", null))) {
        absent.add(file);
      }
    }
    return "200 " + new JsonObject().add("files", absent);
  }

  private String keep(MockServer.Request request) {
    String digest = Uploads.sha256(request.bytes);
    if (!request.route.equals(UPLOAD + digest)) {
      return MockServer.problem(400, "invalid_request");
    }
    store.put(digest, request.bytes);
    return "201 {}";
  }

  private Path stage(String name, byte[] bytes) throws IOException {
    Path path = new Path(STAGING, name);
    try (OutputStream out = files.create(path)) {
      out.write(bytes);
    }
    return path;
  }

  private static void add(
      ContainerLaunchContext launch, String name, Path path, LocalResourceType type) {
    launch
        .getLocalResources()
        .put(
            name,
            LocalResource.newInstance(
                URL.fromPath(path), type, LocalResourceVisibility.PRIVATE, 1, 1));
  }

  private JsonObject submit() throws Exception {
    context.setApplicationId(APP);
    context.setAMContainerSpec(master);
    context.setResource(Resource.newInstance(1024, 1));
    client().submitApplication(context);
    return server.last(SUBMIT).json();
  }

  private static JsonObject file(JsonObject spec, String name) {
    for (JsonValue file : spec.get("files").asArray()) {
      if (file.asObject().get("name").asString().equals(name)) {
        return file.asObject();
      }
    }
    throw new AssertionError(name + " is not in " + spec);
  }

  /** Returns what a node would fetch. */
  private byte[] fetch(JsonObject file) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    for (JsonValue part : file.get("parts").asArray()) {
      bytes.write(store.get(part.asString()));
    }
    return bytes.toByteArray();
  }

  private List<MockServer.Request> uploads() {
    return server.requests.stream()
        .filter(request -> request.route.startsWith(UPLOAD))
        .collect(Collectors.toList());
  }

  private static byte[] bytes(String text) {
    return text.getBytes(StandardCharsets.UTF_8);
  }

  private static byte[] zipAt(long timeMs) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (ZipOutputStream zip = new ZipOutputStream(bytes)) {
      for (String name : Arrays.asList("core.jar", "sql.jar")) {
        ZipEntry entry = new ZipEntry(name);
        entry.setTime(timeMs);
        zip.putNextEntry(entry);
        zip.write(bytes("in " + name));
      }
    }
    return bytes.toByteArray();
  }

  private static String unzip(byte[] bytes) throws IOException {
    Map<String, String> entries = new TreeMap<>();
    try (ZipInputStream zip = new ZipInputStream(new ByteArrayInputStream(bytes))) {
      for (ZipEntry entry; (entry = zip.getNextEntry()) != null; ) {
        StringBuilder text = new StringBuilder();
        for (int next; (next = zip.read()) >= 0; ) {
          text.append((char) next);
        }
        entries.put(entry.getName(), text.toString());
      }
    }
    return entries.toString();
  }

  @Test
  void theFileSystemAnswersWhatSparkAsks() throws Exception {
    Path path = stage("a b#1%.txt", bytes("hello"));
    assertEquals(STAGING, FileContext.getFileContext(STAGING.toUri(), conf).resolvePath(STAGING));
    FileStatus status = files.getFileStatus(new Path(path.toUri().getPath()));
    assertEquals(5, status.getLen());
    assertEquals(FsAction.NONE, status.getPermission().getOtherAction());
    assertArrayEquals(new FileStatus[] {status}, files.listStatus(STAGING));
    assertEquals(0, files.addDelegationTokens("yarn", new Credentials()).length);

    assertThrows(FileAlreadyExistsException.class, () -> files.create(path, false));
    assertThrows(ParentNotDirectoryException.class, () -> files.create(new Path(path, "inner")));
    assertThrows(PathIsNotEmptyDirectoryException.class, () -> files.delete(STAGING, false));
    assertHas(assertThrows(IOException.class, () -> files.open(path)).getMessage(), "Use HDFS");

    Path neighbour = stage("../" + APP + "0/kept", bytes(""));
    assertTrue(files.delete(STAGING, true));
    assertThrows(FileNotFoundException.class, () -> files.getFileStatus(path));
    assertFalse(files.delete(STAGING, true));
    assertTrue(files.exists(neighbour));
  }

  @Test
  void stagedFilesBecomePartsAndOthersKeepTheirUrls() throws Exception {
    byte[] large = new byte[Uploads.PART_BYTES + 1];
    new Random(1).nextBytes(large);
    add(master, "large", stage("large.bin", large), LocalResourceType.FILE);
    add(master, "empty", stage("empty", new byte[0]), LocalResourceType.FILE);
    add(master, "data", stage("data.zip", zipAt(0)), LocalResourceType.ARCHIVE);
    add(master, "shared", new Path("hdfs://store/shared"), LocalResourceType.FILE);
    stage("unused", bytes("no resource names this"));
    Spool spool = new StagingArea(conf).find(STAGING.toUri().getPath() + "/large.bin").spool;

    JsonObject job = submit();
    assertEquals(2, file(job, "large").get("parts").asArray().size());
    assertArrayEquals(large, fetch(file(job, "large")));
    assertArrayEquals(zipAt(0), fetch(file(job, "data")));
    assertTrue(file(job, "data").getBoolean("archive", false));
    assertJson(
        "{'name':'empty','parts':['e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855'],"
            + "'archive':false,'executable':true,'visibility':'private'}",
        file(job, "empty"));
    assertEquals("hdfs://store/shared", file(job, "shared").getString("url", null));
    assertEquals(5, uploads().size(), "four parts and the manifest");
    assertThrows(IOException.class, spool::size, "the client's copy is gone");

    assertEquals(job.get("files"), submit().get("files"));
    assertEquals(5, uploads().size());
  }

  @Test
  void sparksJarsAreTheSameUploadWheneverTheyWereZipped() throws Exception {
    byte[] earlier = zipAt(1_700_000_000_000L);
    byte[] later = zipAt(1_800_000_000_000L);
    assertNotEquals(Uploads.sha256(earlier), Uploads.sha256(later));
    add(master, "libs", stage("__spark_libs__1.zip", earlier), LocalResourceType.ARCHIVE);
    JsonObject first = file(submit(), "libs");
    assertEquals("{core.jar=in core.jar, sql.jar=in sql.jar}", unzip(fetch(first)));

    master = launch("java Master");
    add(master, "libs", stage("__spark_libs__2.zip", later), LocalResourceType.ARCHIVE);
    assertEquals(first, file(submit(), "libs"));
    assertEquals(3, uploads().size(), "the zip and two manifests");
  }

  @Test
  void aFolderTravelsAsAZip() throws Exception {
    assertTrue(new File(folder, "models/empty").mkdirs());
    write("models/weights", "123");
    Path target = new Path(STAGING, "models");
    assertTrue(FileUtil.copy(new File(folder, "models"), files, target, false, conf));
    add(master, "models", target, LocalResourceType.FILE);

    JsonObject file = file(submit(), "models");
    assertTrue(file.getBoolean("archive", false));
    assertEquals("{empty/=, weights=123}", unzip(fetch(file)));
  }

  @Test
  void aMasterPassesOnOnlyWhatItWasSubmittedWith() throws Exception {
    Path path = stage("__spark_conf__.zip", zipAt(0));
    add(master, "conf", path, LocalResourceType.ARCHIVE);
    JsonObject job = submit();

    // The master's JVM has written nothing, and has the manifest on its class path.
    files.delete(STAGING, true);
    Files.write(new File(folder, StagingArea.MANIFEST).toPath(), fetch(file(job, MANIFEST)));
    conf.setClassLoader(open(new URLClassLoader(new java.net.URL[] {folder.toURI().toURL()})));
    FileSystem inMaster = open(FileSystem.newInstance(STAGING.toUri(), conf));
    assertEquals(zipAt(0).length, inMaster.getFileStatus(path).getLen());
    ContainerLaunchContext executor = launch("java Executor");
    add(executor, "conf", path, LocalResourceType.ARCHIVE);
    assertEquals(file(job, "conf"), file(LaunchSpecs.of(executor, conf), "conf"));

    add(executor, "late", stage("late", bytes("written by the master")), LocalResourceType.FILE);
    assertHas(
        assertThrows(YarnException.class, () -> LaunchSpecs.of(executor, conf)).getMessage(),
        "resource late",
        "submitted with");
  }

  @Test
  void anUnmanagedMastersJobHoldsItsUploads() throws Exception {
    add(master, "app.jar", stage("app.jar", bytes("classes")), LocalResourceType.FILE);
    add(master, "shared", new Path("hdfs://store/shared"), LocalResourceType.FILE);
    context.setUnmanagedAM(true);
    JsonObject job = submit();
    assertEquals(1, job.get("files").asArray().size());
    assertArrayEquals(bytes("classes"), fetch(file(job, "app.jar")));
  }

  @Test
  void aJobWithNoStagedFileNeedsNoStore() throws Exception {
    add(master, "shared", new Path("file:///shared"), LocalResourceType.FILE);
    assertEquals(3, submit().get("files").asArray().size());
    assertEquals(Collections.emptyList(), server.received(MISSING));
  }

  @Test
  void aFileThatWasNeverStagedIsRefused() {
    add(master, "absent", new Path(STAGING, "absent"), LocalResourceType.FILE);
    assertHas(
        assertThrows(YarnException.class, this::submit).getMessage(), "absent has not been staged");
  }

  @Test
  void aFullStoreRefusesBeforeAnythingIsSent() throws Exception {
    server.on(MISSING, MockServer.problem(507, "file_store_full"));
    add(master, "app.jar", stage("app.jar", bytes("classes")), LocalResourceType.FILE);
    assertHas(
        assertThrows(YarnException.class, this::submit).getMessage(),
        "cannot upload the staged files",
        "the detail of file_store_full");
    assertEquals(1, server.requests.size());
  }

  @Test
  void aStoreThatFillsUpAndHangsUpIsNotTriedForever() throws Exception {
    server.onPrefix(
        UPLOAD,
        request -> {
          server.on(MISSING, MockServer.problem(507, "file_store_full"));
          return "" + MockServer.DROP;
        });
    add(master, "app.jar", stage("app.jar", bytes("classes")), LocalResourceType.FILE);
    assertHas(assertThrows(YarnException.class, this::submit).getMessage(), "file_store_full");
    assertEquals(1, uploads().size());
  }

  @Test
  void anUploadGoesToTheNextServerIfOneDies() throws Exception {
    MockServer dying = open(new MockServer());
    dying.onPrefix(MISSING, this::missing);
    dying.onPrefix(UPLOAD, request -> "" + MockServer.DROP);
    conf.set(Settings.SERVER, dying.url + "," + server.url);
    add(master, "app.jar", stage("app.jar", bytes("classes")), LocalResourceType.FILE);
    assertArrayEquals(bytes("classes"), fetch(file(submit(), "app.jar")));
    assertEquals(1, dying.received(UPLOAD + Uploads.sha256(bytes("classes"))).size());
  }

  @Test
  void anUploadGivesUpOnAServerThatStopsReading() throws Exception {
    ServerSocket frozen = open(new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1")));
    String url = "http://127.0.0.1:" + frozen.getLocalPort();
    assertThrows(
        SocketTimeoutException.class,
        () -> Http.stream(Http.open(url, null, 100), new byte[4 * Uploads.PART_BYTES], 100));
  }
}
