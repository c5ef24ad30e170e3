package task

import (
	"bufio"
	"bytes"
	"cmp"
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

	// offset is where the latest record begins, and marked means that the file's byte order mark was dropped.
	offset     int64
	marked     bool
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
	if scanner.delimiter = nil; a.Config.Delimiter != "" {
		scanner.delimiter = []byte(a.Config.Delimiter)
	}
	switch size := int64(in.recordSize); {
	case piece.URL == "":
		return in, nil
	case size > 0:
		return in, in.open(min((piece.Offset+size-1)/size*size, piece.Size))
	case piece.Offset > 0:
		return in, in.openAtLine()
	}
	if err := in.open(0); err != nil {
		return in, err
	}
	if err := in.skipByteOrderMark(); err != nil {
		return in, err
	}
	in.acceptCarriageReturns()
	return in, nil
}

// open reads the file from start, in place of any earlier place.
func (in *Input) open(start int64) error {
	in.close()
	piece := in.Piece
	store, name, err := in.attempt.stores.Resolve(piece.URL)
	if err != nil {
		return err
	}
	file, err := store.OpenVersion(in.attempt.Context, name, piece.Version, start, piece.Size-start)
	if err != nil {
		return err
	}
	in.closers, in.stop = []io.Closer{file}, piece.Offset+piece.Length
	in.stored.source, in.stored.size = file, piece.Size
	in.stored.offset.Store(start)
	in.scanner.reset(&in.stored, start)
	if codec := job.CodecOf(name); codec != nil {
		return in.unpack(codec)
	}
	return nil
}

func (in *Input) unpack(codec *job.Codec) error {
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

// openAtLine opens the file at the first line that begins in the piece.
func (in *Input) openAtLine() error {
	s, offset := in.scanner, in.Piece.Offset
	// Early enough to see whether a line begins with the piece.
	latest := max(offset-int64(len(s.lineEnd())), 0)
	var err error
	if overlapsItself(s.lineEnd()) {
		err = in.openBetweenDelimiters(latest)
	} else {
		err = in.open(latest)
	}
	for err == nil && s.offset() < offset {
		if !s.skipLine(in.stop) {
			in.Stop()
			break
		}
	}
	return err
}

func overlapsItself(delimiter []byte) bool {
	for n := 1; n < len(delimiter); n++ {
		if bytes.HasSuffix(delimiter, delimiter[:n]) {
			return true
		}
	}
	return false
}

// openBetweenDelimiters opens the file no later than latest, at a place that no delimiter spans. Only
// from there does a run such as three LFs divide into pairs as it does from the start of the file.
func (in *Input) openBetweenDelimiters(latest int64) error {
	s, width := in.scanner, len(in.scanner.delimiter)
	for lead := int64(4 << 10); ; lead *= 4 {
		start := max(latest-lead, 0)
		if err := in.open(start); err != nil || start == 0 {
			return err
		}
		window := s.peek(int(lead) + width)
		for at := min(int(lead), len(window)-width); at >= width; at-- {
			if !bytes.Contains(window[at-width+1:at+width-1], s.delimiter) {
				s.rest = s.rest[at:]
				return nil
			}
		}
		if lead > int64(s.limit) {
			return cmp.Or(s.Err(), fmt.Errorf("more than %d bytes before byte %d are all delimiters", s.limit, latest))
		}
	}
}

// acceptCarriageReturns lets CR end the lines of a file that has no LF. Its other
// pieces find no line, so this one, which is the first, reads them all.
func (in *Input) acceptCarriageReturns() {
	s := in.scanner
	if s.delimiter == nil && s.find(s.limit+1) < 0 && bytes.IndexByte(trimCR(s.rest), '\r') >= 0 {
		s.delimiter, s.source, in.stop = []byte{'\r'}, withoutLineFeeds{s.source}, math.MaxInt64
	}
}

// withoutLineFeeds fails if a file proves to have an LF after all.
type withoutLineFeeds struct{ io.Reader }

func (r withoutLineFeeds) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if bytes.IndexByte(p[:n], '\n') >= 0 {
		return 0, fmt.Errorf("its first lines end in CR alone, and a later one in LF: say which is meant with %s", job.KeyDelimiter)
	}
	return n, err
}

func (in *Input) skipByteOrderMark() error {
	const utf8Mark = "\ufeff"
	switch head := in.scanner.peek(4); {
	case bytes.HasPrefix(head, []byte(utf8Mark)):
		in.scanner.rest = in.scanner.rest[len(utf8Mark):]
		in.stop = max(in.stop, int64(len(utf8Mark))+1) // the first line is still this piece's
		in.marked = true
	case bytes.HasPrefix(head, []byte("\xff\xfe\x00\x00")), bytes.HasPrefix(head, []byte("\x00\x00\xfe\xff")):
		return errors.New("it is UTF-32 text: save it as UTF-8")
	case bytes.HasPrefix(head, []byte("\xff\xfe")), bytes.HasPrefix(head, []byte("\xfe\xff")):
		// These are letters in Latin-1 too. UTF-16, in any script, has a zero in each space and line end.
		if bytes.IndexByte(in.scanner.peek(readSize), 0) >= 0 {
			return errors.New("it is UTF-16 text: save it as UTF-8")
		}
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
		in.offset = offset
		in.records++
	}
	return record, ok
}

// Offset returns where the latest record begins. A byte order mark counts as part of the first.
func (in *Input) Offset() int64 {
	if in.marked && in.records == 1 {
		return 0
	}
	return in.offset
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
	in.closers = nil
}
