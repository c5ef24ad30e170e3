package mapreduce

import (
	"bytes"
	"fmt"

	"heddle/internal/mr/records"
	"heddle/internal/mr/task"
)

// bound is a configured job, as the engine calls it.
type bound[K, V any] struct{ job Job[K, V] }

func (b *bound[K, V]) Format() task.Format {
	return task.Format{RecordSize: b.job.RecordSize, PartPrefix: b.job.PartPrefix}
}

func (b *bound[K, V]) shape() shape {
	j := &b.job
	return shape{
		reduces: j.Reduces, mapOnly: j.MapOnly, totalOrder: j.TotalOrder, combines: j.Fold != nil || j.Combine != nil,
		rows: j.Rows, ownSettings: j.OwnSettings,
	}
}

// Map implements task.Program.
func (b *bound[K, V]) Map(m *task.Map) error {
	c := &collector[K, V]{job: &b.job, task: m}
	emit, flush := c.open()
	err := m.EachInput(func(in *task.Input) error { return b.job.Map(&Input{Task{m.Attempt}, in}, emit) })
	if err == nil {
		flush()
	}
	return err
}

// collector takes what a map emits to its output, through its combiner if it has one.
type collector[K, V any] struct {
	job  *Job[K, V]
	task *task.Map
}

// tally counts the records that pass one point.
type tally struct{ records, bytes int64 }

func (c *collector[K, V]) open() (emit func(K, V), flush func()) {
	m := c.task
	if m.Output != nil {
		return newOutput(m.Attempt, c.job, m.Output).Emit, func() {}
	}
	memory := m.Memory()
	var emitted, combined tally
	count := func() {
		m.Count("MAP_OUTPUT_RECORDS", emitted.records)
		m.Count("MAP_OUTPUT_BYTES", emitted.bytes)
	}
	if c.job.Fold == nil && c.job.Combine == nil {
		sorter := m.Sorter(memory)
		return withKey(&c.job.KeyCodec, c.into(sorter, c.partitioner(sorter), &emitted)), func() {
			sorter.Flush()
			count()
		}
	}
	// What comes out of a combiner is sorted afresh, so it need not keep keys or their order.
	half := len(memory) / 2 &^ 63
	sorter := m.Sorter(memory[half:])
	add, flushCombiner := c.combiner(memory[:half], c.into(sorter, c.partitioner(sorter), &combined), &emitted)
	return withKey(&c.job.KeyCodec, add), func() {
		flushCombiner()
		sorter.Flush()
		count()
		m.Count("COMBINE_INPUT_RECORDS", emitted.records)
		m.Count("COMBINE_OUTPUT_RECORDS", combined.records)
	}
}

// withKey returns a function that encodes its key, and calls add.
func withKey[K, V any](codec *Codec[K], add func([]byte, V)) func(K, V) {
	if same, ok := any(add).(func(K, V)); ok && codec.view != nil {
		return same
	}
	if direct, ok := any(func(key string, value V) { add(bytesOf(key), value) }).(func(K, V)); ok && codec.view != nil {
		return direct
	}
	encode := codec.encoder()
	return func(key K, value V) { add(encode(key), value) }
}

// into returns a function that adds a record to buffer. With no partitioner, all are in one partition.
func (c *collector[K, V]) into(buffer *records.Buffer, partition func([]byte) int, count *tally) func([]byte, V) {
	encode, blank := c.job.ValueCodec.encoder(), c.job.ValueCodec.blank
	return func(key []byte, value V) {
		data, p := []byte(nil), 0
		if !blank {
			data = encode(value)
		}
		if partition != nil {
			p = partition(key)
		}
		count.records++
		count.bytes += int64(len(key) + len(data))
		buffer.Add(p, key, data)
	}
}

func (c *collector[K, V]) combiner(memory []byte, out func([]byte, V), count *tally) (add func([]byte, V), flush func()) {
	if c.job.Fold != nil && c.job.ValueCodec.flat {
		table := records.NewTable(memory, c.job.Fold, out)
		return table.Add, func() {
			table.Flush()
			count.records, count.bytes = table.Added()
		}
	}
	buffer := records.NewBuffer(memory, 1, func(full *records.Buffer) {
		in := newGroups(c.task.Attempt, c.job, full.Stream())
		in.combining, in.groupOf = true, nil
		if c.job.Fold != nil {
			fold(in, out)
		} else if err := c.job.Combine(in, withKey(&c.job.KeyCodec, out)); err != nil {
			c.task.Fail(fmt.Errorf("the combiner failed: %w", err))
		}
	})
	return c.into(buffer, nil, count), buffer.Flush
}

// fold applies Fold to sorted records, whose values stay in place while it runs.
func fold[K, V any](in *Groups[K, V], out func([]byte, V)) {
	decode := in.job.ValueCodec.Decode
	for in.nextGroup() && in.nextValue() {
		total := decode(in.value)
		for in.nextValue() {
			total = in.job.Fold(total, decode(in.value))
		}
		out(in.first, total)
	}
}

// groupEncoder returns a function from an encoded key to that of its group, or nil if they are the same.
func (j *Job[K, V]) groupEncoder() func(key []byte) []byte {
	if j.GroupBy == nil {
		return nil
	}
	encode := j.KeyCodec.encoder()
	return func(key []byte) []byte { return encode(j.GroupBy(j.KeyCodec.Decode(key))) }
}

// partitioner returns nil if the sorter needs no partition with each record.
func (c *collector[K, V]) partitioner(sorter *records.Buffer) func(key []byte) int {
	reduces := c.task.Setup.Reduces
	partition := func(key []byte) int { return records.HashPartition(records.Hash(1, key), reduces) }
	switch {
	case c.job.Partition != nil:
		return func(key []byte) int {
			p := c.job.Partition(c.job.KeyCodec.Decode(key), reduces)
			if p < 0 || p >= reduces {
				c.task.Fail(fmt.Errorf("the job's Partition returned %d, but the reducers are 0 to %d", p, reduces-1))
				return 0
			}
			return p
		}
	case reduces == 1:
		return nil
	case c.job.TotalOrder && c.job.GroupBy == nil:
		sorter.CutAt(c.task.Setup.Boundaries)
		return nil
	case c.job.TotalOrder:
		partition = records.RangePartitioner(c.task.Setup.Boundaries)
	}
	if groupOf := c.job.groupEncoder(); groupOf != nil {
		return func(key []byte) int { return partition(groupOf(key)) }
	}
	return partition
}

// A boundary may be any bytes, so a long key can be cut.
const maxSampledKey = 2 << 10

func (b *bound[K, V]) sample(m *task.Map, perPiece int) (keys [][]byte, err error) {
	groupOf := b.job.groupEncoder()
	err = m.EachInput(func(in *task.Input) error {
		room := perPiece
		return b.job.Map(&Input{Task{m.Attempt}, in}, withKey(&b.job.KeyCodec, func(key []byte, _ V) {
			if groupOf != nil {
				key = groupOf(key)
			}
			if room > 0 {
				keys = append(keys, bytes.Clone(key[:min(len(key), maxSampledKey)]))
			}
			if room--; room <= 0 {
				in.Stop()
			}
		}))
	})
	return keys, err
}
