//go:build bench && linux

package race

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/testcluster"
	"heddle/test/toolcache"
)

// letDiskSettle keeps the files that one round deleted from slowing the next, whoever runs it:
// ext4 without a journal searches past freed inodes until they are written and five seconds old.
func letDiskSettle() {
	syscall.Sync()
	time.Sleep(7 * time.Second)
}

// TestHyperQueue runs as many tasks at once on both, and both keep each task's stdout and stderr.
func TestHyperQueue(t *testing.T) {
	const atOnce = 8
	packages := toolcache.PyPI(t, "hyperqueue==0.27.0", "cloudpickle==3.1.1", "tqdm==4.67.1")
	r := beginWithoutYARN(t)
	if r == nil {
		return
	}
	script := testcluster.NewShell(t).WriteFile("task", "#!/bin/sh\ntrue\n")
	require.NoError(t, os.Chmod(script, 0o755))
	work := []struct {
		figure
		command string
	}{{figure{"2,000 trivial programs", "tasks/s"}, "/bin/true"}, {figure{"2,000 trivial scripts", "tasks/s"}, script}}

	r.enter("Heddle", func(t *testing.T, record recorder) {
		c := startHeddle(t, testcluster.Options{NodeVcores: atOnce + 1}) // the master takes one
		for _, w := range work {
			c.OK("run", "--", w.command)
			for range *rounds {
				elapsed, _ := timed(t, heddle(t, c, "run", "-n", fmt.Sprint(manyTasks), "--memory", fmt.Sprint(slotMiB, "m"), "--", w.command))
				record(w.figure, manyTasks/elapsed.Seconds())
				// The next round should not pay for storing this one's logs.
				testcluster.Await(t, "the logs to be stored", func() bool {
					return !slices.ContainsFunc(c.Apps(), func(app *heddlev1.App) bool { return !app.LogState.Final() })
				})
				letDiskSettle()
			}
		}
	})
	r.enter("HyperQueue", func(t *testing.T, record recorder) {
		driver, err := filepath.Abs("testdata/hyperqueue_tasks.py")
		require.NoError(t, err)
		for _, w := range work {
			cmd := exec.Command("python3", driver, fmt.Sprint(atOnce), fmt.Sprint(*rounds), fmt.Sprint(manyTasks), w.command)
			cmd.Dir = t.TempDir()
			cmd.Env = append(cmd.Environ(), "PYTHONPATH="+packages, "TMPDIR="+cmd.Dir)
			_, output := timed(t, cmd)
			times := regexp.MustCompile(`(?m)^seconds (.*)$`).FindAllStringSubmatch(output, -1)
			require.Len(t, times, *rounds, output)
			for _, match := range times {
				seconds, err := strconv.ParseFloat(match[1], 64)
				require.NoError(t, err)
				record(w.figure, manyTasks/seconds)
			}
		}
	})
}
