// Package sim runs a described cluster and workload through the real core on a
// fake clock. Nodes and ApplicationMasters are played by the simulation, and answer at once.
package sim

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/config"
	"heddle/internal/queues"
	"heddle/internal/resource"
)

// Limits that keep a simulation within memory.
const (
	maxNodes     = 100_000
	maxJobs      = 500_000
	maxTasks     = 20_000_000
	maxTime      = 10 * 365 * 24 * time.Hour
	maxFileBytes = 128 << 20
)

// Scenario is a simulation's input.
type Scenario struct {
	// Seed decides the tasks' jitter.
	Seed uint64 `yaml:"seed"`
	// Until stops the simulation early.
	Until time.Duration `yaml:"until"`
	// The queues are written in place, or are in a file beside this one.
	Queues    *queues.File `yaml:"queues"`
	QueueFile string       `yaml:"queue_file"`
	Nodes     []Nodes      `yaml:"nodes"`
	Jobs      []Job        `yaml:"jobs"`

	config *queues.Config
	// Warnings are about the queue file.
	Warnings []string `yaml:"-"`
}

// Size is the size of a node or a container.
type Size struct {
	Memory    resource.Size    `yaml:"memory"`
	VCores    *int64           `yaml:"vcores"`
	Resources map[string]int64 `yaml:"resources"`
}

// Nodes is a group of equal nodes.
type Nodes struct {
	Count *int   `yaml:"count"`
	Size  Size   `yaml:",inline"`
	Label string `yaml:"label"`
}

// Job is one application, or Copies of it submitted Every so often.
type Job struct {
	Name     string        `yaml:"name"`
	Queue    string        `yaml:"queue"`
	User     string        `yaml:"user"`
	Groups   []string      `yaml:"groups"`
	Priority *int32        `yaml:"priority"`
	Label    string        `yaml:"label"`
	At       time.Duration `yaml:"at"`
	Copies   *int          `yaml:"copies"`
	Every    time.Duration `yaml:"every"`
	Master   Size          `yaml:"am"`
	// Announce says whether it names its sizes when it is submitted, as Spark does not. The default is true.
	Announce *bool `yaml:"announce"`
	// Stages run one after another.
	Stages []Stage `yaml:"stages"`
}

// Stage is a number of equal tasks, all asked for at once.
type Stage struct {
	Count    *int          `yaml:"count"`
	Size     Size          `yaml:",inline"`
	Duration time.Duration `yaml:"duration"`
	// Jitter makes each task up to this much shorter or longer.
	Jitter queues.Fraction `yaml:"jitter"`
	// Gang has the tasks start together, and run again together if they are preempted.
	Gang bool `yaml:"gang"`
	// A task that reaches TimeLimit is stopped, and its job fails once the stage is over.
	TimeLimit time.Duration `yaml:"time_limit"`
}

func orOne(count *int) int { return *cmp.Or(count, new(1)) }

func (s Size) proto(memory resource.Size, vcores int64) *heddlev1.Resource {
	return &heddlev1.Resource{MemoryMib: cmp.Or(s.Memory, memory).MiB(), Vcores: *cmp.Or(s.VCores, &vcores), Named: s.Resources}
}

// A node has a vcore for each GiB unless it says otherwise.
func (n *Nodes) capacity() *heddlev1.Resource {
	return n.Size.proto(0, max(int64(n.Size.Memory/resource.GiB), 1))
}

func (j *Job) masterSize() *heddlev1.Resource { return j.Master.proto(128*resource.MiB, 0) }
func (s *Stage) taskSize() *heddlev1.Resource { return s.Size.proto(resource.GiB, 1) }

// ask returns the ask for so many of the stage's tasks.
func (s *Stage) ask(count int) *heddlev1.Ask {
	return &heddlev1.Ask{Size: s.taskSize(), Count: int32(count), Gang: s.Gang, TimeLimitMs: s.TimeLimit.Milliseconds()}
}

// Load reads and checks a simulation file.
func Load(path string) (*Scenario, error) {
	s := &Scenario{}
	if err := config.LoadLarge(path, maxFileBytes, s); err != nil {
		return nil, err
	}
	if err := s.Check(filepath.Dir(path)); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

// Check must precede Run. It also loads the queues, from a file in dir if need be.
func (s *Scenario) Check(dir string) error {
	return cmp.Or(s.checkNodes(), s.checkJobs(), s.loadQueues(dir))
}

func (s *Scenario) loadQueues(dir string) (err error) {
	switch {
	case s.Queues != nil && s.QueueFile != "":
		return errors.New("give either queues or queue_file, not both")
	case s.Queues != nil:
		s.config, s.Warnings, err = s.Queues.Config()
		return err
	case s.QueueFile == "":
		s.config = queues.Default()
		return nil
	case filepath.IsAbs(s.QueueFile):
		return s.UseQueues(s.QueueFile)
	}
	return s.UseQueues(filepath.Join(dir, s.QueueFile))
}

// UseQueues replaces the scenario's queues with those of a queue file.
func (s *Scenario) UseQueues(path string) error {
	content, err := queues.ReadFile(path)
	if err != nil {
		return err
	}
	s.config, s.Warnings, err = queues.Parse(path, content)
	return err
}

func (s *Scenario) checkNodes() error {
	total := 0
	for i, group := range s.Nodes {
		if count := orOne(group.Count); count < 0 || count > maxNodes-total {
			return fmt.Errorf("nodes %d: a simulation has from 1 to %d nodes", i+1, maxNodes)
		}
		if group.Size.Memory < resource.MiB {
			return fmt.Errorf("nodes %d: give their memory with a unit, such as 8g", i+1)
		}
		total += orOne(group.Count)
	}
	if total == 0 {
		return errors.New("there are no nodes: add some, such as nodes: [{count: 4, memory: 8g}]")
	}
	return nil
}

func (s *Scenario) checkJobs() error {
	if len(s.Jobs) == 0 {
		return errors.New("there are no jobs: add one, such as jobs: [{stages: [{count: 10, memory: 1g, duration: 30s}]}]")
	}
	if !possible(s.Until) {
		return errors.New("until must be from 0s to ten years")
	}
	jobs, tasks := 0, 0
	for i := range s.Jobs {
		j := &s.Jobs[i]
		j.Name = cmp.Or(j.Name, fmt.Sprint("job", i+1))
		each, err := j.check()
		if err != nil {
			return fmt.Errorf("job %s: %w", j.Name, err)
		}
		jobs, tasks = jobs+orOne(j.Copies), tasks+orOne(j.Copies)*each
		if jobs > maxJobs || tasks > maxTasks {
			return fmt.Errorf("a simulation has at most %d applications and %d tasks", maxJobs, maxTasks)
		}
	}
	return nil
}

// check returns how many tasks one copy of the job has.
func (j *Job) check() (tasks int, _ error) {
	copies := orOne(j.Copies)
	switch {
	case copies < 0 || copies > maxJobs:
		return 0, fmt.Errorf("copies must be from 0 to %d", maxJobs)
	case !possible(j.At) || !possible(j.Every) || j.Every > maxTime/time.Duration(max(copies, 1)):
		return 0, errors.New("at and every must not be negative, and every copy must start within ten years")
	case len(j.Stages) == 0:
		return 0, errors.New("it has no stages")
	case j.Master.lacksUnit():
		return 0, errors.New("give the AM's memory with a unit, such as 512m")
	}
	for i, stage := range j.Stages {
		switch count := orOne(stage.Count); {
		case count < 1 || count > maxTasks:
			return 0, fmt.Errorf("stage %d: count must be from 1 to %d", i+1, maxTasks)
		case stage.Duration == 0 || !possible(stage.Duration):
			return 0, fmt.Errorf("stage %d needs a duration, such as 30s, of up to ten years", i+1)
		case !possible(stage.TimeLimit) || stage.TimeLimit > 0 && stage.TimeLimit < time.Millisecond:
			return 0, fmt.Errorf("stage %d: time_limit must be from 1ms to ten years", i+1)
		case stage.Size.lacksUnit():
			return 0, fmt.Errorf("stage %d: give its memory with a unit, such as 2g", i+1)
		}
		tasks += orOne(stage.Count)
	}
	return tasks, nil
}

func (s Size) lacksUnit() bool { return s.Memory > 0 && s.Memory < resource.MiB }

func possible(d time.Duration) bool { return d >= 0 && d <= maxTime }
