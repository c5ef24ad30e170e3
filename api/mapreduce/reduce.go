package mapreduce

import (
	"bytes"
	"fmt"
	"iter"

	"heddle/internal/mr/records"
	"heddle/internal/mr/task"
)

// Groups is sorted input, key by key. Values are streamed, so each can be read only once.
type Groups[K, V any] struct {
	Task
	job    *Job[K, V]
	stream records.Stream
	// groupOf is set for a secondary sort.
	groupOf func(key []byte) []byte
	// combining means that the attempt's progress is not this input's to report.
	combining bool

	key, value []byte
	// first is the group's first key, and group what its keys have in common.
	first, group []byte
	// The record in key and value exists, is of the current group, and has not been handed out.
	exists, inGroup, unread bool
	records, groups         int64
}

func newGroups[K, V any](a *task.Attempt, job *Job[K, V], stream records.Stream) *Groups[K, V] {
	return &Groups[K, V]{Task: Task{a}, job: job, stream: stream, groupOf: job.groupEncoder(), exists: true}
}

// Keys yields each group's key. With GroupBy, that is the first of its keys.
func (g *Groups[K, V]) Keys() iter.Seq[K] {
	return func(yield func(K) bool) {
		for g.nextGroup() && yield(g.job.KeyCodec.Decode(g.first)) {
		}
	}
}

// Values yields the values of the current group.
func (g *Groups[K, V]) Values() iter.Seq[V] {
	return func(yield func(V) bool) {
		for g.nextValue() && yield(g.job.ValueCodec.Decode(g.value)) {
		}
	}
}

// Key returns, within a loop over Values, the current value's own key.
func (g *Groups[K, V]) Key() K { return g.job.KeyCodec.Decode(g.key) }

// Empty reports whether the input has no records at all.
func (g *Groups[K, V]) Empty() bool {
	if g.records == 0 {
		g.nextValue()
	}
	return g.records == 0
}

func (g *Groups[K, V]) nextValue() bool {
	if !g.unread {
		g.advance()
	}
	g.unread = !g.inGroup
	return g.inGroup
}

func (g *Groups[K, V]) advance() {
	g.inGroup = false
	if g.exists = g.exists && (g.combining || g.attempt.Continues()); g.exists {
		g.key, g.value, g.exists = g.stream.Next()
	}
	if !g.exists {
		return
	}
	if g.records++; g.groupOf == nil {
		g.inGroup = bytes.Equal(g.key, g.first) && g.groups > 0
	} else {
		g.inGroup = bytes.Equal(g.groupOf(g.key), g.group) && g.groups > 0
	}
}

func (g *Groups[K, V]) nextGroup() bool {
	for g.nextValue() {
	}
	if !g.exists {
		return false
	}
	g.first, g.inGroup = append(g.first[:0], g.key...), true
	if g.groups++; g.groupOf != nil {
		g.group = append(g.group[:0], g.groupOf(g.key)...)
	}
	return true
}

// Output is a task's part file. A failure to write fails the attempt.
type Output[K, V any] struct {
	job            *Job[K, V]
	file           *task.Output
	separator, end string
}

func newOutput[K, V any](a *task.Attempt, job *Job[K, V], file *task.Output) *Output[K, V] {
	out := &Output[K, V]{job: job, file: file}
	if job.RecordSize == 0 {
		out.end = "\n"
		if !job.KeyCodec.blank && !job.ValueCodec.blank {
			out.separator = a.Config.Separator
		}
	}
	return out
}

// Emit writes a key, a tab and a value, as a line.
func (o *Output[K, V]) Emit(key K, value V) {
	line := appendShort(o.job.KeyCodec.format(o.file.Buffer, key), o.separator)
	o.file.EndRecord(appendShort(o.job.ValueCodec.format(line, value), o.end))
}

// copyAll writes out every record, and returns how many records and distinct keys there were.
func (o *Output[K, V]) copyAll(a *task.Attempt, in *records.Merger) (count, keys int64) {
	keyCodec, valueCodec := &o.job.KeyCodec, &o.job.ValueCodec
	verbatim := keyCodec.Format == nil && valueCodec.Format == nil
	for key, value, ok := in.Next(); ok && a.Continues(); key, value, ok = in.Next() {
		if count++; !in.Repeated() {
			keys++
		}
		line := o.file.Buffer
		if !verbatim {
			line = valueCodec.formatEncoded(appendShort(keyCodec.formatEncoded(line, key), o.separator), value)
		} else if line = append(line, key...); len(o.separator)+len(value) > 0 {
			line = append(appendShort(line, o.separator), value...)
		}
		o.file.EndRecord(appendShort(line, o.end))
	}
	return count, keys
}

// appendShort spares the usual one-byte text a call.
func appendShort(dst []byte, text string) []byte {
	switch len(text) {
	case 0:
		return dst
	case 1:
		return append(dst, text[0])
	}
	return append(dst, text...)
}

// Line writes text and a line end.
func (o *Output[K, V]) Line(text []byte) {
	o.file.EndRecord(append(append(o.file.Buffer, text...), '\n'))
}

// Linef writes formatted text and a line end.
func (o *Output[K, V]) Linef(format string, values ...any) {
	o.file.EndRecord(append(fmt.Appendf(o.file.Buffer, format, values...), '\n'))
}

// Reduce implements task.Program.
func (b *bound[K, V]) Reduce(a *task.Attempt, stream *records.Merger, file *task.Output) (err error) {
	in, out := newGroups(a, &b.job, stream), newOutput(a, &b.job, file)
	if b.job.Reduce != nil {
		err = b.job.Reduce(in, out)
	} else {
		in.records, in.groups = out.copyAll(a, stream)
	}
	a.Count("REDUCE_INPUT_GROUPS", in.groups)
	a.Count("REDUCE_INPUT_RECORDS", in.records)
	return err
}
