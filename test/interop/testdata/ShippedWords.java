import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Paths;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;
import org.apache.hadoop.util.GenericOptionsParser;

/** Comes from -libjars, and puts a prefix from the directory in -files before each word. */
public class ShippedWords extends Mapper<Object, Text, Text, IntWritable> {
  @Override
  protected void map(Object key, Text line, Context context) throws IOException, InterruptedException {
    String prefix = Files.readString(Paths.get("tables/deep/prefix"));
    for (String word : line.toString().split(" ")) {
      context.write(new Text(prefix + word), new IntWritable(1));
    }
  }

  /** Runs the job as Hadoop's tools do, so that it takes the generic options. */
  public static void main(String[] args) throws Exception {
    Job job = Job.getInstance();
    String[] paths = new GenericOptionsParser(job.getConfiguration(), args).getRemainingArgs();
    job.setMapperClass(ShippedWords.class);
    job.setReducerClass(IntSumReducer.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(IntWritable.class);
    FileInputFormat.addInputPaths(job, paths[0]);
    FileOutputFormat.setOutputPath(job, new Path(paths[1]));
    System.exit(job.waitForCompletion(true) ? 0 : 1);
  }
}
