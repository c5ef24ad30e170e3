package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/cluster"
	"heddle/internal/ids"
)

// master plays one application's ApplicationMaster. It asks again for a task
// that is stopped, and a new attempt keeps the tasks that are done.
type master struct {
	job       *Job
	id        ids.App
	queue     string
	submitted time.Duration
	started   bool
	own       *container

	stage, done, running int
	// failed is set once a task has reached its time limit, and repeat once a gang has lost one.
	failed, repeat bool
	report         *JobReport
	// askedAt holds, oldest first, when each task that still waits was asked for.
	askedAt []time.Duration
}

func (s *simulation) submit(job *Job) error {
	spec := &heddlev1.AppSpec{
		Name: job.Name, Queue: job.Queue, Priority: job.Priority, Label: job.Label,
		Master: &heddlev1.LaunchSpec{Argv: []string{"simulated"}}, MasterSize: job.masterSize(),
	}
	for _, stage := range job.Stages {
		switch {
		case job.Announce != nil && !*job.Announce:
		case stage.Gang:
			spec.ExpectedGangs = append(spec.ExpectedGangs, stage.ask(orOne(stage.Count)))
		default:
			spec.ExpectedSizes = append(spec.ExpectedSizes, stage.taskSize())
		}
	}
	app, err := s.cluster.Submit(cluster.User{Name: cmp.Or(job.User, "user"), Groups: job.Groups}, &heddlev1.SubmitRequest{Spec: spec})
	if err != nil {
		return fmt.Errorf("job %s is refused at %s: %w", job.Name, s.now, err)
	}
	id, err := ids.ParseApp(app.Id)
	s.masters[id] = &master{job: job, id: id, queue: app.Queue, submitted: s.now}
	s.meter.submitted(s.masters[id])
	return err
}

func (s *simulation) startMaster(attempt ids.Attempt, node string) error {
	m := s.masters[attempt.App]
	if m == nil {
		return nil
	}
	if !m.started {
		m.started = true
		s.meter.started(m, s.now-m.submitted)
	}
	m.own = &container{id: ids.Container{Attempt: attempt, Seq: 1}.String(), node: node, master: m}
	m.own.size = s.grantedSize(m.own)
	if m.stage < len(m.job.Stages) && m.job.Stages[m.stage].Gang {
		m.done = 0
	}
	m.running, m.askedAt, m.repeat = 0, nil, false
	s.launch(m.own)
	if _, err := s.cluster.Register(attempt, &heddlev1.RegisterRequest{}); err != nil {
		return unlessOver(err)
	}
	return s.proceed(m, attempt, 0)
}

// grantedSize returns an AM's size after any rounding.
func (s *simulation) grantedSize(k *container) *heddlev1.Resource {
	if size := s.cluster.SizeOf(k.id); size != nil {
		return size
	}
	return k.master.job.masterSize()
}

// unlessOver drops the error that tells a master that its attempt has ended.
func unlessOver(err error) error {
	if errors.Is(err, cluster.ErrNotFound) {
		return nil
	}
	return err
}

func (s *simulation) tellMaster(message cluster.MasterMessage) error {
	m, news := s.masters[message.Attempt.App], message.Response
	if m == nil || len(news.GetGrants())+len(news.GetExits()) == 0 {
		return nil
	}
	for _, grant := range news.Grants {
		s.startTask(m, grant)
	}
	for _, exit := range news.Exits {
		m.exited(exit)
	}
	return s.proceed(m, message.Attempt, news.Sequence)
}

func (m *master) exited(exit *heddlev1.Exit) {
	m.running--
	switch {
	case !exit.Blameless():
		m.done++
		m.failed = m.failed || exit.Code != 0
	case m.job.Stages[m.stage].Gang:
		m.repeat = true
	}
	if m.repeat && m.running == 0 {
		m.done, m.repeat = 0, false
	}
}

func (s *simulation) startTask(m *master, grant *heddlev1.Grant) {
	s.meter.granted(m, s.now-m.askedAt[0])
	m.askedAt = m.askedAt[1:]
	m.running++
	stage := &m.job.Stages[m.stage]
	k := &container{id: grant.ContainerId, node: grant.NodeId, size: grant.Size, master: m}
	length := float64(stage.Duration) * (1 + float64(stage.Jitter)*(2*s.random.Float64()-1))
	k.end = s.after(max(time.Duration(length).Round(time.Millisecond), time.Millisecond), func() error {
		s.exit(k.node, &heddlev1.Exit{ContainerId: k.id})
		return nil
	})
	s.launch(k)
}

// proceed asks for what the current stage still needs, or finishes after the last.
func (s *simulation) proceed(m *master, attempt ids.Attempt, ack int64) error {
	if m.stage < len(m.job.Stages) && m.done == orOne(m.job.Stages[m.stage].Count) {
		m.stage, m.done = m.stage+1, 0
	}
	if m.stage == len(m.job.Stages) || m.failed && m.done+m.running+len(m.askedAt) == 0 {
		status := heddlev1.FinalStatus_SUCCEEDED
		if m.failed {
			status = heddlev1.FinalStatus_FAILED
		}
		err := s.cluster.Finish(attempt, &heddlev1.FinishRequest{Status: status})
		s.exit(m.own.node, &heddlev1.Exit{ContainerId: m.own.id})
		return unlessOver(err)
	}
	stage := &m.job.Stages[m.stage]
	request := &heddlev1.AllocateRequest{Ack: ack}
	if wanted := orOne(stage.Count) - m.done - m.running; wanted > len(m.askedAt) && !m.repeat {
		m.askedAt = append(m.askedAt, slices.Repeat([]time.Duration{s.now}, wanted-len(m.askedAt))...)
		request.Asks = []*heddlev1.Ask{stage.ask(wanted)}
	}
	return unlessOver(s.cluster.Allocate(attempt, request, false))
}

func (s *simulation) ended(id ids.App) {
	if m := s.masters[id]; m != nil {
		delete(s.masters, id)
		s.meter.ended(m, s.now)
	}
}
