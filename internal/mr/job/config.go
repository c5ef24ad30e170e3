// Package job describes a MapReduce job: its settings, its splits, and what
// passes between its client, its ApplicationMaster and its tasks.
package job

import (
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/resource"
)

// Keys that are set from outside this package.
const (
	KeyName         = "mapreduce.job.name"
	KeyQueue        = "mapreduce.job.queuename"
	KeyMaps         = "mapreduce.job.maps"
	KeyReduces      = "mapreduce.job.reduces"
	KeySlowstart    = "mapreduce.job.reduce.slowstart.completedmaps"
	KeySplitSize    = "mapreduce.input.fileinputformat.split.maxsize"
	KeyUber         = "mapreduce.job.ubertask.enable"
	KeyMaxLine      = "mapreduce.input.linerecordreader.line.maxlength"
	KeyCompress     = "mapreduce.output.fileoutputformat.compress"
	KeyCodec        = "mapreduce.output.fileoutputformat.compress.codec"
	KeyMapMemory    = "mapreduce.map.memory.mb"
	KeyMasterMemory = "yarn.app.mapreduce.am.resource.mb"
	KeySortMemory   = "mapreduce.task.io.sort.mb"
	KeyReduceMemory = "mapreduce.reduce.memory.mb"
	KeyDelimiter    = "textinputformat.record.delimiter"
	KeyFiles        = "mapreduce.job.cache.files"
	KeyArchives     = "mapreduce.job.cache.archives"
)

const keyRecursive = "mapreduce.input.fileinputformat.input.dir.recursive"

// Limits on a job's size.
const (
	MaxMaps = 500_000
	// MaxReduces keeps the parts' names in order.
	MaxReduces = 100_000
)

// Auto stands for a number that is chosen from the input and the cluster.
const Auto = -1

// Size is a container's size, or a sum of them.
type Size struct{ MemoryMiB, Vcores int64 }

// Resource returns the size as the cluster takes it.
func (s Size) Resource() *heddlev1.Resource {
	return &heddlev1.Resource{MemoryMib: s.MemoryMiB, Vcores: s.Vcores}
}

// buffer returns how much of a container holds records by default.
func (s Size) buffer() int64 { return min(s.MemoryMiB<<20*2/5, 8<<30) }

// TaskConfig holds the settings that maps and reduces each have.
type TaskConfig struct {
	Size                          Size
	MaxAttempts, MaxFailedPercent int
	RunningLimit                  int
	Speculative                   bool
}

// Config is a job's settings, parsed.
type Config struct {
	Name, Queue   string
	Maps, Reduces int
	Map, Reduce   TaskConfig
	// Master's fields are Auto unless they were set.
	Master         Size
	MasterAttempts int

	// AutoSlowstart leaves it to the ApplicationMaster when to ask for reducers.
	AutoSlowstart                           bool
	Slowstart                               *big.Rat
	RampUpLimit, PreemptionLimit            float64
	PreemptDelay, UnconditionalPreemptDelay time.Duration
	TaskTimeout, ContainerReuse             time.Duration
	MaxHostFailures, BlacklistIgnorePercent int
	MaxCounters                             int

	Uber                        bool
	UberMaxMaps, UberMaxReduces int
	UberMaxBytes                int64

	MinSplit, MaxSplit, MaxLine int64
	SortMiB                     int64
	SortFactor                  int
	CompressMapOutput           bool
	CompressOutput              bool
	OutputCodec                 *Codec
	Separator, BaseName         string
	// Delimiter ends a record of the input, in place of a line end.
	Delimiter string
	// recursive is nil unless it was set.
	recursive          *bool
	skipSubdirectories bool

	ParallelCopies       int
	FetchPatience        time.Duration
	FetchFailureReports  int
	FetchFailureFraction float64
}

func defaults() *Config {
	task := TaskConfig{Size: Size{512, 1}, MaxAttempts: 4, Speculative: true}
	return &Config{
		Maps: Auto, Reduces: Auto, Map: task, Reduce: task, Master: Size{Auto, Auto},
		Slowstart: big.NewRat(5, 100), RampUpLimit: 0.5, PreemptionLimit: 0.5, UnconditionalPreemptDelay: 5 * time.Second,
		TaskTimeout: 10 * time.Minute, ContainerReuse: 5 * time.Second, MaxHostFailures: 3, BlacklistIgnorePercent: 33, MaxCounters: 120,
		UberMaxMaps: 9, UberMaxReduces: 1, UberMaxBytes: blockSize,
		SortFactor: 200, OutputCodec: CodecOf(".gz"), Separator: "\t", BaseName: "part",
		ParallelCopies: 5, FetchPatience: 10 * time.Second, FetchFailureReports: 3, FetchFailureFraction: 0.5,
	}
}

func (c *Config) parsers() map[string]parser {
	const many = 1 << 30
	parsers := map[string]parser{
		KeyName: text(&c.Name), KeyQueue: text(&c.Queue),
		KeyMaps: hint(&c.Maps, 1, MaxMaps), KeyReduces: number(&c.Reduces, 0, MaxReduces),
		KeyMasterMemory: mebibytes(&c.Master.MemoryMiB, 64),
		"yarn.app.mapreduce.am.resource.cpu-vcores": number(&c.Master.Vcores, 0, many),
		"mapreduce.am.max-attempts":                 number(&c.MasterAttempts, 1, many),

		KeySlowstart: c.parseSlowstart,
		"yarn.app.mapreduce.am.job.reduce.rampup.limit":                             fraction(&c.RampUpLimit),
		"yarn.app.mapreduce.am.job.reduce.preemption.limit":                         fraction(&c.PreemptionLimit),
		"mapreduce.job.reducer.preempt.delay.sec":                                   duration(&c.PreemptDelay, time.Second, 0),
		"mapreduce.job.reducer.unconditional-preempt.delay.sec":                     duration(&c.UnconditionalPreemptDelay, time.Second, -many),
		"mapreduce.task.timeout":                                                    duration(&c.TaskTimeout, time.Millisecond, 0),
		"heddle.container.reuse-ms":                                                 duration(&c.ContainerReuse, time.Millisecond, 0),
		"mapreduce.job.maxtaskfailures.per.tracker":                                 hint(&c.MaxHostFailures, 1, many),
		"yarn.app.mapreduce.am.job.node-blacklisting.ignore-threshold-node-percent": number(&c.BlacklistIgnorePercent, -1, 100),
		"mapreduce.job.counters.max":                                                hint(&c.MaxCounters, 0, 10_000),

		KeyUber:                             boolean(&c.Uber),
		"mapreduce.job.ubertask.maxmaps":    hint(&c.UberMaxMaps, 0, many),
		"mapreduce.job.ubertask.maxreduces": hint(&c.UberMaxReduces, 0, many),
		"mapreduce.job.ubertask.maxbytes":   byteSize(&c.UberMaxBytes, 0),

		KeySplitSize: byteSize(&c.MaxSplit, 1),
		"mapreduce.input.fileinputformat.split.minsize": byteSize(&c.MinSplit, 0),
		KeyMaxLine:                      byteSize(&c.MaxLine, 1),
		KeySortMemory:                   mebibytes(&c.SortMiB, 1),
		"mapreduce.task.io.sort.factor": hint(&c.SortFactor, 2, 1000),
		"mapreduce.map.output.compress": boolean(&c.CompressMapOutput),
		KeyCompress:                     boolean(&c.CompressOutput),
		KeyCodec:                        codec(&c.OutputCodec),
		"mapreduce.output.textoutputformat.separator": text(&c.Separator),
		"mapreduce.output.basename":                   baseName(&c.BaseName),
		KeyDelimiter:                                  delimiter(&c.Delimiter),
		keyRecursive: func(value string) error {
			c.recursive = new(bool)
			return boolean(c.recursive)(value)
		},
		"mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs": boolean(&c.skipSubdirectories),

		"mapreduce.reduce.shuffle.parallelcopies":                   hint(&c.ParallelCopies, 1, 100),
		"mapreduce.reduce.shuffle.fetch.retry.timeout-ms":           duration(&c.FetchPatience, time.Millisecond, 0),
		"mapreduce.reduce.shuffle.max-fetch-failures-notifications": hint(&c.FetchFailureReports, 1, many),
		"mapreduce.reduce.shuffle.max-fetch-failures-fraction":      fraction(&c.FetchFailureFraction),
	}
	for kind, task := range map[string]*TaskConfig{"map": &c.Map, "reduce": &c.Reduce} {
		parsers["mapreduce."+kind+".memory.mb"] = mebibytes(&task.Size.MemoryMiB, 64)
		parsers["mapreduce."+kind+".cpu.vcores"] = number(&task.Size.Vcores, 0, many)
		parsers["mapreduce."+kind+".maxattempts"] = hint(&task.MaxAttempts, 1, 100)
		parsers["mapreduce."+kind+".failures.maxpercent"] = number(&task.MaxFailedPercent, 0, 100)
		parsers["mapreduce."+kind+".speculative"] = boolean(&task.Speculative)
		parsers["mapreduce.job.running."+kind+".limit"] = hint(&task.RunningLimit, 0, many)
	}
	return parsers
}

// Parse checks settings, whose keys are current ones. It ignores keys that are not the engine's.
func Parse(settings map[string]string) (*Config, error) {
	c := defaults()
	parsers := c.parsers()
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if parse := parsers[key]; parse != nil && !c.unused(key, settings[key]) {
			if err := parse(settings[key]); err != nil {
				return nil, fmt.Errorf("%s is %q, but %w", key, settings[key], err)
			}
		}
	}
	c.SortMiB = min(c.SortMiB, c.Map.Size.MemoryMiB*7/10, 2047)
	return c, nil
}

// unused reports whether Hadoop would not look at a value, or would take it as not set.
func (c *Config) unused(key, value string) bool {
	n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
	switch key {
	case KeyCodec:
		return !c.CompressOutput // whose key is parsed first, being shorter
	case KeyMapMemory, KeyReduceMemory, KeyMaps, KeySplitSize, "mapreduce.input.fileinputformat.split.minsize", "mapreduce.am.max-attempts":
		return err == nil && n <= 0
	case KeyDelimiter, "mapreduce.job.ubertask.maxbytes":
		return value == ""
	}
	return false
}

// Subdirectories says what becomes of the directories in an input directory.
func (c *Config) Subdirectories() Subdirectories {
	switch {
	case c.recursive != nil && *c.recursive, c.recursive == nil && !c.skipSubdirectories:
		return ReadSubdirectories
	case c.skipSubdirectories:
		return SkipSubdirectories
	}
	return RefuseSubdirectories
}

// Check says what is wrong with the value for one of the engine's keys.
func Check(key, value string) error {
	if err := defaults().parsers()[key](value); err != nil {
		return fmt.Errorf("it %w", err)
	}
	return nil
}

// Task returns the settings of one kind of task.
func (c *Config) Task(kind Kind) *TaskConfig {
	if kind == Reduce {
		return &c.Reduce
	}
	return &c.Map
}

// BufferSize returns the memory in which a task sorts, or holds what it fetches.
func (c *Config) BufferSize(kind Kind) int {
	size := c.Task(kind).Size.buffer()
	if c.SortMiB > 0 && (kind == Map || c.SortMiB<<20 < size) {
		size = c.SortMiB << 20
	}
	return int(size) &^ 63
}

// LineLimit returns the length of the longest line that a task carries.
func (c *Config) LineLimit() resource.Size {
	if c.MaxLine > 0 {
		return resource.Size(c.MaxLine)
	}
	return resource.Size(min(c.Map.Size.MemoryMiB, c.Reduce.Size.MemoryMiB, 8<<10)) * resource.MiB / 32
}
