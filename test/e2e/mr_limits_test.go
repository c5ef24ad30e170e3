package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/mr/job"
	"heddle/test/testcluster"
)

// tail holds all of a stream that has no line ends. Whatever becomes of it, the last command succeeds.
const hungryPipeline = `trap '' TERM; (env --default-signal sh -c '(head -c 200M /dev/zero && sleep 600) | tail -n 1' | cat >/dev/null); cat`

func TestNoAttemptCountsAfterAMemoryKill(t *testing.T) {
	for _, enforcement := range []string{"auto", "process-tree"} {
		t.Run(enforcement, func(t *testing.T) {
			t.Parallel()
			options := testcluster.Options{NMConfig: "enforcement: " + enforcement}
			if enforcement == "auto" {
				// Only root gets cgroups.
				options = testcluster.Options{RootNodes: true, NMConfig: "container_user: nobody"}
			}
			c := testcluster.Start(t, options)
			input := c.WriteFile("input", strings.Repeat("line\n", 3))
			for name, args := range map[string][]string{
				"mapper":   {"--mapper", hungryPipeline},
				"reused":   {"--split-size", "5", "-D", "mapreduce.job.running.map.limit=1", "--mapper", "[ $mapreduce_task_partition = 2 ] || exec cat; " + hungryPipeline},
				"combiner": {"--mapper", "cat", "--combiner", hungryPipeline},
				"reducer":  {"--mapper", "cat", "--reducer", hungryPipeline},
				"uber":     {"--uber", "-D", "mapreduce.am.max-attempts=1", "--mapper", hungryPipeline},
				"master":   {"--uber", "-D", "mapreduce.am.max-attempts=1", "-D", job.KeyMasterMemory + "=96", "--mapper", hungryPipeline},
			} {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					result := c.Run(append([]string{"mr", "stream", "--input", input, "--output", name, "--memory", "96m",
						"-D", "mapreduce.map.maxattempts=1", "-D", "mapreduce.reduce.maxattempts=1"}, args...)...)
					require.NotZero(t, result.Status, "%s", result)
					require.Contains(t, result.Stderr, "ran out of memory")
					require.Equal(t, name == "master", strings.Contains(result.Stderr, job.KeyMasterMemory), result.Stderr)
					require.Equal(t, name != "master", strings.Contains(result.Stderr, "--memory"), result.Stderr)
					require.NoDirExists(t, c.Path(name))
				})
			}
		})
	}
}

func TestKilledJobShowsNoRunningTask(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	id := c.Detach("mr stream", "--input", c.WriteFile("input", "line\n"), "--output", "out", "--mapper", "sleep 600")
	testcluster.Await(t, "a running map", func() bool { return len(jobReport(t, c, id).GetAttempts()) > 0 })
	c.OK("app", "kill", id)
	c.AwaitApp(id, (*heddlev1.App).Ended)
	attempt := jobReport(t, c, id).Attempts[0]
	require.Equal(t, heddlev1.TaskAttempt_KILLED, attempt.State)
	require.Positive(t, attempt.FinishedAtMs)
}
