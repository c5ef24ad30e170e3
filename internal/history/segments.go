package history

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/zstd"

	"heddle/internal/statepb"
	"heddle/internal/storage"
)

// DirName is the history's directory in the log store.
const DirName = "_history"

// segmentSuffix holds the version of the format, which is a Past in one Zstandard frame.
const segmentSuffix = ".v1"

// A Shelf is somewhere that segments are kept.
type Shelf interface {
	Names(ctx context.Context) ([]string, error)
	Read(ctx context.Context, name string) ([]byte, error)
	Write(ctx context.Context, name string, content []byte) error
}

// Dir is a cluster's segments in its log store.
type Dir struct {
	files storage.FS
	path  string
}

// DirIn returns the place of a cluster's segments in the log store at root.
func DirIn(files storage.FS, root string, clusterID int64) Dir {
	return Dir{files, path.Join(root, DirName, strconv.FormatInt(clusterID, 10))}
}

// Names implements Shelf.
func (d Dir) Names(ctx context.Context) (names []string, err error) {
	entries, err := d.files.List(ctx, d.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name := path.Base(entry.Path); strings.HasSuffix(name, segmentSuffix) && name[0] != '.' {
			names = append(names, name)
		}
	}
	return names, err
}

// Read implements Shelf.
func (d Dir) Read(ctx context.Context, name string) ([]byte, error) {
	return storage.ReadFile(ctx, d.files, path.Join(d.path, name))
}

// Write implements Shelf.
func (d Dir) Write(ctx context.Context, name string, content []byte) error {
	return storage.WriteFile(ctx, d.files, path.Join(d.path, path.Base(name)), bytes.NewReader(content))
}

func (d Dir) remove(ctx context.Context, name string) error {
	return d.files.RemoveAll(ctx, path.Join(d.path, name))
}

// Inventory describes the segments on a shelf.
type Inventory struct {
	Segments, Apps int
	// Damaged names those that cannot be read.
	Damaged []string
}

// Copy reads every segment on from. It gives those that are whole and that it lacks to to, unless that is nil.
// A segment never changes, so its name is enough.
func Copy(ctx context.Context, from, to Shelf) (found Inventory, err error) {
	names, err := from.Names(ctx)
	var present []string
	if err == nil && to != nil {
		present, err = to.Names(ctx)
	}
	if err != nil {
		return found, err
	}
	slices.Sort(present)
	for _, name := range names {
		content, err := from.Read(ctx, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue // It has just expired.
		} else if err != nil {
			return found, err
		}
		past, err := decodeSegment(content)
		if err != nil {
			found.Damaged = append(found.Damaged, path.Join(DirName, name))
			continue
		}
		found.Segments, found.Apps = found.Segments+1, found.Apps+len(past.Apps)
		if _, has := slices.BinarySearch(present, name); !has && to != nil {
			if err := to.Write(ctx, name, content); err != nil {
				return found, err
			}
		}
	}
	return found, nil
}

func without(names, others []string) (rest []string) {
	skip := make(map[string]bool, len(others))
	for _, name := range others {
		skip[name] = true
	}
	for _, name := range names {
		if !skip[name] {
			rest = append(rest, name)
		}
	}
	return rest
}

// Coders are made for each segment: they are needed seldom, and hold megabytes.

func encodeSegment(past *statepb.Past) ([]byte, error) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<17))
	if err != nil {
		return nil, err
	}
	defer encoder.Close()
	return encoder.EncodeAll(statepb.Encode(past), nil), nil
}

func decodeSegment(content []byte) (*statepb.Past, error) {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxJournalBytes))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	plain, err := decoder.DecodeAll(content, nil)
	if err != nil {
		return nil, err
	}
	return decodePast(plain)
}
