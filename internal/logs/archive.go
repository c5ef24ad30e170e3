package logs

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/logs/aggregate"
	"heddle/internal/storage"
)

// part is one aggregate: its index, or why that cannot be read. One that was dropped has neither.
type part struct {
	storage.Entry
	index *heddlev1.LogIndex
	err   error
}

func (s *Store) openPart(ctx context.Context, file storage.Entry) *part {
	if file.Size == 0 {
		return &part{Entry: file}
	}
	index, err := aggregate.ReadIndex(&window{ctx: ctx, fs: s.fs, file: file}, file.Size)
	if err != nil {
		err = fmt.Errorf("%s: %w", s.fs.URL(file.Path), err)
	}
	return &part{file, index, err}
}

// archive is what the store holds of one application from one node.
type archive struct {
	store      *Store
	parts      map[string]*part
	containers map[ids.Container][]piece
	window     window
}

// piece is one part's share of a container.
type piece struct {
	part  *part
	entry *heddlev1.LogIndex_Container
}

func newArchive(store *Store) *archive {
	return &archive{store: store, parts: map[string]*part{}, containers: map[ids.Container][]piece{}}
}

// load adds the files that are new to it, and returns an error for each that cannot be read.
func (a *archive) load(ctx context.Context, files []storage.Entry, want func(ids.Container) bool) (errs []error) {
	parts := make([]*part, len(files))
	var group errgroup.Group
	group.SetLimit(8)
	for i, file := range files {
		if known := a.parts[file.Path]; known == nil || known.Size != file.Size {
			group.Go(func() error { parts[i] = a.store.openPart(ctx, file); return nil })
		}
	}
	_ = group.Wait()
	var dropped *part
	for _, part := range parts {
		switch {
		case part == nil:
		case part.err != nil:
			errs = append(errs, part.err)
		case part.index == nil:
			a.parts[part.Path], dropped = part, part
		default:
			a.parts[part.Path] = part
			for _, entry := range part.index.Containers {
				if id, err := ids.ParseContainer(entry.Id); err == nil && want(id) {
					a.containers[id] = append(a.containers[id], piece{part, entry})
				}
			}
			part.index.Containers = nil
		}
	}
	if dropped != nil {
		errs = append(errs, fmt.Errorf("logs from node %s were dropped on %s: they were older than log_retention, or their user held most of a full log store",
			aggregate.NodeKeyOf(dropped.Path), dropped.ModTime.Format(time.DateTime)))
	}
	return errs
}

// storedFile is one log, joined from every part.
type storedFile struct {
	name, nodeID       string
	size, modifiedAtMs int64
	// blocks rise in both Offset and End. They may overlap, and leave gaps.
	blocks []storedBlock
}

type storedBlock struct {
	aggregate.Block
	part *part
}

// files returns a container's files by name.
func (a *archive) files(id ids.Container) (map[string]*storedFile, error) {
	files := map[string]*storedFile{}
	for _, piece := range a.containers[id] {
		if a.parts[piece.part.Path] != piece.part {
			continue // The node has uploaded this part again.
		}
		entries, err := aggregate.Files(piece.entry)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if files[entry.Name] == nil {
				files[entry.Name] = &storedFile{name: entry.Name, nodeID: piece.part.index.NodeId}
			}
			if err := files[entry.Name].add(piece.part, entry); err != nil {
				return nil, err
			}
		}
	}
	for file := range maps.Values(files) {
		file.sortBlocks()
	}
	return files, nil
}

func (f *storedFile) add(part *part, entry *heddlev1.LogIndex_File) error {
	blocks, err := aggregate.Blocks(entry)
	f.size, f.modifiedAtMs = max(f.size, entry.Size), max(f.modifiedAtMs, entry.ModifiedAtMs)
	f.blocks = slices.Grow(f.blocks, len(blocks))
	for _, block := range blocks {
		f.blocks = append(f.blocks, storedBlock{block, part})
	}
	return err
}

func (f *storedFile) sortBlocks() {
	slices.SortFunc(f.blocks, func(a, b storedBlock) int { return cmp.Compare(a.Offset, b.Offset) })
	var end int64
	f.blocks = slices.DeleteFunc(f.blocks, func(block storedBlock) bool {
		covered := block.End <= end
		end = max(end, block.End)
		return covered
	})
}

// from returns the blocks that end after offset.
func (f *storedFile) from(offset int64) []storedBlock {
	i, _ := slices.BinarySearchFunc(f.blocks, offset+1, func(b storedBlock, at int64) int { return cmp.Compare(b.End, at) })
	return f.blocks[i:]
}

// before returns the last block that starts before offset.
func (f *storedFile) before(offset int64) (storedBlock, bool) {
	i, _ := slices.BinarySearchFunc(f.blocks, offset, func(b storedBlock, at int64) int { return cmp.Compare(b.Offset, at) })
	if i == 0 {
		return storedBlock{}, false
	}
	return f.blocks[i-1], true
}

func (a *archive) read(ctx context.Context, block storedBlock) ([]byte, error) {
	if a.window.file != block.part.Entry || a.window.ctx != ctx {
		a.window = window{ctx: ctx, fs: a.store.fs, file: block.part.Entry}
	}
	data, err := block.Read(&a.window)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", a.store.fs.URL(block.part.Path), err)
	}
	return data, nil
}

const minWindowBytes, maxWindowBytes = 64 << 10, 4 << 20

// window reads a stored file through a buffer that grows while reads move
// forward. A tail then fetches little, and a long read makes few requests.
type window struct {
	ctx    context.Context
	fs     storage.FS
	file   storage.Entry
	offset int64
	data   []byte
}

func (w *window) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 || int64(len(p)) > w.file.Size-offset {
		return 0, aggregate.ErrDamaged
	}
	end := w.offset + int64(len(w.data))
	if offset < w.offset || offset+int64(len(p)) > end {
		length := max(len(p), minWindowBytes)
		if offset >= w.offset && offset <= end {
			length = max(length, min(2*len(w.data), maxWindowBytes))
		}
		// Near the end it reaches back instead, so that the trailer brings the index along.
		if err := w.fill(max(0, min(offset, w.file.Size-minWindowBytes)), length); err != nil {
			return 0, err
		}
	}
	return copy(p, w.data[offset-w.offset:]), nil
}

func (w *window) fill(offset int64, length int) error {
	length = int(min(int64(length), w.file.Size-offset))
	w.offset, w.data = offset, slices.Grow(w.data[:0], length)
	r, err := w.fs.Open(w.ctx, w.file.Path, offset, int64(length))
	if err != nil {
		return err
	}
	defer r.Close()
	n, err := io.ReadFull(r, w.data[:length])
	w.data = w.data[:n]
	return err
}
