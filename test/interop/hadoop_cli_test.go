//go:build interop && linux

package interop

import (
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/testcluster"
)

func TestHadoopYarnCLI(t *testing.T) {
	jars := sparkDir(t, spark4) + "/jars/"
	c := startGateway(t, testcluster.Options{Queues: "queues: [{name: default, capacity: 75%}, {name: batch, capacity: 25%}]"})
	lib := c.Expose("lib", jars+"hadoop-client-*", jars+"slf4j-api-*", jars+"log4j-*", jars+"jcl-over-*", jars+"commons-cli-*")
	yarn := func(line string) *testcluster.Process { return c.yarn(lib, line) }
	id := c.Detach("run", "--name", "sleeper", "--", "sleep", "3600")
	c.await("the task", func() bool { return len(c.workers(id)) == 1 })
	attempt, task, node := c.App(id).Attempts[0].Id, c.workers(id)[0].Id, c.Nodes[0].Address

	for _, step := range []struct{ command, output string }{
		{"application -list", id + `\s+sleeper\s.*root.default\s+RUNNING`},
		{"application -movetoqueue " + id + " -queue batch", "Successfully completed move"},
		{"application -status " + id, `(?s)Queue : root.batch.*State : RUNNING.*Tracking-URL : \S+.*ExpiryTime : UNLIMITED`},
		{"applicationattempt -list " + id, attempt + `\s+RUNNING\s+container_\w+_000001`},
		{"applicationattempt -status " + attempt, "State : RUNNING"},
		{"container -list " + attempt, `(?s)containers :2.*` + task},
		{"container -status " + task, "LOG-URL : " + c.WebURL + "/logs/" + task},
		{"node -list -showDetails", `(?s)Total Nodes:2.*` + node + `\s+RUNNING`},
		{"node -status " + node, "Memory-Capacity : 2048MB"},
		{"queue -status batch", `(?s)Queue Path : root.batch.*Capacity : 25.00%`},
		{"queue -list all", `root.default\s*\|\s*RUNNING\s*\|\s*75.00%`},
		{"application -kill " + id, "Killing application " + id},
	} {
		require.Regexp(t, step.output, c.succeeds(yarn(step.command)).Stdout, step.command)
	}
	require.Equal(t, heddlev1.App_KILLED, c.App(id).State)

	require.Contains(t, c.result(yarn("application -status application_1_0001")).Stdout, "doesn't exist")
	require.Contains(t, c.result(yarn("applicationattempt -fail "+attempt)).Stderr, "Heddle does not support failApplicationAttempt")
	c.Env = c.Env[:len(c.Env)-1] // without the token file
	require.Contains(t, c.result(yarn("application -list")).Stderr, `eval "$(heddle hadoop env)"`)
}
