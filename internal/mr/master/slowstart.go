package master

import (
	"context"
	"fmt"
	"time"

	"heddle/internal/english"
	"heddle/internal/mr/job"
	"heddle/internal/mr/shuffle"
	"heddle/internal/resource"
)

const (
	// minForecastPause keeps a forecast that is never quite due from spinning.
	minForecastPause = 5 * time.Millisecond
	// reducerEfficiency is the share of a probe's rate that a reducer is counted on for, as it must also store what it gets.
	reducerEfficiency = 0.5
)

// A fetchProbe fetches one partition of some maps' output from a node, as a reducer would, and returns the bytes a second.
type fetchProbe func(ctx context.Context, node string, attempts []string, partition int) (float64, error)

// gauges are the measurements from which automatic slow-start forecasts.
type gauges struct {
	// outputBytes is what the first sized maps wrote.
	outputBytes int64
	sized       int
	// startTime sums how long started containers took from their grants to their workers' first words.
	startTime time.Duration
	started   int

	// fetchRate is measured whenever the finished maps have doubled. The best counts, as noise only slows a short sample.
	fetchRate float64
	probe     fetchProbe
	probedAt  int
	rates     chan float64
	// reason says when reducers were asked for, and why.
	reason string
}

// forecast is what is known of a job whose maps are running. It only calculates.
type forecast struct {
	meanMap time.Duration
	// running holds the time left for each map that has a container, and waiting counts the others.
	running []time.Duration
	waiting int

	// firstWave is the bytes that the reducers which fit at once will fetch, over that many streams.
	firstWave, fetchRate float64
	streams              int
	reducerStart         time.Duration
}

// mapsLeft returns how long the maps still need, in the containers that they have.
func (f forecast) mapsLeft() time.Duration {
	var sum, longest time.Duration
	for _, left := range f.running {
		sum, longest = sum+left, max(longest, left)
	}
	if f.waiting > 0 {
		longest = max(longest, f.meanMap)
	}
	return max(longest, (sum+time.Duration(f.waiting)*f.meanMap)/time.Duration(max(len(f.running), 1)))
}

// shuffle returns how long reducers that are asked for now would take to catch up with the maps.
func (f forecast) shuffle() time.Duration {
	if f.fetchRate == 0 {
		return f.reducerStart
	}
	return f.reducerStart + time.Duration(f.firstWave/(f.fetchRate*float64(max(f.streams, 1)))*float64(time.Second))
}

// timeLeft guesses how long a running map still needs. Its progress is trusted only once it has outlasted the
// mean, as a map reports how much it has read, and may well read everything before it begins to work.
func timeLeft(elapsed, mean time.Duration, progress float64) time.Duration {
	if elapsed < mean || progress == 0 {
		return max(mean-elapsed, 0)
	}
	return time.Duration(float64(elapsed) * (1/max(progress, 0.001) - 1))
}

func (m *master) awaitsForecast() bool {
	return m.config.AutoSlowstart && !m.policy.started && m.plan.Reduces > 0
}

// tuneSlowstart lets reducers start once the shuffle needs all the time that the maps have
// left. If that moment is due before the next tick, the channel that it returns receives then.
func (m *master) tuneSlowstart(ctx context.Context) <-chan time.Time {
	maps, g := m.phases[job.Map], &m.gauges
	if !m.awaitsForecast() || maps.timed == 0 {
		return nil
	}
	m.measureFetch(ctx)
	f := m.forecast()
	if len(f.running) == 0 {
		return nil
	}
	if spare := f.mapsLeft() - f.shuffle(); spare > tickInterval {
		return nil
	} else if spare > 0 {
		return time.After(max(spare, minForecastPause))
	}
	m.policy.needed = maps.done
	fetch := "to start"
	if g.fetchRate > 0 && f.firstWave > 0 {
		fetch = fmt.Sprintf("to start and fetch %s, at %s/s on each of %s", resource.Size(f.firstWave), resource.Size(g.fetchRate), english.Count(f.streams, "stream"))
	}
	g.reason = fmt.Sprintf("The maps, at %s each, had about %s left, and reducers needed about %s %s.",
		english.Duration(f.meanMap), english.Duration(f.mapsLeft()), english.Duration(f.shuffle()), fetch)
	return nil
}

func (m *master) forecast() forecast {
	maps, g := m.phases[job.Map], &m.gauges
	f := forecast{
		meanMap: maps.doneTime / time.Duration(maps.timed), waiting: maps.waiting() + maps.paused.size,
		fetchRate: g.fetchRate, reducerStart: g.startTime / time.Duration(max(g.started, 1)),
	}
	for _, c := range m.containers {
		switch a := c.attempt; {
		case c.kind != job.Map:
		case a != nil:
			f.running = append(f.running, timeLeft(m.now.Sub(a.Started), f.meanMap, a.progress))
		case c.state != leaving:
			f.running = append(f.running, 0)
		}
	}
	room := m.policy.total(demand{headroom: m.headroom, assignedMaps: len(f.running)})
	wave := min(max(fits(room, m.config.Reduce.Size), 1), m.plan.Reduces)
	nodes := max(m.hosts.nodeCount(), 1)
	share := float64(g.outputBytes) / float64(max(g.sized, 1)) / float64(m.plan.Reduces)
	if f.firstWave = share * float64(m.plan.Maps) * float64(wave); share >= shuffle.MinInPlace {
		f.firstWave *= float64(nodes-1) / float64(nodes) // the rest is read where it lies
	}
	// A node serves one stream at the measured rate, and is not counted on for more.
	f.streams = min(wave, nodes)
	return f
}

// measureFetch takes the last probe's result, and starts the next when it is due.
func (m *master) measureFetch(ctx context.Context) {
	g := &m.gauges
	select {
	case rate := <-g.rates:
		g.rates, g.fetchRate = nil, max(g.fetchRate, rate*reducerEfficiency)
	default:
	}
	if g.probe == nil || g.rates != nil || len(m.served) == 0 || len(m.served) < 2*g.probedAt {
		return
	}
	var node string
	var attempts []string
	for name, a := range m.served {
		if node == "" || a.Node == node {
			node, attempts = a.Node, append(attempts, name)
		}
	}
	rates, partition := make(chan float64, 1), len(m.served)%m.plan.Reduces
	g.probedAt, g.rates = len(m.served), rates
	go func() {
		rate, err := g.probe(ctx, node, attempts, partition)
		if err != nil {
			m.log.Warnf("Cannot measure how fast %s serves map output: %v", node, err)
		}
		rates <- rate
	}()
}

// slowstartReason explains automatic slow-start for the report.
func (m *master) slowstartReason() string {
	switch {
	case !m.config.AutoSlowstart || m.plan.Reduces == 0:
		return ""
	case m.slowstartAt.IsZero():
		return "Automatic slow-start has not asked for reducers: it waits until the shuffle would end with the last map."
	}
	why := m.gauges.reason
	if why == "" {
		why = "The maps finished before there was a reason to."
	}
	return fmt.Sprintf("Automatic slow-start asked for reducers after %s, with %d of %d maps done. %s",
		english.Duration(m.slowstartAt.Sub(m.started)), m.policy.needed, m.plan.Maps, why)
}
