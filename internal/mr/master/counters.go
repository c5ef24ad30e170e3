package master

import (
	"encoding/binary"
	"iter"

	"heddle/internal/mr/job"
)

// counterNames numbers a job's counters, so that each attempt's take a few bytes apiece.
type counterNames struct {
	list    []job.Counter
	numbers map[job.Counter]int
	// own is how many are not built in.
	own int
}

// counts is an attempt's counters, as pairs of varints: a number in names, and a value. It never changes.
type counts struct {
	names []job.Counter
	pairs string
}

func (n *counterNames) pack(counters job.Counters) counts {
	pairs := make([]byte, 0, 1<<10)
	for counter, value := range counters {
		number, known := n.numbers[counter]
		if !known {
			number = len(n.list)
			n.numbers[counter], n.list = number, append(n.list, counter)
			if !counter.BuiltIn() {
				n.own++
			}
		}
		pairs = binary.AppendVarint(binary.AppendUvarint(pairs, uint64(number)), value)
	}
	return counts{n.list, string(pairs)}
}

func (c counts) all() iter.Seq2[job.Counter, int64] {
	return func(yield func(job.Counter, int64) bool) {
		for rest := []byte(c.pairs); len(rest) > 0; {
			number, n := binary.Uvarint(rest)
			value, m := binary.Varint(rest[n:])
			if rest = rest[n+m:]; !yield(c.names[number], value) {
				return
			}
		}
	}
}

// builtIn returns the engine's own counters.
func (c counts) builtIn() job.Counters {
	counters := job.Counters{}
	for counter, value := range c.all() {
		if counter.BuiltIn() {
			counters[counter] = value
		}
	}
	return counters
}
