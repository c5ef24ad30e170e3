// Package records sorts, stores and merges key-value records. Keys are bytes
// in byte order, and records with equal keys keep the order in which they came.
package records

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/s2"
)

// A run is a series of blocks. A block is a header, then whole records. The header
// holds the body's length, whether the body is compressed, and the body's CRC-32C.
const (
	headerSize     = 8
	compressedFlag = 1 << 31
	blockSize      = 64 << 10
	writeSize      = 256 << 10
)

// ErrDamaged means that stored records are not what was written.
var ErrDamaged = errors.New("the data does not match its checksum")

func checksum(data []byte) uint32 {
	return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
}

// Run locates sorted records in a file.
type Run struct {
	Offset, Length int64
	// Window is the memory that reading it takes.
	Window int64
}

// Stream yields records in key order. They are valid until the next call.
type Stream interface {
	Next() (key, value []byte, ok bool)
}

// Writer writes runs, one after another. Its first error is returned by Flush.
type Writer struct {
	dst      io.Writer
	compress bool
	buffer   []byte
	// block is where the open block's header is in buffer.
	block   int
	packed  []byte
	flushed int64
	run     Run
	err     error
}

// NewWriter returns a writer to the start of dst.
func NewWriter(dst io.Writer, compress bool) *Writer {
	return &Writer{dst: dst, compress: compress, buffer: make([]byte, headerSize, writeSize+2*blockSize)}
}

// Append adds a record to the current run.
func (w *Writer) Append(key, value []byte) {
	w.buffer = binary.AppendUvarint(binary.AppendUvarint(w.buffer, uint64(len(key))), uint64(len(value)))
	if w.buffer = append(append(w.buffer, key...), value...); len(w.buffer)-w.block >= blockSize {
		w.endBlock(false)
	}
}

// endBlock compresses the block if the writer always does, or if it is repetitive.
func (w *Writer) endBlock(repetitive bool) {
	start := w.block + headerSize
	body := w.buffer[start:]
	if len(body) == 0 {
		return
	}
	window, length := len(body)+headerSize, uint32(len(body))
	if w.compress || repetitive {
		w.packed = s2.Encode(w.packed[:cap(w.packed)], body)
		w.buffer = append(w.buffer[:start], w.packed...)
		body = w.buffer[start:]
		window, length = window+len(body), uint32(len(body))|compressedFlag
	}
	binary.LittleEndian.PutUint32(w.buffer[w.block:], length)
	binary.LittleEndian.PutUint32(w.buffer[w.block+4:], checksum(body))
	w.run.Window = max(w.run.Window, int64(window))
	w.block = len(w.buffer)
	w.buffer = append(w.buffer, make([]byte, headerSize)...)
	if w.block >= writeSize {
		_ = w.Flush()
	}
}

// EndRun ends the current run, which may be empty, and starts the next.
func (w *Writer) EndRun() Run {
	w.endBlock(false)
	run, end := w.run, w.flushed+int64(w.block)
	run.Length = end - run.Offset
	w.run = Run{Offset: end}
	return run
}

// Flush writes out every ended run.
func (w *Writer) Flush() error {
	if w.err == nil {
		_, w.err = w.dst.Write(w.buffer[:w.block])
	}
	w.flushed += int64(w.block)
	w.buffer, w.block = append(w.buffer[:0], w.buffer[w.block:]...), 0
	return w.err
}

// decode splits off the first record of data, which this package encoded, and returns its size.
func decode(data []byte) (key, value []byte, size int) {
	keyLength, valueLength, start := int(data[0]), int(data[1]), 2
	if keyLength|valueLength >= 0x80 {
		k, n := binary.Uvarint(data)
		v, m := binary.Uvarint(data[n:])
		keyLength, valueLength, start = int(k), int(v), n+m
	}
	middle := start + keyLength
	size = middle + valueLength
	return data[start:middle], data[middle:size:size], size
}
