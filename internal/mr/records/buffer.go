package records

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
	"sort"
	"unsafe"
)

// entry stands for a record while it is sorted.
type entry struct {
	prefix    uint64
	offset    uint32
	partition uint32
}

const (
	// entryCost counts a record's entry twice, since sorting needs a second array.
	entryCost = 2 * int(unsafe.Sizeof(entry{}))
	// maxOverhead is the most that a record takes besides its key and value.
	maxOverhead = entryCost + 2*binary.MaxVarintLen32
	// MaxBufferSize is the most memory that a Buffer can address.
	MaxBufferSize = 2047 << 20
	// lookahead is how many records ahead of their use they are brought into the cache.
	lookahead = 32
)

// Buffer collects records in a fixed piece of memory, and sorts them by
// partition and key. Records grow from the front, and entries from the back.
type Buffer struct {
	memory, next []byte
	// slots is memory, seen as entries. The newest entry is at first, and the records end at used.
	slots       []entry
	first, used int
	// entries are the sorted entries, while the buffer drains.
	entries []entry
	counts  []int
	// boundaries are set if the partitions are ranges of keys.
	boundaries [][]byte
	drain      func(*Buffer)
}

// NewBuffer returns a buffer that calls drain, to take its sorted records, when it is full or flushed.
func NewBuffer(memory []byte, partitions int, drain func(*Buffer)) *Buffer {
	b := &Buffer{counts: make([]int, partitions), drain: drain}
	b.Resize(memory)
	b.reset(b.next)
	return b
}

// CutAt makes the partitions ranges, each after the first beginning at a boundary. Records are
// then all added to partition 0: to cut them once they are sorted costs nothing for each.
func (b *Buffer) CutAt(boundaries [][]byte) { b.boundaries = boundaries }

func (b *Buffer) reset(memory []byte) {
	b.memory, b.slots = memory, view[entry](memory)
	b.first, b.used = len(b.slots), 0
	clear(b.counts)
}

// Resize makes the buffer use other memory once it has drained. Only its drain may call it.
func (b *Buffer) Resize(memory []byte) { b.next = memory[:min(len(memory), MaxBufferSize)] }

// room returns the bytes that are free, once the entries have their second array.
func (b *Buffer) room() int { return (2*b.first-len(b.slots))*entryCost/2 - b.used }

// Add copies a record into the buffer.
func (b *Buffer) Add(partition int, key, value []byte) {
	if size := len(key) + len(value) + maxOverhead; size > b.room() {
		if b.Flush(); size > b.room() {
			b.reset(make([]byte, size+entryCost))
		}
	}
	start, record := b.used, b.memory[b.used:]
	var prefix uint64
	at := 2
	if canOverread(key) && len(value) < 0x80 {
		// What is written past a short key lies in the room that the overhead leaves.
		low, high := overread(key)
		head := (*[18]byte)(record)
		head[0], head[1] = byte(len(key)), byte(len(value))
		binary.LittleEndian.PutUint64(head[2:], low)
		binary.LittleEndian.PutUint64(head[10:], high)
		prefix = prefixFrom(bits.ReverseBytes64(low), len(key))
	} else {
		at = binary.PutUvarint(record, uint64(len(key)))
		at += binary.PutUvarint(record[at:], uint64(len(value)))
		copy(record[at:], key)
		prefix = prefixOf(key)
	}
	if at += len(key); len(value) > 0 {
		at += copy(record[at:], value)
	}
	b.used, b.first = start+at, b.first-1
	b.slots[b.first] = entry{prefix, uint32(start), uint32(partition)}
}

// Len returns the number of records held.
func (b *Buffer) Len() int { return len(b.slots) - b.first }

// Flush sorts and drains the records, if there are any.
func (b *Buffer) Flush() {
	if b.Len() == 0 {
		return
	}
	b.sort()
	b.drain(b)
	b.reset(b.next)
}

func (b *Buffer) sort() {
	newestFirst, other := b.slots[b.first:], b.slots[b.first-b.Len():b.first]
	if len(b.counts) == 1 || b.boundaries != nil {
		slices.Reverse(newestFirst)
		b.entries = newestFirst
		b.sortKeys(b.entries, other, 0)
		b.countRanges()
		return
	}
	for _, e := range newestFirst {
		b.counts[e.partition]++
	}
	ends, total := make([]int, len(b.counts)), 0
	for partition, count := range b.counts {
		total += count
		ends[partition] = total
	}
	for _, e := range newestFirst {
		ends[e.partition]--
		other[ends[e.partition]] = e
	}
	b.entries = other
	for partition, count := range b.counts {
		b.sortKeys(other[ends[partition]:][:count], newestFirst[:count], 0)
	}
}

func (b *Buffer) countRanges() {
	rest := b.entries
	for partition, boundary := range b.boundaries {
		count := sort.Search(len(rest), func(i int) bool { return bytes.Compare(b.key(rest[i]), boundary) >= 0 })
		b.counts[partition], rest = count, rest[count:]
	}
	b.counts[len(b.boundaries)] = len(rest)
}

// WriteRuns writes a draining buffer as one run per partition.
func (b *Buffer) WriteRuns(w *Writer) []Run {
	runs, entries := make([]Run, len(b.counts)), b.entries
	for partition, count := range b.counts {
		for rest := entries[:count]; len(rest) > 0; {
			rest = b.fillBlock(w, rest)
		}
		runs[partition], entries = w.EndRun(), entries[count:]
	}
	return runs
}

// fillBlock writes records until the writer's block is full, and returns the entries that are left.
func (b *Buffer) fillBlock(w *Writer, entries []entry) []entry {
	const short = 32
	block, full := w.buffer, w.block+blockSize
	var record []byte
	i := 0
	for ; i < len(entries) && len(block) < full; i++ {
		b.prepare(entries, i)
		record = b.memory[entries[i].offset:]
		size := 2 + int(record[0]) + int(record[1])
		if size <= short {
			// The entries' two arrays follow the last record, and the writer has room beyond a block.
			to := block[len(block) : len(block)+short]
			*(*[16]byte)(to), *(*[16]byte)(to[16:]) = [16]byte(record), [16]byte(record[16:])
			block = block[:len(block)+size]
		} else {
			_, _, size = decode(record)
			block = append(block, record[:size]...)
		}
		record = record[:size]
	}
	if w.buffer = block; len(block) >= full {
		// A hot key fills whole blocks with one record, and those pack to nothing at no cost.
		w.endBlock(len(record) < blockSize/4 && bytes.HasPrefix(block[w.block+headerSize:], record))
	}
	return entries[i:]
}

// prepare brings the start of the record that is a little way after entries[i] into the cache.
func (b *Buffer) prepare(entries []entry, i int) {
	at := address(b.memory) + uintptr(entries[min(i+lookahead, len(entries)-1)].offset)
	prefetch(at, at+cacheLine)
}

// Stream returns a draining buffer's records.
func (b *Buffer) Stream() Stream { return &bufferStream{buffer: b} }

type bufferStream struct {
	buffer *Buffer
	next   int
}

func (s *bufferStream) Next() (key, value []byte, ok bool) {
	rest := s.buffer.entries[s.next:]
	if len(rest) == 0 {
		return nil, nil, false
	}
	s.buffer.prepare(rest, 0)
	s.next++
	key, value, _ = decode(s.buffer.memory[rest[0].offset:])
	return key, value, true
}
