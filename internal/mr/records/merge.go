package records

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"os"

	"github.com/klauspost/compress/s2"
)

// Source is a run to be merged: in Data, or else in the file at Path.
type Source struct {
	Run
	Data []byte
	Path string
	// Origin names the map attempt that wrote the run, if one did.
	Origin string
}

// Unpacks reports whether a source in Data has a compressed block, so that reading it takes its Window.
func (s Source) Unpacks() bool {
	for at := 0; at+headerSize <= len(s.Data); {
		word := binary.LittleEndian.Uint32(s.Data[at:])
		if word&compressedFlag != 0 {
			return true
		}
		at += headerSize + int(word)
	}
	return false
}

// SourceError says which source could not be read.
type SourceError struct {
	Origin string
	Err    error
}

func (e *SourceError) Error() string {
	return fmt.Sprintf("read sorted records %s: %v", e.Origin, e.Err)
}
func (e *SourceError) Unwrap() error { return e.Err }

// cursor reads one source.
type cursor struct {
	// The current record's key is block[start:middle], and its value runs on to end.
	block              []byte
	start, middle, end int
	source             Source
	file               *os.File
	// read counts the source's bytes that have been used.
	read                     int64
	header                   [headerSize]byte
	buffer, packed, unpacked []byte
}

func (c *cursor) key() []byte { return c.block[c.start:c.middle] }

// fetch returns size bytes from the source, starting at c.read.
func (c *cursor) fetch(size int64) ([]byte, error) {
	if size > c.source.Length-c.read || size > c.source.Window {
		return nil, ErrDamaged
	}
	start := c.read
	c.read += size
	if c.source.Data != nil {
		return c.source.Data[start:c.read], nil
	}
	if size > int64(len(c.buffer)) {
		c.buffer = make([]byte, min(size+size/8, c.source.Window))
	}
	_, err := c.file.ReadAt(c.buffer[:size], c.source.Offset+start)
	return c.buffer[:size], err
}

// open reads the first header. Every later one is read with the block before it.
func (c *cursor) open() (err error) {
	if c.source.Data == nil {
		if c.file, err = os.Open(c.source.Path); err != nil {
			return err
		}
	}
	header, err := c.fetch(headerSize)
	copy(c.header[:], header)
	return err
}

func (c *cursor) nextBlock() error {
	word, sum := binary.LittleEndian.Uint32(c.header[:]), binary.LittleEndian.Uint32(c.header[4:])
	length := int64(word &^ compressedFlag)
	data, err := c.fetch(min(length+headerSize, c.source.Length-c.read))
	if err != nil {
		return err
	}
	if length == 0 || int64(len(data)) < length || checksum(data[:length]) != sum {
		return ErrDamaged
	}
	c.block, c.end = data[:length], 0
	copy(c.header[:], data[length:])
	if word&compressedFlag != 0 {
		return c.unpack()
	}
	return nil
}

// maxRemembered is the largest compressed block that is compared with the next.
const maxRemembered = 1 << 10

// unpack skips its work for a block that repeats the last, as those of a hot key do.
func (c *cursor) unpack() (err error) {
	if !bytes.Equal(c.block, c.packed) {
		c.unpacked, err = s2.Decode(c.unpacked[:cap(c.unpacked)], c.block)
		if c.packed = c.packed[:0]; len(c.block) <= maxRemembered {
			c.packed = append(c.packed, c.block...)
		}
	}
	c.block = c.unpacked
	return err
}

// contender is a cursor's place in the tournament.
type contender struct {
	prefix uint64
	cursor int
}

// exhausted is above every key's prefix.
const exhausted = math.MaxUint64

// Merger merges sources with a tree of losers. Among equal keys, earlier sources go first.
type Merger struct {
	cursors []cursor
	// tree[0] is the winner, and every other node holds the loser of its match.
	tree              []contender
	started, repeated bool
	// saved keeps a key while its block is replaced.
	saved []byte
	err   error
}

// Merge opens sources that are not empty. A failure to read ends the stream, and is returned by Close.
func Merge(sources []Source) *Merger {
	n := len(sources)
	m := &Merger{cursors: make([]cursor, n), tree: make([]contender, max(n, 1))}
	m.tree[0].prefix = exhausted
	winners := make([]contender, 2*n)
	for i, source := range sources {
		m.cursors[i].source = source
		if err := m.cursors[i].open(); err != nil {
			m.err = &SourceError{source.Origin, err}
			return m
		}
		winners[n+i] = contender{m.advance(i), i}
	}
	for node := n - 1; node > 0; node-- {
		winner, loser := winners[2*node], winners[2*node+1]
		if loser.prefix < winner.prefix || loser.prefix == winner.prefix && m.breakTie(loser, winner) {
			winner, loser = loser, winner
		}
		winners[node], m.tree[node] = winner, loser
	}
	if n > 0 {
		m.tree[0] = winners[1]
	}
	return m
}

// advance moves a cursor to its next record, and returns that record's prefix.
func (m *Merger) advance(i int) uint64 {
	c := &m.cursors[i]
	if c.end == len(c.block) {
		if c.read == c.source.Length {
			return exhausted
		}
		if err := c.nextBlock(); err != nil {
			m.err = &SourceError{c.source.Origin, err}
			return exhausted
		}
	}
	key, value, size := decode(c.block[c.end:])
	c.end += size
	c.start, c.middle = c.end-len(value)-len(key), c.end-len(value)
	c.prepare()
	return prefixOf(key)
}

// prepare brings the next records into the cache. Too many sources are read at once for the processor to see the pattern.
func (c *cursor) prepare() {
	at := address(c.block) + uintptr(c.end)
	prefetch(at+cacheLine, at+2*cacheLine)
}

// breakTie reports whether a goes before b, whose prefix is the same.
func (m *Merger) breakTie(a, b contender) bool {
	if byte(a.prefix) == continues {
		if order := bytes.Compare(m.cursors[a.cursor].key(), m.cursors[b.cursor].key()); order != 0 {
			return order < 0
		}
	}
	return a.cursor < b.cursor
}

// Next implements Stream.
func (m *Merger) Next() (key, value []byte, ok bool) {
	winner := m.tree[0]
	if m.started && winner.prefix != exhausted {
		c, before := &m.cursors[winner.cursor], winner.prefix
		previous := c.key()
		if rest := c.block[c.end:]; len(rest) >= 10 && rest[0]|rest[1] < 0x80 {
			// This is advance in its usual case, where a call would cost as much as the work.
			length := int(rest[0])
			c.start, c.middle, c.end = c.end+2, c.end+2+length, c.end+2+length+int(rest[1])
			winner.prefix = prefixFrom(binary.BigEndian.Uint64(rest[2:]), length)
			c.prepare()
		} else {
			if len(rest) == 0 {
				m.saved = append(m.saved[:0], previous...)
				previous = m.saved
			}
			winner.prefix = m.advance(winner.cursor)
		}
		// A source that repeats its key stays the winner.
		m.repeated = winner.prefix == before && (byte(before) != continues || bytes.Equal(previous, c.key()))
		if !m.repeated {
			winner = m.replay(winner)
			m.repeated = winner.prefix == before && (byte(before) != continues || bytes.Equal(previous, m.cursors[winner.cursor].key()))
		}
	}
	m.started = true
	if winner.prefix == exhausted || m.err != nil {
		return nil, nil, false
	}
	c := &m.cursors[winner.cursor]
	return c.key(), c.block[c.middle:c.end:c.end], true
}

// Repeated reports whether the latest record has the key of the one before it.
func (m *Merger) Repeated() bool { return m.repeated }

// replay plays the matches of the last winner's next record, and returns the new winner.
func (m *Merger) replay(winner contender) contender {
	tree := m.tree
	for node := uint(len(tree)+winner.cursor) >> 1; node > 0; node >>= 1 {
		rival := tree[node]
		if rival.prefix == winner.prefix {
			return m.replayTies(node, winner)
		}
		// Written without a branch, since the outcome is a coin toss.
		_, less := bits.Sub64(rival.prefix, winner.prefix, 0)
		cursors := (rival.cursor ^ winner.cursor) & -int(less)
		tree[node] = contender{max(rival.prefix, winner.prefix), rival.cursor ^ cursors}
		winner = contender{min(rival.prefix, winner.prefix), winner.cursor ^ cursors}
	}
	tree[0] = winner
	return winner
}

// replayTies is the rest of replay, from a match that the prefixes do not decide. With no call in its loop, replay keeps to registers.
func (m *Merger) replayTies(node uint, winner contender) contender {
	for ; node > 0; node >>= 1 {
		if rival := m.tree[node]; rival.prefix < winner.prefix || rival.prefix == winner.prefix && m.breakTie(rival, winner) {
			m.tree[node], winner = winner, rival
		}
	}
	m.tree[0] = winner
	return winner
}

// Progress returns the share of the sources that has been read.
func (m *Merger) Progress() float64 {
	var read, total int64
	for i := range m.cursors {
		read, total = read+m.cursors[i].read, total+m.cursors[i].source.Length
	}
	return float64(read) / float64(max(total, 1))
}

// Close closes the sources, and returns the *SourceError that ended the stream, if one did.
func (m *Merger) Close() error {
	for i := range m.cursors {
		if file := m.cursors[i].file; file != nil {
			file.Close()
		}
	}
	return m.err
}
