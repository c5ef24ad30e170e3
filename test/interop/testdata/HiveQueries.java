import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.ql.DriverFactory;
import org.apache.hadoop.hive.ql.IDriver;
import org.apache.hadoop.hive.ql.session.SessionState;

/** Runs each argument as a statement, as Hive's shell does, and prints the rows. */
public class HiveQueries {
  public static void main(String[] statements) {
    try {
      HiveConf conf = new HiveConf();
      SessionState session = SessionState.start(conf);
      for (String statement : statements) {
        try (IDriver driver = DriverFactory.newDriver(conf)) {
          driver.run(statement);
          for (List<String> rows = new ArrayList<>(); driver.getResults(rows); rows.clear()) {
            rows.forEach(row -> System.out.println("row: " + row));
          }
        }
      }
      session.close();
      System.exit(0);
    } catch (Throwable failure) {
      failure.printStackTrace();
      System.exit(1);
    }
  }
}
