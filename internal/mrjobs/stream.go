package mrjobs

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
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
	mapper, combiner, reducer string
	mapOutput, reduceOutput   lineFormat
	// The separators between a key and a value in the commands' input.
	mapInput, reduceInput string
	withOffsets           bool
	ignoreExit            bool
	lineLimit             resource.Size
}

func configureStream(j *streamJob, settings mapreduce.Settings) error {
	config, err := job.Parse(settings)
	if err != nil {
		return err
	}
	r := &settingReader{settings: settings}
	s := &streaming{
		mapper: settings[KeyMapper], combiner: settings[KeyCombiner], reducer: settings[KeyReducer],
		mapOutput:    lineFormat{r.separator("stream.map.output.field.separator"), r.count("stream.num.map.output.key.fields", 1)},
		reduceOutput: lineFormat{r.separator("stream.reduce.output.field.separator"), r.count("stream.num.reduce.output.key.fields", 1)},
		mapInput:     string(r.separator("stream.map.input.field.separator")),
		reduceInput:  string(r.separator("stream.reduce.input.field.separator")),
		withOffsets:  !r.boolean("stream.map.input.ignoreKey", true),
		ignoreExit:   !r.boolean("stream.non.zero.exit.is.failure", true),
		lineLimit:    config.LineLimit(),
	}
	j.Map = s.runMapper
	switch s.reducer {
	case "":
	case "NONE":
		j.MapOnly, j.Reduces = true, 0
	case "aggregate":
		j.Reduce = aggregate
	default:
		j.Reduce = s.runReducer
	}
	if s.combiner != "" {
		j.Combine = s.runCombiner
	}
	configureKeyFields(j, r)
	return r.err
}

// settingReader reads settings, and keeps the first complaint.
type settingReader struct {
	settings mapreduce.Settings
	err      error
}

func (r *settingReader) complain(key, expected string) {
	r.err = cmp.Or(r.err, fmt.Errorf("%s is %q, but must be %s", key, r.settings[key], expected))
}

func (r *settingReader) separator(key string) []byte {
	// A shell makes a real tab hard to type.
	return []byte(strings.ReplaceAll(cmp.Or(r.settings[key], "\t"), `\t`, "\t"))
}

func (r *settingReader) count(key string, fallback int) int {
	text, set := r.settings[key]
	if !set {
		return fallback
	}
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 1 {
		r.complain(key, "a whole number from 1 up")
	}
	return n
}

func (r *settingReader) boolean(key string, fallback bool) bool {
	text, set := r.settings[key]
	if !set {
		return fallback
	}
	value, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(text)))
	if err != nil {
		r.complain(key, "true or false")
	}
	return value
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
	if s.mapper == "" {
		for line := range in.Lines() {
			take(line)
		}
		return nil
	}
	return s.run(command{"mapper", s.mapper, in.Task, in.Settings()}, take, func(w *bufio.Writer) {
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

func (s *streaming) runCombiner(in *streamGroups, emit func(key, value []byte)) error {
	take := func(line []byte) { emit(s.mapOutput.split(line)) }
	return s.run(command{"combiner", s.combiner, in.Task, in.Settings()}, take, s.feedSorted(in))
}

func (s *streaming) runReducer(in *streamGroups, out *streamOutput) error {
	take := func(line []byte) { out.Emit(s.reduceOutput.split(line)) }
	return s.run(command{"reducer", s.reducer, in.Task, in.Settings()}, take, s.feedSorted(in))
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
