package job

import (
	"bufio"
	"errors"
	"io"
)

// members reads compressed streams that follow one another, as cat joins them.
// Like gzip, it ignores the zeros with which tapes and block devices pad a file.
type members struct {
	// source is a ByteReader, so that a decompressor takes no more from it than its own stream.
	source *bufio.Reader
	io.ReadCloser
	// next starts the decompressor on the next stream.
	next func() error
}

func (m *members) Read(p []byte) (int, error) {
	n, err := m.ReadCloser.Read(p)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	for padded := false; ; padded = true {
		c, err := m.source.ReadByte()
		switch {
		case err != nil:
			return n, err
		case c != 0 && padded:
			return n, errors.New("other data follows the compressed data")
		case c != 0:
			_ = m.source.UnreadByte() // cannot fail after a read
			return n, unexpected(m.next())
		}
	}
}

// unexpected is for a read that cannot be the end.
func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
