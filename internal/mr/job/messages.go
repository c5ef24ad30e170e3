package job

import (
	"fmt"
	"strings"

	"heddle/internal/storage"
)

// Kind is Map or Reduce.
type Kind int

// The kinds of task.
const (
	Map Kind = iota
	Reduce
)

func (k Kind) String() string { return [...]string{"map", "reduce"}[k] }

// AttemptID identifies one try at one task of a job.
type AttemptID struct {
	Kind         Kind
	Task, Number int
}

// TaskName returns the ID that Hadoop would give the task.
func (a AttemptID) TaskName(appID string) string {
	return fmt.Sprintf("task%s_%.1s_%06d", strings.TrimPrefix(appID, "application"), a.Kind, a.Task)
}

// Name returns the ID that Hadoop would give the attempt.
func (a AttemptID) Name(appID string) string {
	return fmt.Sprintf("attempt%s_%d", strings.TrimPrefix(a.TaskName(appID), "task"), a.Number)
}

// Order goes from the ApplicationMaster to the worker in a container. The
// worker runs tasks, one at a time, until the connection is closed.
type Order struct {
	// Setup comes once, first.
	Setup *Setup
	Task  *Assignment
	// Outputs are for a running reducer. A later one for the same map replaces an earlier one.
	Outputs []MapOutput
}

// Assignment tells a worker to run an attempt.
type Assignment struct {
	ID    AttemptID
	Split Split
}

// MapOutput says where a map's output is.
type MapOutput struct {
	Map int
	// Attempt is the name of the attempt that wrote it. It is empty once that output is lost.
	Attempt string
	Node    string
	// Skipped means that the job goes on without this map.
	Skipped bool
}

// Status goes from a worker to the ApplicationMaster, when its attempt has got further.
type Status struct {
	Progress float64
	// Message is the task's own word on what it is doing.
	Message string
	// Outage is the storage's error, while the attempt waits for it.
	Outage string
	// Shuffled is set when a reducer has all its input.
	Shuffled bool
	// Unreadable lists map output that a reducer could not get.
	Unreadable []FetchFailure
	// Result ends the attempt.
	Result *Result
}

// FetchFailure is a failure to read a map attempt's output.
type FetchFailure struct {
	Attempt, Cause string
	// Gone means that it is missing or damaged, and not just out of reach.
	Gone bool
}

// Result is how an attempt ended.
type Result struct {
	// Failure is empty on success.
	Failure string
	// Blameless means that the failure is a map's.
	Blameless bool
	// Outage means that the failure is the storage's, and may pass.
	Outage   bool
	Counters Counters
	// Files are its part file and its side files, ready to be published.
	Files []storage.Staged
}

// Counter names a count.
type Counter struct{ Group, Name string }

// Counters holds counts by name.
type Counters map[Counter]int64

// The groups of the built-in counters.
const (
	GroupJob        = "Job"
	GroupTask       = "Task"
	GroupFileSystem = "File System"
)

// BuiltIn reports whether the counter is the engine's own.
func (c Counter) BuiltIn() bool {
	return c.Group == GroupJob || c.Group == GroupTask || c.Group == GroupFileSystem
}

// Task returns one of the engine's counts for tasks.
func (c Counters) Task(name string) int64 { return c[Counter{GroupTask, name}] }

// Add adds other's counts. Those that end in _MAX keep the larger.
func (c Counters) Add(other Counters) {
	for counter, value := range other {
		c.Count(counter, value)
	}
}

// Count adds one count, as Add does.
func (c Counters) Count(counter Counter, value int64) {
	if counter.BuiltIn() && strings.HasSuffix(counter.Name, "_MAX") {
		c[counter] = max(c[counter], value)
	} else {
		c[counter] += value
	}
}
