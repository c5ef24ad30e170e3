package job

import (
	"bufio"
	"compress/bzip2"
	"io"
	"path"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// Codec is a kind of compressed file. Reader or Writer is nil where that is not supported.
type Codec struct {
	Extension string
	Reader    func(io.Reader) (io.ReadCloser, error)
	Writer    func(io.Writer) (io.WriteCloser, error)
}

// maxZstdWindow is the most that the zstd program decodes without being told to.
const maxZstdWindow = 128 << 20

// CodecOf returns the codec that a file's name calls for, or nil for a plain file.
func CodecOf(name string) *Codec {
	c := &Codec{Extension: strings.ToLower(path.Ext(name))}
	switch c.Extension {
	case ".gz", ".gzip":
		c.Reader = readGzip
		c.Writer = func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil }
	case ".zst", ".zstd":
		c.Reader = func(r io.Reader) (io.ReadCloser, error) {
			decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
			if err != nil {
				return nil, err
			}
			return decoder.IOReadCloser(), nil
		}
		c.Writer = func(w io.Writer) (io.WriteCloser, error) {
			return zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true))
		}
	case ".deflate":
		c.Reader = readDeflate
		c.Writer = func(w io.Writer) (io.WriteCloser, error) { return zlib.NewWriter(w), nil }
	case ".bz2":
		c.Reader = func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(bzip2.NewReader(r)), nil }
	case ".snappy":
		c.Reader = func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(&snappyReader{source: r}), nil }
		c.Writer = func(w io.Writer) (io.WriteCloser, error) { return &snappyWriter{dst: w}, nil }
	case ".lz4", ".lzo", ".lzo_deflate", ".xz", ".zip", ".7z", ".tgz":
	default:
		return nil
	}
	return c
}

func readGzip(r io.Reader) (io.ReadCloser, error) {
	source, member := bufio.NewReader(r), new(gzip.Reader)
	next := func() error {
		defer member.Multistream(false)
		return member.Reset(source)
	}
	return &members{source, member, next}, unexpected(next())
}

func readDeflate(r io.Reader) (io.ReadCloser, error) {
	source := bufio.NewReader(r)
	member, err := zlib.NewReader(source)
	return &members{source, member, func() error { return member.(zlib.Resetter).Reset(source, nil) }}, err
}
