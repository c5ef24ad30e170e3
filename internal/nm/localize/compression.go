package localize

import (
	"bufio"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
	"github.com/ulikunitz/xz/lzma"
)

// maxWindowBytes bounds the memory that a compressed stream may ask for. It is the zstd command's own limit.
const maxWindowBytes = 128 << 20

// compression is a format that a tar may be wrapped in.
type compression struct {
	name, signature string
	// open is nil for one that is only known by name.
	open func(*bufio.Reader) (io.Reader, error)
}

var compressions = []compression{
	{"gzip", gzipSignature, openGzip},
	{"bzip2", "BZh", func(from *bufio.Reader) (io.Reader, error) { return paddedBzip2{bzip2.NewReader(from)}, nil }},
	{"xz", "\xfd7zXZ\x00", func(from *bufio.Reader) (io.Reader, error) { return xz.NewReader(from) }},
	{"lzma", "\x5d\x00\x00", func(from *bufio.Reader) (io.Reader, error) {
		return lzma.ReaderConfig{DictCap: maxWindowBytes}.NewReader(from)
	}},
	{"zstd", "\x28\xb5\x2f\xfd", openZstd},
	{"zstd", "\x50\x2a\x4d\x18", openZstd}, // pzstd begins with a frame to skip
	{"compress (.Z)", "\x1f\x9d", nil},
	{"lzip", "LZIP", nil},
	{"lzop", "\x89LZO", nil},
	{"lz4", "\x04\x22\x4d\x18", nil},
	{"7-Zip", "7z\xbc\xaf\x27\x1c", nil},
}

func startsWith(stream *bufio.Reader, signature string) bool {
	head, _ := stream.Peek(len(signature))
	return string(head) == signature
}

// compressionOf returns nil for a stream that is not compressed.
func compressionOf(stream *bufio.Reader) *compression {
	for i, format := range compressions {
		if startsWith(stream, format.signature) {
			return &compressions[i]
		}
	}
	return nil
}

func (c *compression) expand(stream *bufio.Reader) (io.ReadCloser, error) {
	if c.open == nil {
		return nil, fmt.Errorf("it is compressed with %s: use gzip, bzip2, xz or zstd", c.name)
	}
	expanded, err := c.open(stream)
	if err != nil {
		return nil, damaged(err)
	}
	if closer, is := expanded.(io.ReadCloser); is {
		return closer, nil
	}
	return io.NopCloser(expanded), nil
}

func openZstd(from *bufio.Reader) (io.Reader, error) {
	decoder, err := zstd.NewReader(from, zstd.WithDecoderMaxWindow(maxWindowBytes))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}

const gzipSignature = "\x1f\x8b"

// paddedGzip reads one gzip stream after another, and ignores what follows
// the last, such as the zeros that fill a block when tar writes to a pipe.
type paddedGzip struct {
	from   *bufio.Reader
	stream *gzip.Reader
}

func openGzip(from *bufio.Reader) (io.Reader, error) {
	g := &paddedGzip{from, &gzip.Reader{}}
	return g, g.next()
}

func (g *paddedGzip) next() error {
	err := g.stream.Reset(g.from)
	g.stream.Multistream(false)
	return err
}

func (g *paddedGzip) Read(p []byte) (int, error) {
	n, err := g.stream.Read(p)
	for errors.Is(err, io.EOF) && startsWith(g.from, gzipSignature) {
		if err = g.next(); err == nil && n == 0 {
			n, err = g.stream.Read(p)
		}
	}
	return n, err
}

// paddedBzip2 likewise ignores what follows the last stream, whose checksum has matched by then.
type paddedBzip2 struct{ io.Reader }

func (b paddedBzip2) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if fault, is := errors.AsType[bzip2.StructuralError](err); is && strings.Contains(string(fault), "continuation file") {
		err = io.EOF
	}
	return n, err
}
