package logs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/logs/query"
	"heddle/internal/storage"
)

// errDropped explains bytes that neither the node nor the store holds.
var errDropped = errors.New("dropped by the size cap, by retention, to make room in the log store, or by the container itself")

// sendListed sends the node's containers that the store holds now, apart from those in skip.
func (n *nodeReader) sendListed(ctx context.Context, skip map[string]bool) error {
	byNode, err := n.store.list(ctx, n.query.App)
	if err != nil {
		return n.sendFailure(ctx, err)
	}
	return n.sendStored(ctx, byNode[n.key], skip)
}

// sendFailure reports that part of the store cannot be read, and lets the reading go on.
func (n *nodeReader) sendFailure(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return n.sendProblem(err)
}

func (n *nodeReader) sendStored(ctx context.Context, parts []storage.Entry, skip map[string]bool) error {
	for _, problem := range n.archive.load(ctx, parts, n.query.WantsContainer) {
		if err := n.sendFailure(ctx, problem); err != nil {
			return err
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(n.archive.containers), query.CompareContainers) {
		if skip[id.String()] {
			continue
		}
		if err := n.sendContainer(ctx, id); err != nil {
			return err
		}
		// A node that answers has let go only of ended containers.
		if skip != nil {
			if err := n.containerEnded(id.String()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (n *nodeReader) sendContainer(ctx context.Context, id ids.Container) error {
	files, err := n.archive.files(id)
	if err != nil {
		return n.sendProblem(fmt.Errorf("%s: %w", id, err))
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if !n.query.WantsFile(name) {
			continue
		}
		file, key := files[name], query.Key(id.String(), name)
		about := &heddlev1.LogChunk{ContainerId: id.String(), NodeId: file.nodeID, File: name, Size: file.size, ModifiedAtMs: file.modifiedAtMs}
		offset, newlines := n.query.Start(key, file.size)
		if sent, ok := n.sent[key]; ok {
			offset, newlines = sent, 0
		}
		if n.query.ListOnly {
			err = n.sendNew(storedChunk(about, 0, nil))
		} else {
			err = n.sendRange(ctx, about, file, n.seekBack(ctx, file, offset, newlines), n.query.End(file.size), errDropped)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sendElsewhere sends a range that the node no longer holds.
func (n *nodeReader) sendElsewhere(ctx context.Context, about *heddlev1.LogChunk, note *heddlev1.LogNote_Elsewhere) error {
	id, err := ids.ParseContainer(about.ContainerId)
	if err != nil {
		return err
	}
	file, cause := n.lookUp(id, about.File)
	if file.size < note.End {
		byNode, err := n.store.list(ctx, n.query.App)
		err = errors.Join(append(n.archive.load(ctx, byNode[n.key], n.query.WantsContainer), err)...)
		if file, cause = n.lookUp(id, about.File); err != nil {
			cause = err
		}
	}
	offset := about.Offset
	if note.Newlines > 0 {
		offset = n.seekBack(ctx, file, note.End, note.Newlines)
	}
	return n.sendRange(ctx, about, file, offset, note.End, cause)
}

// lookUp returns a stored file, which may be empty, and how to explain its gaps.
func (n *nodeReader) lookUp(id ids.Container, name string) (file *storedFile, gaps error) {
	files, err := n.archive.files(id)
	if file = files[name]; file == nil {
		file = &storedFile{}
	}
	if err != nil {
		return file, err
	}
	return file, errDropped
}

func (n *nodeReader) seekBack(ctx context.Context, file *storedFile, end, newlines int64) int64 {
	offset, _, _ := query.SeekBack(end, newlines, func(end int64) (int64, []byte, error) {
		block, ok := file.before(end)
		if !ok {
			return 0, nil, nil
		}
		data, err := n.archive.read(ctx, block)
		if err != nil {
			return block.Offset, nil, nil // sendRange meets the same block, and reports it.
		}
		return block.Offset, data[:min(end, block.End)-block.Offset], nil
	})
	return offset
}

// sendRange sends at least one chunk, and marks each gap with cause.
func (n *nodeReader) sendRange(ctx context.Context, about *heddlev1.LogChunk, file *storedFile, offset, end int64, cause error) error {
	if offset >= end {
		return n.sendNew(storedChunk(about, offset, nil))
	}
	for blocks := file.from(offset); offset < end; {
		var chunk *heddlev1.LogChunk
		if len(blocks) == 0 {
			chunk = missingChunk(about, offset, end, cause)
		} else if block := blocks[0]; block.Offset > offset {
			chunk = missingChunk(about, offset, min(block.Offset, end), cause)
		} else if data, err := n.archive.read(ctx, block); err != nil {
			chunk, blocks = missingChunk(about, offset, min(block.End, end), err), blocks[1:]
		} else {
			chunk, blocks = storedChunk(about, offset, data[offset-block.Offset:min(block.End, end)-block.Offset]), blocks[1:]
		}
		offset += int64(len(chunk.Data)) + chunk.MissingBytes
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err := n.sendNew(chunk); err != nil {
			return err
		}
	}
	return nil
}

func storedChunk(about *heddlev1.LogChunk, offset int64, data []byte) *heddlev1.LogChunk {
	return &heddlev1.LogChunk{
		ContainerId: about.ContainerId, NodeId: about.NodeId, File: about.File, Size: about.Size, ModifiedAtMs: about.ModifiedAtMs,
		Offset: offset, Data: data, Aggregated: true,
	}
}

func missingChunk(about *heddlev1.LogChunk, offset, end int64, cause error) *heddlev1.LogChunk {
	chunk := storedChunk(about, offset, nil)
	chunk.MissingBytes = end - offset
	chunk.Missing = fmt.Sprintf("%d bytes are missing here: %s", end-offset, validText(cause))
	return chunk
}

// validText makes an error fit for a protobuf string.
func validText(err error) string { return strings.ToValidUTF8(err.Error(), "?") }
