// Package mapreduce is for writing a MapReduce job as an ordinary Go program.
//
// The one program submits the job, and also serves as its ApplicationMaster and
// its tasks: see Main. Apply and RunLocal run the same job with no cluster, for tests.
//
// Byte slices that the engine hands out are valid only until the loop that
// yielded them moves on, and emit copies what it is given.
package mapreduce

import (
	"context"
	"errors"
	"fmt"
	"math"

	"heddle/internal/mr/task"
)

// Settings are a job's -D settings: Hadoop's keys, and any of the job's own.
type Settings map[string]string

// NoReduces is a value for a Job's Reduces.
const NoReduces = math.MinInt

// Job maps records to keys of type K and values of type V, and reduces each key's values.
// Keys reach a reducer in order, and a key's values in the order of the input.
type Job[K, V any] struct {
	// Name tells the job from the program's others, and is the application's default name.
	Name string

	// Map is called for each piece of an input file: a split, or a whole file where small ones share a split.
	Map func(in *Input, emit func(K, V)) error
	// Reduce is called once in each reducer. If it is nil, every key and value is written out.
	Reduce func(in *Groups[K, V], out *Output[K, V]) error

	// Fold, if set, merges two of a key's values on the map's side, any number of times.
	// It is the fastest combiner: for numbers and pairs of them, nothing is sorted until it is folded.
	Fold func(a, b V) V
	// Combine is the general combiner. It is called for each buffer of a map's sorted output.
	Combine func(in *Groups[K, V], emit func(K, V)) error

	// Partition picks a key's reducer. The default is a hash.
	Partition func(key K, reduces int) int
	// TotalOrder partitions by ranges, so that the parts are in order. The
	// client finds the ranges by calling Map on a sample of the input.
	TotalOrder bool
	// GroupBy makes a secondary sort. It returns key with the trailing parts that
	// only order the values set to zero. Keys that are then equal form one group.
	GroupBy func(key K) K

	// KeyCodec and ValueCodec are needed only for types that CodecOf does not know.
	KeyCodec   Codec[K]
	ValueCodec Codec[V]

	// Reduces is the default number of reducers. 0 chooses it from the input and the cluster.
	// NoReduces means none, whatever the settings say.
	Reduces int
	// MapOnly makes the default no reducers: what the maps emit is the output.
	MapOnly bool
	// RecordSize, if set, means that files hold records of that many bytes, with no separators or line ends.
	RecordSize int
	// Rows, if set, takes the place of input files: the maps share the numbers below it.
	Rows int64
	// PartPrefix replaces "part-r-" and "part-m-" in the names of the output files.
	PartPrefix string

	// OwnSettings names the settings of Hadoop's that the job's own code carries out. Any other that
	// would change the result, and that the engine does not carry out, refuses the submission.
	OwnSettings []string
	// Configure, if set, completes a copy of the job from its settings, in every
	// process that uses it. Its error refuses the submission.
	Configure func(job *Job[K, V], settings Settings) error
}

// Program is a *Job of any types.
type Program interface {
	name() string
	bind(settings Settings) (boundProgram, error)
}

// boundProgram is a job that has been configured.
type boundProgram interface {
	task.Program
	shape() shape
	// sample returns the partitioning form of some keys that the maps of m would emit.
	sample(m *task.Map, perPiece int) ([][]byte, error)
}

// shape is what planning needs to know about a job.
type shape struct {
	reduces                       int
	mapOnly, totalOrder, combines bool
	rows                          int64
	ownSettings                   []string
}

func (j *Job[K, V]) name() string { return j.Name }

func (j *Job[K, V]) bind(settings Settings) (boundProgram, error) {
	b := &bound[K, V]{*j}
	if j.Configure != nil {
		if err := j.Configure(&b.job, settings); err != nil {
			return nil, err
		}
	}
	if err := b.job.complete(); err != nil {
		return nil, fmt.Errorf("the job %q is not valid: %w", j.Name, err)
	}
	return b, nil
}

func (j *Job[K, V]) complete() error {
	j.KeyCodec.complete()
	j.ValueCodec.complete()
	switch {
	case j.Name == "" || j.Map == nil:
		return errors.New("it needs a Name and a Map")
	case j.KeyCodec.Append == nil || j.KeyCodec.Decode == nil:
		return fmt.Errorf("it needs a KeyCodec for %T", *new(K))
	case j.ValueCodec.Append == nil || j.ValueCodec.Decode == nil:
		return fmt.Errorf("it needs a ValueCodec for %T, such as mapreduce.JSON", *new(V))
	case j.Fold != nil && j.Combine != nil:
		return errors.New("it has both Fold and Combine")
	case j.TotalOrder && (j.Partition != nil || j.Rows > 0):
		return errors.New("TotalOrder cannot go with Partition or Rows")
	}
	return nil
}

// Task is what a map, a combiner and a reducer have in common.
type Task struct{ attempt *task.Attempt }

// Context ends when the attempt is killed or has failed.
func (t Task) Context() context.Context { return t.attempt.Context }

// Settings returns the job's settings and the attempt's own, such as mapreduce.task.partition.
func (t Task) Settings() Settings { return t.attempt.Settings() }

// Counter counts something for the job's report. Only successful attempts' counts are kept.
type Counter interface {
	// Add may be called by any goroutine.
	Add(n int64)
}

// Counter returns a counter. Look it up outside the loop over records.
func (t Task) Counter(group, name string) Counter { return t.attempt.Counter(group, name) }

// SetStatus says, in the job's report, what the attempt is doing.
func (t Task) SetStatus(message string) { t.attempt.SetStatus(message) }

// KeepAlive holds off the task time-out during long work on one record.
func (t Task) KeepAlive() { t.attempt.KeepAlive() }
