package mrjobs

import (
	"bufio"
	"bytes"
	"strconv"
	"strings"

	"heddle/api/mapreduce"
	"heddle/internal/mr/job"
	"heddle/internal/resource"
)

// The settings that hold a streaming job's commands.
const (
	KeyMapper   = "stream.map.streamprocessor"
	KeyCombiner = "stream.combine.streamprocessor"
	KeyReducer  = "stream.reduce.streamprocessor"
)

type (
	streamJob    = mapreduce.Job[[]byte, []byte]
	streamGroups = mapreduce.Groups[[]byte, []byte]
	streamOutput = mapreduce.Output[[]byte, []byte]
)

// Stream runs commands as mapper, combiner and reducer, under Hadoop Streaming's contract.
func Stream() *streamJob {
	return &streamJob{Name: "stream", Reduces: 1, PartPrefix: "part-", Configure: configureStream}
}

// streaming is a streaming job's settings.
type streaming struct {
	mapper, combiner, reducer command
	mapOutput, reduceOutput   lineFormat
	// The separators between a key and a value in the commands' input.
	mapInput, reduceInput string
	withOffsets           bool
	ignoreExit            bool
	// reporter begins the lines of stderr that are orders.
	reporter string
	// maxVariable is the length to which settings are cut in the environment, if it is not negative.
	maxVariable int
	lineLimit   resource.Size
}

func configureStream(j *streamJob, settings mapreduce.Settings) error {
	config, err := job.Parse(settings)
	if err != nil {
		return err
	}
	r := &settingReader{settings: settings}
	mapEnv := r.variables("map")
	s := &streaming{
		mapper:       command{"mapper", r.text(KeyMapper, ""), mapEnv},
		combiner:     command{"combiner", r.text(KeyCombiner, ""), mapEnv},
		reducer:      command{"reducer", r.text(KeyReducer, ""), r.variables("reduce")},
		mapOutput:    lineFormat{r.separator("stream.map.output.field.separator"), max(r.number("stream.num.map.output.key.fields", 1), 1)},
		reduceOutput: lineFormat{r.separator("stream.reduce.output.field.separator"), max(r.number("stream.num.reduce.output.key.fields", 1), 1)},
		mapInput:     string(r.separator("stream.map.input.field.separator")),
		reduceInput:  string(r.separator("stream.reduce.input.field.separator")),
		withOffsets:  !r.boolean("stream.map.input.ignoreKey", true),
		ignoreExit:   !r.boolean("stream.non.zero.exit.is.failure", true),
		reporter:     r.text("stream.stderr.reporter.prefix", "reporter:"),
		maxVariable:  r.number("stream.jobconf.truncate.limit", -1),
		lineLimit:    config.LineLimit(),
	}
	j.Map = s.runMapper
	switch reducer := s.reducer.text; {
	case reducer == "", reducer == "org.apache.hadoop.mapred.lib.IdentityReducer":
	case reducer == "NONE":
		j.Reduces = mapreduce.NoReduces
	case strings.EqualFold(reducer, "aggregate"):
		j.Reduce = aggregate
	default:
		j.Reduce = s.runReducer
	}
	if s.combiner.text != "" {
		j.Combine = s.runCombiner
	}
	configureKeyFields(j, r)
	j.OwnSettings = r.read
	return r.err
}

// lineFormat says how a command's output divides into key and value.
type lineFormat struct {
	separator []byte
	keyFields int
}

// split cuts at the separator after the key's fields. With too few, the whole line is the key.
func (f lineFormat) split(line []byte) (key, value []byte) {
	rest := line
	for range f.keyFields {
		var found bool
		if _, rest, found = bytes.Cut(rest, f.separator); !found {
			return line, nil
		}
	}
	return line[:len(line)-len(rest)-len(f.separator)], rest
}

// runMapper runs the command once for each piece, so that its environment names the file of every record.
func (s *streaming) runMapper(in *mapreduce.Input, emit func(key, value []byte)) error {
	take := func(line []byte) { emit(s.mapOutput.split(line)) }
	if s.mapper.text == "" {
		var numbered []byte
		for line := range in.Lines() {
			if s.withOffsets {
				numbered = append(append(strconv.AppendInt(numbered[:0], in.Offset(), 10), s.mapInput...), line...)
				line = numbered
			}
			take(line)
		}
		return nil
	}
	return s.run(s.mapper, in.Task, in.Settings(), take, func(w *bufio.Writer) {
		for line := range in.Lines() {
			if s.withOffsets {
				_, _ = w.Write(append(strconv.AppendInt(w.AvailableBuffer(), in.Offset(), 10), s.mapInput...))
			}
			if _, _ = w.Write(line); w.WriteByte('\n') != nil {
				return
			}
		}
	})
}

// runCombiner reads its command's output with the reducer's separator, as Hadoop does. A key stays
// whole, though, if that separator is also the one between the key's own fields.
func (s *streaming) runCombiner(in *streamGroups, emit func(key, value []byte)) error {
	format := lineFormat{s.reduceOutput.separator, 1}
	if bytes.Equal(format.separator, s.mapOutput.separator) {
		format = s.mapOutput
	}
	take := func(line []byte) {
		key, value := format.split(line)
		if value == nil { // a key with too few fields was given a separator on its way in
			key = bytes.TrimSuffix(key, format.separator)
		}
		emit(key, value)
	}
	return s.run(s.combiner, in.Task, in.Settings(), take, s.feedSorted(in))
}

// runReducer drops what a command writes that was given no record, as Hadoop does.
// Many print their last key's result at the end, whether or not there was one.
func (s *streaming) runReducer(in *streamGroups, out *streamOutput) error {
	take := func(line []byte) { out.Emit(s.reduceOutput.split(line)) }
	if in.Empty() {
		take = func([]byte) {}
	}
	return s.run(s.reducer, in.Task, in.Settings(), take, s.feedSorted(in))
}

// feedSorted writes a line for each value. A writer keeps its first error, so one check per line is enough.
func (s *streaming) feedSorted(in *streamGroups) func(*bufio.Writer) {
	return func(w *bufio.Writer) {
		for key := range in.Keys() {
			for value := range in.Values() {
				_, _ = w.Write(key)
				_, _ = w.WriteString(s.reduceInput)
				if _, _ = w.Write(value); w.WriteByte('\n') != nil {
					return
				}
			}
		}
	}
}
