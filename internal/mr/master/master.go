// Package master is the MapReduce ApplicationMaster. One goroutine holds all
// its state, and acts on news from the cluster and from the tasks.
package master

import (
	"cmp"
	"context"
	"errors"
	"math/big"
	"time"

	"go.uber.org/zap"

	"heddle/api/appmaster"
	"heddle/api/heddlev1"
	"heddle/internal/mr/job"
)

// Cluster is where tasks run: an appmaster.Master, or this process.
type Cluster interface {
	Ask(*heddlev1.Ask)
	Launch(*heddlev1.Grant, *heddlev1.LaunchSpec)
	Release(containerID string)
	Blacklist(host string, avoid bool)
	Ready() <-chan struct{}
	Take() (appmaster.News, error)
}

// Audience hears how a job goes.
type Audience interface {
	SetProgress(fraction float32, message string)
	PublishJobReport(context.Context, *heddlev1.JobReport) error
}

const (
	tickInterval = 250 * time.Millisecond
	// exitPatience is how long the end of a job waits for killed attempts to stop writing.
	exitPatience = 3 * time.Second
	// triesPerMaster keeps the attempt numbers of successive ApplicationMasters apart.
	triesPerMaster = 1_000_000
)

// errInterrupted means that this ApplicationMaster must stop, though the job may go on under another.
var errInterrupted = errors.New("the ApplicationMaster was stopped")

type master struct {
	plan     *job.Plan
	config   *job.Config
	cluster  Cluster
	audience Audience
	spec     *heddlev1.LaunchSpec
	// enclosing is the container in which an uber job's tasks run.
	enclosing string
	output    *output
	log       *zap.SugaredLogger
	events    chan event
	// stopped is closed when nobody takes events any more.
	stopped chan struct{}

	policy     *policy
	phases     [2]*phase
	containers map[string]*container
	attempts   []*attempt
	// served holds, by name, the map attempts whose output reducers may fetch.
	served map[string]*attempt
	// mapOutputs is everything that reducers have been told.
	mapOutputs []job.MapOutput
	// asked is the standing count at each priority.
	asked            map[int32]int
	scheduledReduces int
	headroom         job.Size
	hosts            hosts
	tally            job.Counters
	counterNames     counterNames
	gauges           gauges
	// explained holds the latest attempts whose reasons for failing are kept whole.
	explained []*attempt
	failure   error
	progress  *heddlev1.Progress
	final     *heddlev1.JobReport

	now, started, slowstartAt, mapsDoneAt time.Time
	starvedSince, nextSpeculation         time.Time
	nextReport                            time.Time
}

func newMaster(plan *job.Plan, number int, log *zap.SugaredLogger) (*master, error) {
	config, err := job.Parse(plan.Settings)
	if err != nil {
		return nil, err
	}
	if plan.Uber || config.AutoSlowstart {
		config.Slowstart = big.NewRat(1, 1) // which a forecast may lower
	}
	if plan.Uber {
		config.AutoSlowstart = false
		for _, task := range []*job.TaskConfig{&config.Map, &config.Reduce} {
			task.MaxAttempts, task.Speculative = 1, false
		}
	}
	m := &master{
		plan: plan, config: config, log: log, events: make(chan event, 256), stopped: make(chan struct{}),
		policy: newPolicy(config, plan.Maps), containers: map[string]*container{}, served: map[string]*attempt{},
		asked: map[int32]int{}, hosts: newHosts(), tally: job.Counters{}, counterNames: counterNames{numbers: map[job.Counter]int{}},
		now: time.Now(), started: time.Now(),
	}
	firstTry := (number - 1) * triesPerMaster
	m.phases[job.Map] = newPhase(job.Map, &config.Map, plan.Splits, firstTry)
	m.phases[job.Reduce] = newPhase(job.Reduce, &config.Reduce, make([]job.Split, plan.Reduces), firstTry)
	m.output = newOutput(plan, number, log)
	m.output.waiting = func(err error) {
		m.audience.SetProgress(m.progress.GetFraction(), printable("waiting for the storage: "+err.Error()))
	}
	return m, nil
}

// last returns the phase that writes the job's output.
func (m *master) last() *phase {
	if m.plan.Reduces == 0 {
		return m.phases[job.Map]
	}
	return m.phases[job.Reduce]
}

// run takes the job to its end: its output committed, or else removed. After errInterrupted it is neither.
func (m *master) run(ctx context.Context) error {
	defer close(m.stopped)
	recovered, err := m.output.open(ctx, m.counterNames.pack)
	if err != nil {
		return err
	}
	m.recover(recovered)
	err = m.runTasks(ctx)
	m.stopContainers()
	if !errors.Is(err, errInterrupted) {
		m.awaitKilled(ctx)
		err = cmp.Or(m.publish(ctx), err)
	}
	if err == nil {
		err = m.output.commit(ctx, append(m.phases[job.Map].winners(), m.phases[job.Reduce].winners()...))
	}
	switch {
	case errors.Is(err, errInterrupted):
		m.output.handOver(ctx)
	case err != nil:
		err = errors.Join(err, m.output.abort(ctx))
	}
	return err
}

func (m *master) runTasks(ctx context.Context) error {
	m.log.Infof("The job has %d maps and %d reduces", m.plan.Maps, m.plan.Reduces)
	if m.plan.Reduces > 0 && !m.config.AutoSlowstart && m.phases[job.Map].done < m.policy.needed {
		m.log.Infof("Reduce slow start threshold not met: it needs %d of %d maps completed", m.policy.needed, m.plan.Maps)
	}
	reports := make(chan *heddlev1.JobReport, 1)
	defer m.publishLive(ctx, reports)()
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	m.showProgress()
	for m.failure == nil && !m.last().finished() {
		reducersDue := m.tuneSlowstart(ctx)
		m.schedule()
		select {
		case m.now = <-reducersDue:
		case <-ctx.Done():
			return errInterrupted
		case <-m.cluster.Ready():
			if err := m.takeNews(); err != nil {
				return err
			}
		case e := <-m.events:
			m.now = time.Now()
			m.handle(e)
			for range len(m.events) {
				m.handle(<-m.events)
			}
		case m.now = <-ticker.C:
			m.expire()
			m.resume()
			m.speculate()
			m.showProgress()
			m.offerReport(reports)
		}
	}
	return m.failure
}

// fail ends the job, unless it has a reason to end already.
func (m *master) fail(err error) {
	if m.failure == nil {
		m.failure = err
	}
}

func (m *master) stopContainers() {
	for priority := range m.asked {
		m.ask(priority, 0)
	}
	for _, c := range m.containers {
		if c.attempt != nil {
			m.end(c.attempt, killed, "the job ended")
		}
		m.dismiss(c)
	}
}

// awaitKilled gives attempts that were cut short a moment to end, so that they write nothing after the clean-up.
func (m *master) awaitKilled(ctx context.Context) {
	deadline := time.After(exitPatience)
	for m.census().writing > 0 {
		select {
		case <-m.cluster.Ready():
			if m.takeNews() != nil {
				return
			}
		case e := <-m.events:
			m.handle(e)
		case <-deadline:
			return
		case <-ctx.Done():
			return
		}
	}
}
