//go:build interop && linux

package interop

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/testcluster"
)

type mapReduce struct {
	*distribution
	examples string
	jobs     int
}

// withMapReduce runs test on a cluster that has Hadoop's jars, and three input files.
func withMapReduce(t *testing.T, version string, test func(*mapReduce)) {
	framework, examples := hadoopJars(t, version)
	withJars(t, framework, testcluster.Options{}, func(d *distribution) {
		for i, text := range []string{"to be or not to be\n", "be quick\n", "or be late\n"} {
			d.WriteFile(fmt.Sprint("in/", i), text)
		}
		test(&mapReduce{distribution: d, examples: d.only(examples)})
	})
}

// options fit a job to the cluster, and add settings.
func (d *distribution) options(settings ...string) (args []string) {
	for _, setting := range append([]string{
		"mapreduce.application.classpath=" + d.lib + "/*", "yarn.app.mapreduce.am.staging-dir=" + d.Path("staging"),
		"yarn.app.mapreduce.am.resource.mb=1024", "mapreduce.map.memory.mb=512", "mapreduce.reduce.memory.mb=512", "mapreduce.task.io.sort.mb=4",
		"mapreduce.map.speculative=false", "mapreduce.reduce.speculative=false",
	}, settings...) {
		args = append(args, "-D", setting)
	}
	return args
}

// wordCount runs Hadoop's own example, checks its result, and returns the application with its containers.
func (m *mapReduce) wordCount(settings ...string) (*heddlev1.App, []*heddlev1.Container) {
	m.jobs++
	out := m.Path(fmt.Sprint("out", m.jobs))
	args := append([]string{"-Djava.io.tmpdir=" + m.Dir, "org.apache.hadoop.util.RunJar", m.examples, "wordcount"}, m.options(settings...)...)
	m.succeeds(m.java(m.lib, append(args, m.Path("in"), out)...))
	lines := m.lines(out + "/part-r-*")
	require.ElementsMatch(m.t, []string{"be\t4\n", "late\t1\n", "not\t1\n", "or\t2\n", "quick\t1\n", "to\t2\n"}, lines)
	app := m.AwaitApp(m.newestApp(), (*heddlev1.App).Ended)
	require.Equal(m.t, heddlev1.FinalStatus_SUCCEEDED, app.FinalStatus)
	return app, m.Containers(app.Id)
}

// reducersStartEarly reports whether a reducer was granted before the last map was.
func (m *mapReduce) reducersStartEarly(containers []*heddlev1.Container) bool {
	const reducePriority, mapPriority = 10, 20
	granted := map[int32][]int64{}
	for _, container := range containers {
		granted[container.Priority] = append(granted[container.Priority], container.GrantedAtMs)
	}
	require.NotEmpty(m.t, granted[reducePriority])
	require.NotEmpty(m.t, granted[mapPriority])
	return slices.Min(granted[reducePriority]) < slices.Max(granted[mapPriority])
}

func TestHadoopMapReduceShufflesBetweenNodes(t *testing.T) {
	withMapReduce(t, hadoop3, func(m *mapReduce) {
		app, _ := m.wordCount("mapreduce.job.reduces=2")
		require.Len(t, app.Nodes, 2)
		require.Contains(t, m.OK("logs", app.Id, "--file", "syslog.shuffle"), "about to shuffle output of map")
	})
}

func TestHadoopMapReduceSettingsTakeEffect(t *testing.T) {
	onlyInFullRun(t)
	withMapReduce(t, hadoop3, func(m *mapReduce) {
		_, containers := m.wordCount("mapreduce.job.ubertask.enable=true")
		require.Len(t, containers, 1, "an uber job runs in its master")
		for slowStart, early := range map[string]bool{"0": true, "1": false} {
			_, containers = m.wordCount("mapreduce.job.running.map.limit=1", "mapreduce.job.reduce.slowstart.completedmaps="+slowStart)
			require.Equal(t, early, m.reducersStartEarly(containers), "slow-start %s", slowStart)
		}
	})
}
