//go:build interop && linux

package interop

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/internal/hadoop/site"
	"heddle/test/minihdfs"
	"heddle/test/testcluster"
	"heddle/test/toolcache"
)

const (
	hadoop3 = "3.4.2"
	hadoop2 = "2.10.2"
)

// hadoopJars returns the directories that hold Hadoop's clients with MapReduce, and its examples.
func hadoopJars(t *testing.T, version string) (framework, examples string) {
	jar := func(name string) string { return "org.apache.hadoop:hadoop-" + name + ":" + version }
	return toolcache.MavenWithDependencies(t, jar("common"), jar("hdfs-client"), jar("yarn-common"), jar("mapreduce-client-app"), jar("mapreduce-client-jobclient")),
		toolcache.Maven(t, jar("mapreduce-examples"))
}

// distribution is a cluster whose hosts have Hadoop's jars in lib.
type distribution struct {
	*gatewayCluster
	lib string
}

// withJars runs test on a cluster that has the jars in framework. The masters of Hadoop
// and Tez always listen on every interface, so it runs in a network of its own.
func withJars(t *testing.T, framework string, options testcluster.Options, test func(*distribution)) {
	if testcluster.InOwnNetwork(t) {
		test(startDistribution(t, framework, options))
	}
}

func startDistribution(t *testing.T, framework string, options testcluster.Options) *distribution {
	c := startGateway(t, options)
	return &distribution{c, c.Expose("hadoop", framework+"/*.jar")}
}

// withHDFS is withJars on a cluster whose default file system is an HDFS.
func withHDFS(t *testing.T, framework string, test func(*distribution)) {
	minihdfs.Install(t)
	if testcluster.InOwnNetwork(t) {
		conf := strings.TrimPrefix(StartHDFS(t).Env[0], "HADOOP_CONF_DIR=")
		test(startDistribution(t, framework, testcluster.Options{RMArgs: []string{"--hadoop-conf-dir", conf}}))
	}
}

// only returns the path, which the user can read, of the one jar in dir.
func (c *gatewayCluster) only(dir string) string {
	jars, _ := filepath.Glob(c.Expose(filepath.Base(dir), dir+"/*.jar") + "/*")
	require.Len(c.t, jars, 1)
	return jars[0]
}

// configure gives the user a configuration of their own, and sets the shell up on top of it.
func (c *gatewayCluster) configure(files map[string]map[string]string) {
	for name, properties := range files {
		c.WriteFile("own-conf/"+name, string(site.Format(properties)))
	}
	c.Env = append(c.Env, "HADOOP_CONF_DIR="+c.Path("own-conf"))
	c.setUpShell()
}

// yarn chooses the main class as the yarn script does.
func (c *gatewayCluster) yarn(jars, line string) *testcluster.Process {
	class, args := "ApplicationCLI", strings.Fields(line)
	others := map[string]string{"node": "NodeCLI", "queue": "QueueCLI", "logs": "LogsCLI", "top": "TopCLI", "rmadmin": "RMAdminCLI", "cluster": "ClusterCLI"}
	if other := others[args[0]]; other != "" {
		class, args = other, args[1:]
	}
	return c.java(jars, append([]string{"org.apache.hadoop.yarn.client.cli." + class}, args...)...)
}

// lines returns the lines of the files that match pattern.
func (c *gatewayCluster) lines(pattern string) (lines []string) {
	parts, _ := filepath.Glob(pattern)
	for _, part := range parts {
		lines = slices.AppendSeq(lines, strings.Lines(string(c.read(part))))
	}
	return lines
}

// testdata gives the user a copy of a file in testdata.
func (c *gatewayCluster) testdata(name string) string {
	content, err := os.ReadFile("testdata/" + name)
	require.NoError(c.t, err)
	return c.WriteFile(name, string(content))
}

// compile makes a jar of a class in testdata.
func (c *gatewayCluster) compile(class, classPath string) string {
	classes := c.Mkdir(class)
	c.succeeds(c.Start(c.Command("javac", "-proc:none", "-cp", classPath, "-d", classes, c.testdata(class+".java"))))
	c.succeeds(c.Start(c.Command("jar", "--create", "--file", class+".jar", "-C", classes, ".")))
	return c.Path(class + ".jar")
}
