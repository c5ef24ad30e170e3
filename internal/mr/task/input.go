package task

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync/atomic"

	"heddle/internal/mr/job"
)

// Input reads the records of one piece of a file: those that begin in it.
type Input struct {
	Piece job.Piece
	// Offset is where the latest record begins.
	Offset int64

	attempt    *Attempt
	scanner    *Scanner
	recordSize int
	stop       int64
	records    int64
	stored     sizedReader
	closers    []io.Closer
}

// sizedReader reads a file up to the size it had at submission, and fails if it has shrunk.
type sizedReader struct {
	source io.Reader
	size   int64
	offset atomic.Int64
}

func (r *sizedReader) Read(p []byte) (int, error) {
	n, err := r.source.Read(p)
	if r.offset.Add(int64(n)) < r.size && errors.Is(err, io.EOF) {
		err = fmt.Errorf("it had %d bytes when the job was submitted, and is now shorter", r.size)
	}
	return n, err
}

func (a *Attempt) openInput(piece job.Piece, scanner *Scanner) (*Input, error) {
	in := &Input{Piece: piece, attempt: a, scanner: scanner, recordSize: a.format.RecordSize}
	scanner.reset(nil, 0)
	if piece.URL == "" {
		return in, nil
	}
	// One byte earlier tells whether a line begins with the piece.
	start := max(piece.Offset-1, 0)
	if size := int64(in.recordSize); size > 0 {
		start = min((piece.Offset+size-1)/size*size, piece.Size)
	}
	store, name, err := a.stores.Resolve(piece.URL)
	if err != nil {
		return in, err
	}
	file, err := store.OpenVersion(a.Context, name, piece.Version, start, piece.Size-start)
	if err != nil {
		return in, err
	}
	in.closers, in.stop = []io.Closer{file}, piece.Offset+piece.Length
	in.stored.source, in.stored.size = file, piece.Size
	in.stored.offset.Store(start)
	scanner.reset(&in.stored, start)
	if codec := job.CodecOf(name); codec != nil {
		if err := in.unpack(codec); err != nil {
			return in, err
		}
	}
	if in.recordSize > 0 {
		return in, nil
	}
	if piece.Offset > 0 {
		scanner.skipLine(in.stop)
		return in, nil
	}
	return in, in.skipByteOrderMark()
}

func (in *Input) unpack(codec *job.Codec) error {
	if in.Piece.Size == 0 {
		return io.ErrUnexpectedEOF
	}
	unpacked, err := codec.Reader(bufio.NewReaderSize(&in.stored, int(min(in.Piece.Size, readSize))))
	if err != nil {
		return err
	}
	in.closers, in.stop, in.scanner.source = append(in.closers, unpacked), math.MaxInt64, unpacked
	if in.Piece.Size > readSize {
		ahead := newReadAhead(unpacked)
		in.closers, in.scanner.source = append(in.closers, ahead), ahead
	}
	return nil
}

func (in *Input) skipByteOrderMark() error {
	const utf8Mark = "\ufeff"
	switch head := in.scanner.peek(4); {
	case bytes.HasPrefix(head, []byte(utf8Mark)):
		in.scanner.rest = in.scanner.rest[len(utf8Mark):]
		in.stop = max(in.stop, int64(len(utf8Mark))+1) // the first line is still this piece's
	case len(head) == 4 && (string(head[:2]) == "\xff\xfe" && head[3] == 0 || string(head[:3]) == "\xfe\xff\x00"):
		return errors.New("it is UTF-16 text: save it as UTF-8")
	}
	return nil
}

// Next returns the next record, which is valid until the next call.
func (in *Input) Next() (record []byte, ok bool) {
	offset := in.scanner.offset()
	if offset >= in.stop || !in.attempt.Continues() {
		return nil, false
	}
	if in.recordSize > 0 {
		record, ok = in.scanner.record(in.recordSize)
	} else {
		record, ok = in.scanner.Line()
	}
	if ok {
		in.Offset = offset
		in.records++
	}
	return record, ok
}

// NextRow returns the next number of a piece that is a range of rows.
func (in *Input) NextRow() (int64, bool) {
	if in.Piece.URL != "" || in.records == in.Piece.Length || !in.attempt.Continues() {
		return 0, false
	}
	in.records++
	return in.Piece.Offset + in.records - 1, true
}

// Stop makes the current record the last.
func (in *Input) Stop() { in.stop = 0 }

// consumed returns how much of the piece has been read, as it is stored.
func (in *Input) consumed() int64 {
	if in.Piece.URL == "" {
		return in.records
	}
	at := in.scanner.offset()
	if in.stop == math.MaxInt64 {
		at = in.stored.offset.Load()
	}
	return min(max(at-in.Piece.Offset, 0), in.Piece.Length)
}

func (in *Input) close() {
	for _, closer := range slices.Backward(in.closers) {
		closer.Close()
	}
}
