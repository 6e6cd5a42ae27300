import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.TreeSet;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;

/**
 * SparkInputs FOLDER FILE...: reports the lines that executors read in the files, and in the
 * resource "resource.txt". pyspark_inputs.py is its twin.
 */
public class SparkInputs {
  public static void main(String[] arguments) throws Exception {
    String folder = arguments[0];
    String[] files = Arrays.copyOfRange(arguments, 1, arguments.length);
    try (JavaSparkContext spark = new JavaSparkContext(new SparkConf())) {
      Checkpoint.pass(folder, "driver");
      List<String> texts =
          spark.parallelize(Arrays.asList(1, 2, 3, 4), 4).map(task -> read(files)).collect();
      Checkpoint.report(folder, String.join("\n", new TreeSet<>(texts)));
    }
  }

  private static String read(String[] files) throws Exception {
    List<String> lines = new ArrayList<>();
    for (String file : files) {
      lines.addAll(Files.readAllLines(Paths.get(file)));
    }
    ClassLoader loader = Thread.currentThread().getContextClassLoader();
    try (BufferedReader resource =
        new BufferedReader(
            new InputStreamReader(
                loader.getResourceAsStream("resource.txt"), StandardCharsets.UTF_8))) {
      lines.add(resource.readLine());
    }
    return String.join(" ", lines);
  }
}
