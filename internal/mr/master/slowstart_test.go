package master

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/mr/job"
	engine "heddle/internal/mr/task"
)

func TestForecast(t *testing.T) {
	const s = time.Second
	f := forecast{meanMap: 10 * s, running: []time.Duration{2 * s, 6 * s}, reducerStart: s}
	require.Equal(t, 6*s, f.mapsLeft())
	f.waiting = 1
	require.Equal(t, 10*s, f.mapsLeft())
	f.waiting = 8
	require.Equal(t, 44*s, f.mapsLeft())

	require.Equal(t, s, f.shuffle())
	f.firstWave, f.fetchRate, f.streams = 600, 100, 2
	require.Equal(t, 4*s, f.shuffle())

	require.Equal(t, 7*s, timeLeft(3*s, 10*s, 1))
	require.Equal(t, 20*s, timeLeft(20*s, 10*s, 0.5))
}

// The second map waits for the test, so the master has all the time it needs to decide.
func TestAutomaticSlowstartOverlapsASlowShuffleWithTheMaps(t *testing.T) {
	t.Parallel()
	r := newRig(t, 6, 2, 4, map[string]string{job.KeySlowstart: "Auto", "mapreduce.map.speculative": "false", "mapreduce.job.running.map.limit": "1"})
	asked := make(chan struct{})
	r.prepare = func(m *master) {
		// As if maps took a minute each. The first one's output then takes far longer to fetch.
		m.phases[job.Map].doneTime, m.phases[job.Map].timed = 100*time.Minute, 100
		m.gauges.probe = func(context.Context, string, []string, int) (float64, error) {
			return 0.001, nil
		}
	}
	r.before = func(a *engine.Attempt) error {
		if a.ID == (job.AttemptID{Kind: job.Map, Task: 1}) {
			<-asked
		}
		return nil
	}
	release := sync.OnceFunc(func() { close(asked) })
	r.onAsk = func(ask *heddlev1.Ask) {
		if ask.Priority == reducePriority {
			release()
		}
	}
	r.succeeds(1)
	require.EqualValues(t, 1, r.master.final.SlowstartMaps)
	require.Regexp(t, `with 1 of 6 maps done\. The maps, .* had about .* left, and reducers needed about .* to start and fetch`, r.master.final.SlowstartReason)
}

func TestAutomaticSlowstartHoldsReducersBackFromAQuickShuffle(t *testing.T) {
	t.Parallel()
	r := newRig(t, 6, 2, 4, map[string]string{job.KeySlowstart: "auto", "mapreduce.job.running.map.limit": "1"})
	measured := make(chan struct{}, 8)
	r.prepare = func(m *master) {
		m.phases[job.Map].doneTime, m.phases[job.Map].timed = 100*time.Hour, 100
		m.gauges.probe = func(context.Context, string, []string, int) (float64, error) {
			measured <- struct{}{}
			return 1e9, nil
		}
	}
	// By the second measurement, the master has forecast with the first.
	r.before = func(a *engine.Attempt) error {
		if a.ID.Kind == job.Map && (a.ID.Task == 1 || a.ID.Task == 2) {
			<-measured
		}
		return nil
	}
	r.succeeds(1)
	require.EqualValues(t, 6, r.master.final.SlowstartMaps)
	require.Contains(t, r.master.final.SlowstartReason, "with 6 of 6 maps done")
}
