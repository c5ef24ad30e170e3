package heddlev1

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoTaskOutlivesItsMaster(t *testing.T) {
	report := &JobReport{Attempts: []*TaskAttempt{
		{State: TaskAttempt_SUCCEEDED, StartedAtMs: 10, FinishedAtMs: 15}, {StartedAtMs: 20}, {StartedAtMs: 40},
	}}
	ends := func(app *App) (times []int64) {
		for _, task := range report.AsOf(app).Attempts {
			require.Equal(t, task.FinishedAtMs == 0, task.State == TaskAttempt_RUNNING)
			times = append(times, task.FinishedAtMs)
		}
		return times
	}
	require.Equal(t, []int64{15, 30, 50}, ends(&App{State: App_KILLED, FinishedAtMs: 50, Attempts: []*Attempt{{FinishedAtMs: 30}, {}}}))
	require.Equal(t, []int64{15, 30, 0}, ends(&App{State: App_RUNNING, Attempts: []*Attempt{{FinishedAtMs: 30}, {}}}))
	require.Equal(t, []int64{15, 0, 0}, ends(nil))
}
