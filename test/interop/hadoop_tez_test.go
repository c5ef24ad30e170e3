//go:build interop && linux

package interop

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/testcluster"
	"heddle/test/toolcache"
)

const (
	tezVersion  = "0.10.5"
	hiveVersion = "4.1.0"
)

func tezJars(t *testing.T) string {
	var jars []string
	for _, name := range []string{"dag", "examples", "mapreduce", "runtime-internals", "runtime-library"} {
		jars = append(jars, "org.apache.tez:tez-"+name+":"+tezVersion)
	}
	return toolcache.MavenWithDependencies(t, jars...)
}

func (d *distribution) tezSite() map[string]string {
	return map[string]string{
		"tez.ignore.lib.uris": "true", "tez.cluster.additional.classpath.prefix": d.lib + "/*", "tez.staging-dir": d.Mkdir("staging"),
		"tez.am.resource.memory.mb": "1024", "tez.task.resource.memory.mb": "600", "tez.runtime.io.sort.mb": "16",
		// Tez's defaults name another garbage collector than the tests' own.
		"tez.am.launch.cmd-opts": javaOpens(), "tez.task.launch.cmd-opts": quickJVM,
		// Every partition then comes through the shuffle service, also from a task's own node.
		"tez.runtime.optimize.local.fetch": "false", "tez.runtime.transfer.data-via-events.enabled": "false",
	}
}

func TestHadoopTezShuffles(t *testing.T) {
	onlyInFullRun(t)
	withJars(t, tezJars(t), testcluster.Options{}, func(d *distribution) {
		d.configure(map[string]map[string]string{"tez-site.xml": d.tezSite()})
		d.WriteFile("in/0", "b c a c\n")
		d.WriteFile("in/1", "c b\n")
		client := d.java(d.lib, "org.apache.tez.examples.OrderedWordCount", d.Path("in"), d.Path("out"), "2")
		d.succeeds(client)
		require.Equal(t, []string{"a\t1\n", "b\t2\n", "c\t3\n"}, d.lines(d.Path("out/part-*")))
		require.Equal(t, heddlev1.FinalStatus_SUCCEEDED, d.AwaitApp(d.newestApp(), (*heddlev1.App).Ended).FinalStatus)
	})
}

// writeSales makes two tables, and returns the rows of their join's totals by city.
func (d *distribution) writeSales() (totals []string) {
	const shopCount, cityCount = 50, 7
	random := rand.New(rand.NewPCG(1, 2))
	var shops, sales strings.Builder
	var counts, sums [cityCount]int
	for shop := range shopCount {
		fmt.Fprintf(&shops, "%d,city%d\n", shop, shop%cityCount)
	}
	for range 20_000 {
		// Some sales are of no known shop.
		shop, amount := random.IntN(shopCount+10), random.IntN(1000)
		fmt.Fprintf(&sales, "%d,%d\n", shop, amount)
		if shop < shopCount {
			counts[shop%cityCount]++
			sums[shop%cityCount] += amount
		}
	}
	d.WriteFile("shops/all", shops.String())
	d.WriteFile("sales/all", sales.String())
	for city := range cityCount {
		totals = append(totals, fmt.Sprintf("row: city%d\t%d\t%d", city, counts[city], sums[city]))
	}
	return totals
}

// javaOpens lets Tez and Hive into the parts of Java 17 that they use.
func javaOpens() string {
	var options []string
	for _, name := range []string{"io", "lang", "lang.reflect", "net", "nio", "time", "util", "util.concurrent", "util.concurrent.atomic", "util.regex"} {
		options = append(options, "--add-opens=java.base/java."+name+"=ALL-UNNAMED")
	}
	return strings.Join(options, " ")
}

func TestHadoopHiveJoinsOnTez(t *testing.T) {
	onlyInFullRun(t)
	// hive-exec holds the metastore too, but not what that needs to reach its database, nor HDFS's server classes.
	hive := toolcache.MavenWithDependencies(t, "org.apache.hive:hive-exec:"+hiveVersion, "org.datanucleus:datanucleus-api-jdo:6.0.5",
		"org.datanucleus:datanucleus-rdbms:6.0.10", "org.datanucleus:javax.jdo:3.2.1", "com.zaxxer:HikariCP:4.0.3", "org.apache.hadoop:hadoop-hdfs:3.4.1")
	withJars(t, tezJars(t), testcluster.Options{}, func(d *distribution) {
		classPath := d.lib + "/*:" + d.Expose("hive", hive+"/*.jar")
		d.configure(map[string]map[string]string{"tez-site.xml": d.tezSite(), "hive-site.xml": {
			"hive.tez.java.opts":    "-Xmx500m " + javaOpens(),
			"hive.execution.engine": "tez", "hive.tez.container.size": "700", "hive.auto.convert.join": "false",
			"hive.metastore.warehouse.dir": d.Mkdir("warehouse"), "hive.exec.scratchdir": d.Path("scratch"), "hive.user.install.directory": d.Mkdir("user"),
			"hive.metastore.schema.verification": "false", "datanucleus.schema.autoCreateAll": "true",
			"javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
		}})
		totals := d.writeSales()
		table := "CREATE EXTERNAL TABLE %s (%s) ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' LOCATION '%s'"
		jar := d.compile("HiveQueries", classPath+"/*")
		d.Env = append(d.Env, "JDK_JAVA_OPTIONS="+javaOpens())
		result := d.succeeds(d.java(jar+":"+classPath, "-Djava.io.tmpdir="+d.Dir, "HiveQueries",
			fmt.Sprintf(table, "shops", "id INT, city STRING", d.Path("shops")), fmt.Sprintf(table, "sales", "shop INT, amount INT", d.Path("sales")),
			"SELECT city, count(*), sum(amount) FROM sales JOIN shops ON shop = id GROUP BY city ORDER BY city"))
		require.Equal(t, totals, regexp.MustCompile(`(?m)^row: .*`).FindAllString(result.Stdout, -1))
		require.True(t, slices.ContainsFunc(d.Apps(), func(app *heddlev1.App) bool { return app.Type == "TEZ" && len(d.Containers(app.Id)) > 1 }))
	})
}
