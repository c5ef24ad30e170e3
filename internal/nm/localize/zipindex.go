package localize

import (
	"archive/zip"
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
)

// openZip refuses an archive whose index would take too much memory, before it has.
func openZip(file io.ReaderAt, size int64) (*zip.Reader, error) {
	guard := &indexGuard{ReaderAt: file}
	archive, err := zip.NewReader(guard, size)
	guard.done = true
	if errors.Is(err, zip.ErrFormat) {
		err = errNoArchive
		if startsWith(bufio.NewReader(io.NewSectionReader(file, 0, size)), "PK\x03\x04") {
			err = errCutShort
		}
	}
	return archive, err
}

// indexGuard watches what zip.NewReader reads, which has no limits of its own.
type indexGuard struct {
	io.ReaderAt
	read int
	done bool
}

func (g *indexGuard) ReadAt(p []byte, offset int64) (int, error) {
	n, err := g.ReaderAt.ReadAt(p, offset)
	if g.done {
		return n, err
	}
	if g.read += n; g.read > maxIndexBytes {
		return 0, errLargeIndex
	}
	// Room is made at once for as many entries as the zip64 end record claims.
	const endRecordBytes, countAt = 56, 32
	if n == endRecordBytes && bytes.HasPrefix(p, []byte("PK\x06\x06")) && binary.LittleEndian.Uint64(p[countAt:]) > maxEntries {
		return 0, errManyEntries
	}
	return n, err
}
