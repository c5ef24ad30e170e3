//go:build interop && linux

package interop

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/testcluster"
)

func (d *distribution) mapred(args ...string) string {
	d.t.Helper()
	return d.succeeds(d.java(d.lib, append([]string{"org.apache.hadoop.mapred.JobClient"}, args...)...)).Stdout
}

func jobID(app string) string { return strings.Replace(app, "application", "job", 1) }

func shipLibrariesAndDirectories(d *distribution) {
	// The job names no jar of its own, so its tasks find the class only through -libjars.
	jar := d.compile("ShippedWords", d.lib+"/*")
	d.WriteFile("tables/deep/prefix", "x-")
	args := slices.Concat([]string{"org.apache.hadoop.util.RunJar", jar, "ShippedWords", "-libjars", jar, "-files", d.Path("tables")}, d.options())
	d.succeeds(d.java(d.lib, append(args, "file://"+d.WriteFile("in", "to be or not to be\n"), "file://"+d.Path("out"))...))
	require.Equal(d.t, []string{"x-be\t2\n", "x-not\t1\n", "x-or\t1\n", "x-to\t2\n"}, d.lines(d.Path("out/part-r-*")))
}

func TestHadoopMapReduceShipsLibrariesAndDirectories(t *testing.T) {
	onlyInFullRun(t)
	framework, _ := hadoopJars(t, hadoop3)
	withJars(t, framework, testcluster.Options{}, shipLibrariesAndDirectories)
}

func TestHadoopMapReduceShipsLibrariesAndDirectoriesOnHDFS(t *testing.T) {
	onlyInFullRun(t)
	framework, _ := hadoopJars(t, hadoop3)
	withHDFS(t, framework, func(d *distribution) {
		d.configure(map[string]map[string]string{"mapred-site.xml": {"mapreduce.client.libjars.wildcard": "true"}})
		shipLibrariesAndDirectories(d)
		id := d.AwaitApp(d.newestApp(), (*heddlev1.App).Ended).Id
		require.Equal(t, "6\n", d.mapred("-counter", jobID(id), "org.apache.hadoop.mapreduce.TaskCounter", "MAP_OUTPUT_RECORDS"))
	})
}

func TestHadoopMapReduceJobsCanBeAskedAboutAfterTheirEnd(t *testing.T) {
	onlyInFullRun(t)
	withMapReduce(t, hadoop3, func(m *mapReduce) {
		const tasks = "org.apache.hadoop.mapreduce.TaskCounter"
		app, _ := m.wordCount()
		require.Empty(t, app.TrackingUrl, "no link leads to a JobHistory server")
		require.NotContains(t, m.OK("logs", app.Id, "--tail", "1"), "LogType:job-history")
		status := m.mapred("-status", jobID(app.Id))
		require.Regexp(t, `(?s)Number of maps: 3\s+Number of reduces: 1.*Job state: SUCCEEDED.*Map output records=11`, status)
		for _, counter := range []string{`CPU time spent \(ms\)`, `Physical memory \(bytes\) snapshot`} {
			require.Regexp(t, counter+`=[1-9]`, status)
		}
		require.Equal(t, "6\n", m.mapred("-counter", jobID(app.Id), tasks, "REDUCE_OUTPUT_RECORDS"))
		require.Len(t, regexp.MustCompile(`SUCCEEDED attempt_`).FindAllString(m.mapred("-events", jobID(app.Id), "0", "10"), -1), 4)

		args := slices.Concat([]string{"org.apache.hadoop.util.RunJar", m.examples, "wordcount"},
			m.options("mapreduce.map.maxattempts=1", "mapreduce.job.map.output.collector.class=Absent"))
		require.NotZero(t, m.result(m.java(m.lib, append(args, m.Path("in/0"), m.Path("never"))...)).Status)
		failed := m.AwaitApp(m.newestApp(), (*heddlev1.App).Ended)
		require.Regexp(t, `(?s)Job state: FAILED.*_m_000000 failed`, m.mapred("-status", jobID(failed.Id)))
	})
}

func TestHadoop2MapReduceRuns(t *testing.T) {
	onlyInFullRun(t)
	withMapReduce(t, hadoop2, func(m *mapReduce) {
		// Hadoop 2 is older than Java's modules.
		app, _ := m.wordCount("yarn.app.mapreduce.am.command-opts=-Xmx700m --add-opens=java.base/java.lang=ALL-UNNAMED")
		require.Equal(t, "11\n", m.mapred("-counter", jobID(app.Id), "org.apache.hadoop.mapreduce.TaskCounter", "MAP_OUTPUT_RECORDS"))
		require.Contains(t, m.succeeds(m.yarn(m.lib, "logs -applicationId "+app.Id)).Stdout, "about to shuffle output of map")
	})
}
