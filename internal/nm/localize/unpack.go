package localize

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"compress/bzip2"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/zstd"
)

// Limits on an archive, beside that on its expanded size.
const (
	maxEntries   = 1_000_000
	maxPathBytes = 4096
	maxNameBytes = 255
	maxDepth     = 128
	// entryCost is what each entry counts towards the size, as it takes about a block on disk.
	entryCost = 4096
	// maxIndexBytes bounds what is held in memory: names and link targets, and a zip's central directory.
	maxIndexBytes = 64 << 20
)

// GNU tar's own kinds of entry.
const (
	typeDumpedDir   = 'D'
	typeContinued   = 'M'
	typeVolumeLabel = 'V'
)

var (
	errManyEntries = errors.New("the archive has more than a million entries")
	errLargeIndex  = errors.New("the archive's list of entries takes more than 64MiB")
	errNoArchive   = errors.New("it is not a zip, jar, tar or compressed tar archive")
	errCutShort    = errors.New("the archive is cut short")
)

// unpack expands a zip or tar archive, which it knows by its content, into the empty directory dir.
func unpack(ctx context.Context, archive *os.File, dir string, allowed *allowance) error {
	u, err := newUnpacker(ctx, dir, allowed)
	if err != nil {
		return err
	}
	defer u.close()
	stream := bufio.NewReaderSize(archive, 64<<10)
	if startsTar(stream) || compressionOf(stream) != nil {
		err = readTar(stream, io.Discard, u, u.add)
	} else {
		err = readZip(archive, u.add)
	}
	if err != nil {
		return err
	}
	return u.checkLinks()
}

// startsTar goes by the first header's checksum, since the oldest formats have no signature.
func startsTar(stream *bufio.Reader) bool {
	const blockBytes, sumAt, sumBytes = 512, 148, 8
	block, err := stream.Peek(blockBytes)
	if err != nil {
		return false
	}
	sum := int64(0)
	for _, b := range block {
		sum += int64(b)
	}
	if sum == 0 {
		return true // the end mark of an empty archive
	}
	field := block[sumAt : sumAt+sumBytes]
	for _, b := range field {
		sum += ' ' - int64(b)
	}
	return strings.TrimLeft(strings.Trim(string(field), " \x00"), "0") == fmt.Sprintf("%o", sum)
}

// readTar hands add each member of a tar, compressed or not, and writes the whole expanded stream to seen.
func readTar(stream *bufio.Reader, seen io.Writer, into *unpacker, add func(member) error) error {
	if format := compressionOf(stream); format != nil && !startsTar(stream) {
		expanded, err := format.expand(stream)
		if err != nil {
			return err
		}
		defer expanded.Close()
		stream = bufio.NewReaderSize(expanded, 64<<10)
	}
	if !startsTar(stream) {
		if _, err := stream.Peek(512); err != nil && !errors.Is(err, io.EOF) {
			return damaged(err)
		}
		return errNoArchive
	}
	whole := io.TeeReader(stream, seen)
	for members := tar.NewReader(whole); ; {
		header, err := members.Next()
		if errors.Is(err, io.EOF) {
			// A compressed stream's checksum is at its very end.
			return into.copy(io.Discard, whole)
		}
		if err != nil {
			return damaged(err)
		}
		switch header.Typeflag {
		case tar.TypeXGlobalHeader, typeVolumeLabel:
		case typeContinued:
			return errors.New("it is one volume of an archive in several: pack it as one file")
		default:
			if err := add(tarMember(header, members)); err != nil {
				return err
			}
		}
	}
}

func tarMember(header *tar.Header, content io.Reader) member {
	m := member{
		name: header.Name, mode: header.FileInfo().Mode() & (fs.ModePerm | fs.ModeSticky),
		uid: header.Uid, gid: header.Gid, modified: header.ModTime, content: content,
	}
	switch header.Typeflag {
	case tar.TypeDir, typeDumpedDir:
		m.kind = directory
	case tar.TypeSymlink:
		m.kind, m.target = symlink, header.Linkname
	case tar.TypeLink:
		m.kind, m.target = hardLink, header.Linkname
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		m.kind = special
	default:
		if strings.HasSuffix(m.name, "/") {
			m.kind = directory
		}
	}
	return m
}

func readZip(archive *os.File, add func(member) error) error {
	info, err := archive.Stat()
	if err != nil {
		return err
	}
	members, err := openZip(archive, info.Size())
	if err != nil {
		return err
	}
	const methodBzip2 = 12
	members.RegisterDecompressor(zip.Deflate, flate.NewReader)
	members.RegisterDecompressor(methodBzip2, func(from io.Reader) io.ReadCloser { return io.NopCloser(bzip2.NewReader(from)) })
	members.RegisterDecompressor(zstd.ZipMethodWinZip, zstd.ZipDecompressor())
	for _, file := range members.File {
		if err := addZipped(file, add); err != nil {
			return err
		}
	}
	return nil
}

func addZipped(file *zip.File, add func(member) error) error {
	const encrypted, madeOnUnix = 1, 3
	if file.Flags&encrypted != 0 {
		return fmt.Errorf("the archive's entry %q needs a password", file.Name)
	}
	content, err := file.Open()
	if errors.Is(err, zip.ErrAlgorithm) {
		return fmt.Errorf("the archive's entry %q uses zip method %d: pack it with deflate, bzip2 or zstd", file.Name, file.Method)
	}
	if err != nil {
		return damaged(err)
	}
	defer content.Close()
	// Many zip files record no permissions, so every file in one may be run.
	m := member{name: file.Name, mode: fs.ModePerm, modified: file.Modified, content: content}
	if file.CreatorVersion>>8 != madeOnUnix {
		m.name = strings.ReplaceAll(m.name, `\`, "/")
	}
	switch kind := file.Mode().Type(); {
	case kind == fs.ModeDir || strings.HasSuffix(m.name, "/"):
		m.kind = directory
	case kind == fs.ModeSymlink:
		target, err := io.ReadAll(io.LimitReader(content, maxPathBytes))
		if err != nil {
			return damaged(err)
		}
		m.kind, m.target = symlink, string(target)
	case kind != 0:
		m.kind = special
	}
	return add(m)
}

// damaged describes a failure to read an archive.
func damaged(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return errCutShort
	}
	return fmt.Errorf("cannot read the archive: %w", err)
}
