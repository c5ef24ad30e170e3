import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;
import org.apache.hadoop.io.MD5Hash;

/** Runs two NameNodes and three DataNodes in the directory args[0]. It answers each line of its input with a line. */
public class MiniHdfs {
  static MiniDFSCluster cluster;
  static int active = 0;
  static final Map<String, MiniDFSCluster.DataNodeProperties> stopped = new HashMap<>();

  public static void main(String[] args) {
    PrintStream answers = System.out;
    System.setOut(System.err);
    try {
      answers.println(start(new File(args[0]), Integer.parseInt(args[1])));
      BufferedReader commands = new BufferedReader(new InputStreamReader(System.in));
      for (String line; (line = commands.readLine()) != null; ) {
        answers.println(run(line.split(" ", 2)));
      }
    } catch (Throwable failure) {
      failure.printStackTrace();
    }
    Runtime.getRuntime().halt(1);
  }

  /** Takes four ports for the NameNodes, and returns the DataNodes' addresses. */
  static String start(File dir, int firstPort) throws Exception {
    Configuration conf = new HdfsConfiguration();
    conf.setInt("dfs.blocksize", 1 << 20);
    conf.setInt("dfs.heartbeat.interval", 1);
    conf.setBoolean("dfs.namenode.redundancy.considerLoad", false);
    MiniDFSNNTopology.NSConf service = new MiniDFSNNTopology.NSConf("ha");
    for (int i = 0; i < 2; i++) {
      service.addNN(new MiniDFSNNTopology.NNConf("nn" + i).setIpcPort(firstPort + 2 * i).setHttpPort(firstPort + 2 * i + 1));
    }
    cluster = new MiniDFSCluster.Builder(conf, dir).nnTopology(new MiniDFSNNTopology().addNameservice(service)).numDataNodes(3).build();
    cluster.transitionToActive(active);
    cluster.waitActive();
    fs().setPermission(new Path("/"), new FsPermission((short) 01777));
    StringBuilder addresses = new StringBuilder();
    cluster.getDataNodes().forEach(node -> addresses.append(" ").append(node.getDatanodeId().getXferAddr()));
    return addresses.toString();
  }

  static DistributedFileSystem fs() throws Exception {
    return cluster.getFileSystem(active);
  }

  static String run(String[] command) throws Exception {
    switch (command[0]) {
      case "stop-datanode" -> stopped.put(command[1], cluster.stopDataNode(command[1]));
      case "start-datanode" -> {
        cluster.restartDataNode(stopped.remove(command[1]), true);
        while (!cluster.getDataNodes().stream().allMatch(node -> node.isDatanodeFullyStarted())) {
          Thread.sleep(20);
        }
      }
      case "stop-namenode" -> cluster.shutdownNameNode(active);
      case "activate-other" -> cluster.transitionToActive(active = 1 - active);
      case "start-standby" -> cluster.restartNameNode(1 - active, false);
      case "erasure-code" -> {
        fs().enableErasureCodingPolicy("XOR-2-1-1024k");
        fs().mkdirs(new Path(command[1]));
        fs().setPermission(new Path(command[1]), new FsPermission((short) 0777));
        fs().setErasureCodingPolicy(new Path(command[1]), "XOR-2-1-1024k");
        try (var file = fs().create(new Path(command[1], "file"))) {
          file.writeBytes("some words\n");
        }
      }
      case "describe" -> {
        FileStatus status = fs().getFileStatus(new Path(command[1]));
        return status.getPermission() + " " + status.getReplication() + " " + status.getBlockSize();
      }
      case "md5" -> {
        try (var file = fs().open(new Path(command[1]))) {
          return MD5Hash.digest(file).toString();
        }
      }
      default -> throw new IllegalArgumentException(command[0]);
    }
    return "";
  }
}
