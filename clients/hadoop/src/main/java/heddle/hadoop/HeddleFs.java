package heddle.hadoop;

import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.DelegateToFileSystem;

/**
 * Offers {@link HeddleFileSystem} through Hadoop's {@code FileContext}, with which Spark resolves
 * its staging folder. It is the class to name in {@code fs.AbstractFileSystem.heddle.impl}.
 */
public class HeddleFs extends DelegateToFileSystem {
  public HeddleFs(URI uri, Configuration conf) throws IOException, URISyntaxException {
    super(uri, new HeddleFileSystem(), conf, HeddleFileSystem.SCHEME, false);
  }
}
