//go:build bench

package scheduler_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/internal/resource"
	"heddle/test/toolcache"
)

var (
	warmUp = flag.Duration("warm-up", 10*time.Second, "how long Hadoop's JVM runs before it is timed")
	window = flag.Duration("window", time.Second, "the CPU time of each of the five timed windows")
)

const (
	hadoopVersion = "3.5.0"
	windows       = 5
	batch         = 100
)

// result is the best timed window of one scheduler, and the cluster's state at the end.
type result struct {
	perSecond, full float64
	reserved        int
}

func (r result) String() string {
	return fmt.Sprintf("%9.0f allocations per CPU second, %.1f%% full, %d nodes reserved", r.perSecond, r.full, r.reserved)
}

// TestAgainstHadoop runs each workload on both schedulers, and prints the ratio.
func TestAgainstHadoop(t *testing.T) {
	jars := toolcache.Maven(t,
		"org.apache.hadoop:hadoop-client-api:"+hadoopVersion,
		"org.apache.hadoop:hadoop-client-runtime:"+hadoopVersion,
		"org.apache.hadoop:hadoop-client-minicluster:"+hadoopVersion,
		"org.slf4j:slf4j-api:1.7.36", "org.slf4j:slf4j-nop:1.7.36",
		"commons-logging:commons-logging:1.2", "ch.qos.reload4j:reload4j:1.2.22")
	classes := t.TempDir()
	classPath := classes + string(filepath.ListSeparator) + filepath.Join(jars, "*")
	toolcache.Run(t, "javac", "-proc:none", "-cp", classPath, "-d", classes, "testdata/Driver.java")
	for _, kind := range []struct {
		name  string
		build func(int) *workload
	}{{"simple", simple}, {"mixed", mixed}, {"defaults", defaults}} {
		t.Run(kind.name, func(t *testing.T) {
			hadoop := runHadoop(t, kind.build(10_000), classPath)
			heddle := runHeddle(t, kind.build(10_000))
			fmt.Printf("%-8s Hadoop %s\n%-8[1]s Heddle %[3]s\n%-8[1]s ratio  %9.1[4]f\n", kind.name, hadoop, heddle, heddle.perSecond/hadoop.perSecond)
		})
	}
}

func runHeddle(t *testing.T, w *workload) (r result) {
	d := start(t, w).warm(t)
	for range windows {
		granted, began := 0, cpuTime(t)
		for cpuTime(t)-began < *window {
			granted += d.round(t, batch)
		}
		r.perSecond = max(r.perSecond, float64(granted)/(cpuTime(t)-began).Seconds())
	}
	require.NoError(t, d.Check())
	r.full, r.reserved = d.state()
	return r
}

func runHadoop(t *testing.T, w *workload, classPath string) (r result) {
	// Its fastest settings: no cap on containers for each heartbeat, and no waiting for locality.
	maps.Copy(w.settings, map[string]string{
		prefix + "per-node-heartbeat.maximum-container-assignments": "-1",
		prefix + "per-node-heartbeat.maximum-offswitch-assignments": "1000",
		prefix + "schedule-asynchronously.enable":                   "false",
		prefix + "node-locality-delay":                              "0",
		prefix + "rack-locality-additional-delay":                   "0",
	})
	settings := filepath.Join(t.TempDir(), "queues.xml")
	require.NoError(t, os.WriteFile(settings, w.xml(), 0o600))
	java := exec.Command("java", "-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-XX:+AlwaysPreTouch", "-cp", classPath, "Driver",
		settings, fmt.Sprint(batch), fmt.Sprint(warmUp.Milliseconds()), fmt.Sprint(windows), fmt.Sprint(window.Milliseconds()))
	java.Stdin, java.Stderr = strings.NewReader(w.text()), os.Stderr
	output, err := java.Output()
	require.NoError(t, err)
	_, err = fmt.Sscan(string(output), &r.perSecond, &r.full, &r.reserved)
	require.NoError(t, err)
	return r
}

// text describes the nodes, applications and asks to the Java driver.
func (w *workload) text() string {
	var text strings.Builder
	for _, n := range w.nodes {
		fmt.Fprintln(&text, "node", n.Host, n.Rack, n.Capacity[resource.Memory], n.Capacity[resource.VCores])
	}
	for _, app := range w.apps {
		fmt.Fprintln(&text, "app", app.queue, app.user)
		for _, ask := range app.asks {
			places := slices.Concat(slices.Sorted(maps.Keys(ask.Hosts)), slices.Sorted(maps.Keys(ask.Racks)))
			fmt.Fprintln(&text, "ask", ask.Size[resource.Memory], ask.Size[resource.VCores], ask.Count, strings.Join(places, " "))
		}
	}
	return text.String()
}
