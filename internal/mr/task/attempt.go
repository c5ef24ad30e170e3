// Package task runs map and reduce attempts: it reads splits, spills and
// fetches map output, merges it, and stages part files.
package task

import (
	"context"
	"fmt"
	"maps"
	"math"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"heddle/internal/mr/job"
	"heddle/internal/mr/records"
	"heddle/internal/mr/shuffle"
	"heddle/internal/storage"
)

// Program is a job's own code, as the engine calls it.
type Program interface {
	Format() Format
	Map(m *Map) error
	Reduce(a *Attempt, in *records.Merger, out *Output) error
}

// Format describes a program's files.
type Format struct {
	// RecordSize is the length of every input record, or 0 for lines.
	RecordSize int
	// PartPrefix replaces "part-m-" and "part-r-".
	PartPrefix string
}

// Attempt is a running attempt.
type Attempt struct {
	Context context.Context
	ID      job.AttemptID
	Setup   *job.Setup
	Config  *job.Config

	host   *Host
	stores *job.Stores
	nodes  *shuffle.Client
	format Format
	staged []storage.Staged
	cancel context.CancelCauseFunc
	// pulse asks the task to call Beat. That keeps the cost per record to one load.
	pulse    atomic.Bool
	alive    atomic.Bool
	progress atomic.Uint64
	// measure returns the attempt's progress, on the goroutine that takes its input.
	measure func() float64
	// tell sends the ApplicationMaster what cannot wait.
	tell func(job.Status)

	mu      sync.Mutex
	counts  job.Counters
	own     map[job.Counter]*Counter
	message string
	// outage is the storage's last error, which explains a lack of progress until outageUntil.
	outage      string
	outageUntil time.Time
}

// Name returns the attempt's ID in Hadoop's form.
func (a *Attempt) Name() string { return a.ID.Name(a.Setup.AppID) }

// Fail ends the attempt with err, from where it cannot be returned. The input then ends early.
func (a *Attempt) Fail(err error) {
	a.cancel(err)
	a.pulse.Store(true)
}

// Continues reports whether the attempt should take another record.
func (a *Attempt) Continues() bool { return !a.pulse.Load() || a.beat() }

func (a *Attempt) beat() bool {
	a.pulse.Store(false)
	if a.Context.Err() != nil {
		a.pulse.Store(true)
		return false
	}
	if a.measure != nil {
		a.setProgress(a.measure())
	}
	return true
}

func (a *Attempt) setProgress(progress float64) {
	a.progress.Store(math.Float64bits(progress))
	a.KeepAlive()
}

// KeepAlive holds off the task time-out. Any goroutine may call it.
func (a *Attempt) KeepAlive() {
	if !a.alive.Load() {
		a.alive.Store(true)
	}
}

// maxText bounds a status, and a counter's group and name.
const maxText = 256

// SetStatus records what the task is doing.
func (a *Attempt) SetStatus(message string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.message = message[:min(len(message), maxText)]
	a.KeepAlive()
}

// poll returns the attempt's status, if it has shown life since the last call.
func (a *Attempt) poll() (job.Status, bool) {
	a.pulse.Store(true)
	a.mu.Lock()
	defer a.mu.Unlock()
	status, alive := job.Status{Progress: math.Float64frombits(a.progress.Load()), Message: a.message}, a.alive.Swap(false)
	if !alive && time.Now().Before(a.outageUntil) {
		status.Outage = a.outage
		return status, true
	}
	return status, alive
}

// outageGrace is how long one failed try at the storage holds off the task time-out. It covers a pause and the next try.
const outageGrace = time.Minute

// waitsForStorage keeps an outage, which the storage's own patience bounds, from passing for a hung task.
func (a *Attempt) waitsForStorage(cause error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	text := cause.Error()
	a.outage, a.outageUntil = text[:min(len(text), maxText)], time.Now().Add(outageGrace)
}

// Count adds to one of the engine's counters for tasks.
func (a *Attempt) Count(name string, n int64) { a.count(job.GroupTask, name, n) }

func (a *Attempt) count(group, name string, n int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.counts[job.Counter{Group: group, Name: name}] += n
}

// Counter is one of the job's own counters.
type Counter struct {
	attempt *Attempt
	value   atomic.Int64
}

// Add adds n. Any goroutine may call it.
func (c *Counter) Add(n int64) {
	c.value.Add(n)
	c.attempt.KeepAlive()
}

// Counter returns one of the job's own counters.
func (a *Attempt) Counter(group, name string) *Counter {
	a.mu.Lock()
	defer a.mu.Unlock()
	key := job.Counter{Group: group, Name: name}
	if counter := a.own[key]; counter != nil {
		return counter
	}
	counter := &Counter{attempt: a}
	switch {
	case len(a.own) >= a.Config.MaxCounters:
		a.Fail(fmt.Errorf("the task has more than %d counters: raise mapreduce.job.counters.max", a.Config.MaxCounters))
	case max(len(group), len(name)) > maxText:
		a.Fail(fmt.Errorf("the counter %.40q has a group or name of more than %d bytes", name, maxText))
	default:
		a.own[key] = counter
	}
	return counter
}

func (a *Attempt) counters() job.Counters {
	a.mu.Lock()
	defer a.mu.Unlock()
	all := job.Counters{}
	all.Add(a.counts)
	for key, counter := range a.own {
		all[key] += counter.value.Load()
	}
	return all
}

// Settings returns the job's settings, with those that Hadoop gives each attempt.
func (a *Attempt) Settings() map[string]string {
	all := map[string]string{}
	maps.Copy(all, a.Setup.Settings)
	maps.Copy(all, a.properties())
	if a.host != nil { // as it is, except in a client that samples
		all["mapreduce.task.output.dir"] = a.sideDir()
		if err := os.MkdirAll(a.sideDir(), 0o700); err != nil {
			a.Fail(err)
		}
	}
	return all
}

func (a *Attempt) properties() map[string]string {
	return map[string]string{
		"mapreduce.job.id":                            a.Setup.JobID(),
		"mapreduce.task.id":                           a.ID.TaskName(a.Setup.AppID),
		"mapreduce.task.attempt.id":                   a.Name(),
		"mapreduce.task.partition":                    strconv.Itoa(a.ID.Task),
		"mapreduce.task.ismap":                        strconv.FormatBool(a.ID.Kind == job.Map),
		"mapreduce.output.fileoutputformat.outputdir": job.Display(a.Setup.Output),
		job.KeyMaps:                                   strconv.Itoa(a.Setup.Maps),
		job.KeyReduces:                                strconv.Itoa(a.Setup.Reduces),
	}
}
