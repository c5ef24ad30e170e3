package task

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"heddle/internal/mr/job"
	"heddle/internal/resource"
)

const readSize = 128 << 10

// Scanner cuts a stream into lines, at a delimiter, or into records of one size.
type Scanner struct {
	source io.Reader
	limit  int
	// delimiter, if set, ends a line in place of LF and CRLF.
	delimiter []byte
	buffer    []byte
	// rest is the part of buffer that has been read and not returned.
	rest []byte
	// end is the offset in the stream at which rest ends.
	end int64
	err error
}

// NewScanner returns a scanner that refuses lines longer than limit.
func NewScanner(source io.Reader, limit resource.Size) *Scanner {
	return &Scanner{source: source, limit: int(limit), buffer: make([]byte, readSize)}
}

func (s *Scanner) reset(source io.Reader, offset int64) {
	s.source, s.rest, s.end, s.err = source, nil, offset, nil
}

// offset returns where the next line begins.
func (s *Scanner) offset() int64 { return s.end - int64(len(s.rest)) }

// Line returns the next line without its end. It is valid until the next call.
func (s *Scanner) Line() ([]byte, bool) {
	if s.delimiter == nil {
		if n := bytes.IndexByte(s.rest, '\n'); n >= 0 && n <= s.limit {
			line := s.rest[:n]
			s.rest = s.rest[n+1:]
			return trimCR(line), true
		}
	}
	n := s.find(s.limit + 1)
	line, rest := s.rest, []byte(nil)
	if n >= 0 {
		line, rest = line[:n:n], line[n+len(s.lineEnd()):]
	}
	if s.delimiter == nil {
		line = trimCR(line)
	}
	if len(line) > s.limit {
		s.err = s.tooLong()
		return nil, false
	}
	if n < 0 && (len(s.rest) == 0 || s.Err() != nil) {
		return nil, false
	}
	s.rest = rest
	return line, true
}

func (s *Scanner) tooLong() error {
	return fmt.Errorf("the line at byte %d is longer than %s: raise %s and %s, or %s",
		s.offset(), resource.Size(s.limit), job.KeyMapMemory, job.KeyReduceMemory, job.KeyMaxLine)
}

// trimCR also clips the line, so that appending to it cannot harm the next.
func trimCR(line []byte) []byte {
	n := len(line)
	if n > 0 && line[n-1] == '\r' {
		n--
	}
	return line[:n:n]
}

var lineFeed = []byte{'\n'}

func (s *Scanner) lineEnd() []byte {
	if s.delimiter == nil {
		return lineFeed
	}
	return s.delimiter
}

// find reads until rest holds a line end, and returns where it is. It gives up on one further away than reach.
func (s *Scanner) find(reach int) int {
	end := s.lineEnd()
	for from := 0; ; {
		if n := bytes.Index(s.rest[from:], end); n >= 0 {
			return from + n
		}
		if from = max(len(s.rest)-len(end)+1, 0); from > reach || !s.fill() {
			return -1
		}
	}
}

// skipLine passes the next line end, and reports false if there is none before the offset stop.
func (s *Scanner) skipLine(stop int64) bool {
	for end := s.lineEnd(); ; {
		if _, rest, found := bytes.Cut(s.rest, end); found {
			s.rest = rest
			return true
		}
		if s.rest = s.rest[max(len(s.rest)-len(end)+1, 0):]; s.end >= stop || !s.fill() {
			return false
		}
	}
}

// peek returns the next n bytes, or all that are left.
func (s *Scanner) peek(n int) []byte {
	for len(s.rest) < n && s.fill() {
	}
	n = min(n, len(s.rest))
	return s.rest[:n:n]
}

func (s *Scanner) record(size int) ([]byte, bool) {
	record := s.peek(size)
	if len(record) < size {
		if len(record) > 0 && s.Err() == nil {
			s.err = fmt.Errorf("it ends with %d bytes, which are not a whole record of %d", len(record), size)
		}
		return nil, false
	}
	s.rest = s.rest[size:]
	return record, true
}

// fill extends rest, and reports whether it could.
func (s *Scanner) fill() bool {
	if cap(s.rest)-len(s.rest) < readSize/2 {
		if len(s.rest) > len(s.buffer)-readSize/2 {
			s.buffer = make([]byte, min(2*len(s.buffer), len(s.rest)+s.limit/2+readSize))
		}
		s.rest = s.buffer[:copy(s.buffer, s.rest)]
	}
	var n int
	for n == 0 && s.err == nil {
		n, s.err = s.source.Read(s.rest[len(s.rest):min(cap(s.rest), len(s.rest)+readSize)])
	}
	s.rest, s.end = s.rest[:len(s.rest)+n], s.end+int64(n)
	return n > 0
}

// Err returns what ended the stream early.
func (s *Scanner) Err() error {
	if errors.Is(s.err, io.EOF) {
		return nil
	}
	return s.err
}
