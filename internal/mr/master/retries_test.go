package master

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/appmaster"
	"heddle/internal/mr/job"
	"heddle/internal/mr/shuffle"
	engine "heddle/internal/mr/task"
)

func TestAttemptsPause(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, 1, 2, nil)
	r.before = func(a *engine.Attempt) error {
		if a.ID.Kind == job.Map && a.ID.Number < 2 {
			return errors.New("no luck")
		}
		return nil
	}
	r.succeeds(1)
	for i, a := range r.master.attempts[:2] {
		require.GreaterOrEqual(t, r.master.attempts[i+1].Started.Sub(a.Finished), failurePolicy.First<<i*3/4)
	}
}

func TestAnOutageUsesUpNoAttemptUntilItLastsTooLong(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, 1, 2, map[string]string{"mapreduce.map.maxattempts": "1"})
	r.before = func(a *engine.Attempt) error {
		if a.ID.Kind == job.Map && a.ID.Number < 3 {
			return &fs.PathError{Op: "read", Path: "input", Err: syscall.ESTALE}
		}
		return nil
	}
	r.prepare = briefOutages(time.Nanosecond)
	require.ErrorContains(t, r.run(t.Context(), 1), syscall.ESTALE.Error())
	r.prepare = briefOutages(time.Hour)
	r.succeeds(1)
	require.Zero(t, r.master.jobCount("NUM_FAILED_MAPS"))
}

func TestOnlyANodeThatLosesAMapAgainUsesUpAttempts(t *testing.T) {
	t.Parallel()
	for _, losses := range []int{1, 2} {
		r := newRig(t, 1, 1, 1, map[string]string{"mapreduce.map.maxattempts": "1"})
		left := losses
		r.onNews = func(*appmaster.News) {
			for name := range r.master.served {
				if left > 0 && os.Remove(filepath.Join(r.scratch, shuffle.OutputDir, name)) == nil {
					left--
				}
			}
		}
		if losses == 1 {
			r.succeeds(1)
		} else {
			require.ErrorContains(t, r.run(t.Context(), 1), "reducers cannot read its output")
		}
	}
}

func TestATimeOutOnANodeThatDiedIsForgiven(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, 1, 1, map[string]string{"mapreduce.task.timeout": "500", "mapreduce.map.maxattempts": "100", "mapreduce.reduce.maxattempts": "100"})
	r.before = func(a *engine.Attempt) error {
		if a.ID == (job.AttemptID{}) {
			return hang(a)
		}
		return nil
	}
	r.onNews = func(news *appmaster.News) {
		if len(r.master.attempts) == 1 && r.master.attempts[0].outcome == failed {
			news.LostNodes = []string{"host:1"}
		}
	}
	r.succeeds(1)
	require.Equal(t, killed, r.master.attempts[0].outcome)
}
