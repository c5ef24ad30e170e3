import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.streaming.StreamJob;
import org.apache.hadoop.util.ToolRunner;

/** Runs streaming jobs in Hadoop's local runner, one after another. Each file holds one job's arguments, with NULs between them. */
public class StreamingJobs {
  public static void main(String[] files) throws Exception {
    for (String file : files) {
      Configuration conf = new Configuration();
      conf.set("hadoop.tmp.dir", System.getProperty("java.io.tmpdir"));
      conf.set("mapreduce.jobtracker.staging.root.dir", System.getProperty("java.io.tmpdir"));
      conf.setInt("mapreduce.client.progressmonitor.pollinterval", 10);
      conf.setInt("mapreduce.client.completion.pollinterval", 10);
      conf.setInt("mapreduce.task.io.sort.mb", 1);
      int status = ToolRunner.run(conf, new StreamJob(), Files.readString(Path.of(file)).split("\0", -1));
      System.out.println(file + " ended with " + status);
    }
    System.exit(0);
  }
}
