package job

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"heddle/internal/resource"
	"heddle/internal/storage"
)

const (
	blockSize = 128 << 20
	// minAutoSplit is the least input that is worth another container.
	minAutoSplit = 8 << 20
	maxAutoSplit = 512 << 20
	// maxAutoReduces keeps what a reducer fetches from each map large.
	maxAutoReduces = 128
	// A compressed file weighs as much as it is likely to unpack to.
	compressionRatio = 4
	// fileWeight is what opening a file costs, in bytes read.
	fileWeight = 4 << 10
)

// Piece is a range of one file, and stands for the records that begin in it.
// With no file, it is a range of row numbers.
type Piece struct {
	File
	Offset, Length int64
}

func (p Piece) String() string {
	switch {
	case p.URL == "":
		return fmt.Sprintf("rows %d+%d", p.Offset, p.Length)
	case p.Length == p.Size:
		return Display(p.URL)
	}
	return fmt.Sprintf("%s:%d+%d", Display(p.URL), p.Offset, p.Length)
}

// Weight estimates the bytes of records in the piece.
func (p Piece) Weight() int64 {
	if CodecOf(p.URL) != nil {
		return p.Length * compressionRatio
	}
	return p.Length
}

// Split is one map's input.
type Split struct {
	Pieces []Piece
	// Hosts hold its data.
	Hosts []string
}

func (s Split) String() string {
	switch len(s.Pieces) {
	case 1:
		return s.Pieces[0].String()
	case 2:
		return s.Pieces[0].String() + " and " + s.Pieces[1].String()
	}
	return s.Pieces[0].String() + " and " + strconv.Itoa(len(s.Pieces)-1) + " more files"
}

// Weight estimates the bytes of records in the split.
func (s Split) Weight() (weight int64) {
	for _, piece := range s.Pieces {
		weight += piece.Weight()
	}
	return weight
}

// Weight estimates the work of reading files, in bytes.
func Weight(files []File) (weight int64) {
	for _, file := range files {
		weight += max(Piece{file, 0, file.Size}.Weight(), fileWeight)
	}
	return weight
}

// SplitSize returns the size of a split. Unless it is set, it gives each of slots the same number of maps.
func (c *Config) SplitSize(files []File, weight int64, slots int) int64 {
	limit := int64(maxAutoSplit)
	if slices.ContainsFunc(files, func(file File) bool { return strings.HasPrefix(file.URL, "hdfs:") }) {
		limit = blockSize
	}
	waves := max(ceilDiv(weight, int64(slots)*limit), 1)
	size := max(ceilDiv(weight, int64(slots)*waves), minAutoSplit)
	if limit == blockSize && waves > 1 {
		size = blockSize // so that each split lies in one block
	}
	if c.MaxSplit > 0 {
		size = c.MaxSplit
	} else if c.Maps != Auto {
		size = min(ceilDiv(weight, int64(c.Maps)), limit)
	}
	return max(size, c.MinSplit, 1)
}

// CountReduces returns the number of reducers. Unless it is set, it grows with the input, up to
// slots. Where all the input is shuffled, it grows further, so that a reducer's share fits in memory.
func (c *Config) CountReduces(weight int64, slots int, combines bool) int {
	if c.Reduces != Auto {
		return c.Reduces
	}
	reduces := max(min(weight/(2*minAutoSplit), int64(slots)), 1)
	if !combines {
		waves := min(weight/c.Reduce.Size.buffer()/reduces, maxAutoReduces/reduces)
		reduces *= max(waves, 1)
	}
	return int(min(reduces, MaxReduces))
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }

// MakeSplits cuts large files, and gathers small ones, into splits of about size, in the order of files.
func MakeSplits(ctx context.Context, stores *Stores, files []File, size int64) ([]Split, error) {
	var splits []Split
	var room int64
	for _, file := range files {
		compressed := CodecOf(file.URL) != nil
		blocks, err := blocksOf(ctx, stores, file, size)
		if err != nil {
			return nil, err
		}
		for offset := int64(0); offset < file.Size; {
			piece := Piece{file, offset, file.Size - offset}
			if !compressed && piece.Length-size > size/10 {
				piece.Length = size
			}
			weight := max(piece.Weight(), fileWeight)
			if weight > room {
				splits, room = append(splits, Split{Hosts: hostsOf(blocks, piece)}), size+size/10
			}
			if len(splits) > MaxMaps {
				return nil, fmt.Errorf("a split size of %s makes more than %d maps: raise it", resource.Size(size), MaxMaps)
			}
			last := &splits[len(splits)-1]
			last.Pieces, room, offset = append(last.Pieces, piece), room-weight, offset+piece.Length
		}
	}
	return splits, nil
}

// blocksOf does not ask about files so small that many share a split.
func blocksOf(ctx context.Context, stores *Stores, file File, splitSize int64) ([]storage.Block, error) {
	if file.Size < splitSize/16 {
		return nil, nil
	}
	store, name, err := stores.Resolve(file.URL)
	if err != nil {
		return nil, err
	}
	return store.Blocks(ctx, name)
}

// hostsOf returns the hosts of the block that holds the middle of piece.
func hostsOf(blocks []storage.Block, piece Piece) []string {
	i, _ := slices.BinarySearchFunc(blocks, piece.Offset+piece.Length/2, func(block storage.Block, middle int64) int {
		if block.Offset+block.Length <= middle {
			return -1
		}
		return 1
	})
	if i == len(blocks) {
		return nil
	}
	return blocks[i].Hosts
}

// RowSplits shares the row numbers below rows among maps.
func RowSplits(rows int64, maps int) []Split {
	var splits []Split
	for offset, left := int64(0), int64(maps); offset < rows; left-- {
		length := ceilDiv(rows-offset, left)
		splits = append(splits, Split{Pieces: []Piece{{Offset: offset, Length: length}}})
		offset += length
	}
	return splits
}

// SamplePieces returns pieces that begin at about that many evenly spaced places. A compressed file has only its start.
func SamplePieces(files []File, places int) (pieces []Piece) {
	var total, offset int64
	for _, file := range files {
		total += file.Size
	}
	stride := max(total/int64(places), 1)
	for _, file := range files {
		if CodecOf(file.URL) != nil && offset < file.Size {
			pieces = append(pieces, Piece{file, 0, file.Size})
			offset += ceilDiv(file.Size-offset, stride) * stride
		}
		for ; offset < file.Size; offset += stride {
			pieces = append(pieces, Piece{file, offset, min(stride, file.Size-offset)})
		}
		offset -= file.Size
	}
	return pieces
}
