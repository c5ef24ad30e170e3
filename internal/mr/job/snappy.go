package job

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/klauspost/compress/snappy"
)

// Hadoop's .snappy file is a series of blocks. A block is its unpacked length, then
// chunks that add up to it. A chunk is its packed length, then raw Snappy data.
const (
	// snappyChunk fits the buffer with which Hadoop reads by default.
	snappyChunk    = 128 << 10
	maxSnappyChunk = 16 << 20
)

var errNotSnappy = errors.New("it is damaged, or is not in Hadoop's Snappy format")

type snappyReader struct {
	source io.Reader
	// left is what the current block's further chunks unpack to.
	left          uint32
	packed, chunk []byte
	unread        bytes.Reader
}

func (r *snappyReader) Read(p []byte) (int, error) {
	for r.unread.Len() == 0 {
		var err error
		if r.left == 0 {
			err = binary.Read(r.source, binary.BigEndian, &r.left)
		} else {
			err = unexpected(r.nextChunk())
		}
		if err != nil {
			return 0, err
		}
	}
	return r.unread.Read(p)
}

func (r *snappyReader) nextChunk() (err error) {
	var length uint32
	if err := binary.Read(r.source, binary.BigEndian, &length); err != nil {
		return err
	}
	if length > maxSnappyChunk {
		return errNotSnappy
	}
	r.packed = slices.Grow(r.packed[:0], int(length))[:length]
	if _, err := io.ReadFull(r.source, r.packed); err != nil {
		return err
	}
	if size, err := snappy.DecodedLen(r.packed); err != nil || size > int(min(r.left, maxSnappyChunk)) {
		return errNotSnappy
	}
	if r.chunk, err = snappy.Decode(r.chunk[:cap(r.chunk)], r.packed); err != nil {
		return errNotSnappy
	}
	r.left -= uint32(len(r.chunk))
	r.unread.Reset(r.chunk)
	return nil
}

type snappyWriter struct {
	dst   io.Writer
	block []byte
}

func (w *snappyWriter) Write(p []byte) (n int, err error) {
	for chunk := range slices.Chunk(p, snappyChunk) {
		w.block = slices.Grow(w.block[:0], 8+snappy.MaxEncodedLen(len(chunk)))[:8]
		packed := snappy.Encode(w.block[8:cap(w.block)], chunk)
		binary.BigEndian.PutUint32(w.block, uint32(len(chunk)))
		binary.BigEndian.PutUint32(w.block[4:], uint32(len(packed)))
		if _, err := w.dst.Write(append(w.block, packed...)); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

func (*snappyWriter) Close() error { return nil }
