package records

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
)

// A map's output file is its runs, an index and a footer. The index has an
// entry for each spill of partition 0, then of partition 1, and so on.
const (
	indexEntrySize = 28 // offset, length, window, CRC-32C
	footerSize     = 20 // magic, version, partitions, spills, CRC-32C
	magic          = "HDMO"
	formatVersion  = 1
	// MaxSpills bounds what a reader allocates for one partition's index.
	MaxSpills = 1 << 16
)

// WriteIndex ends a map's output file. spills holds, for each spill, a run per partition.
func WriteIndex(dst io.Writer, partitions int, spills [][]Run) error {
	if len(spills) > MaxSpills {
		return fmt.Errorf("the map spilled more than %d times: raise mapreduce.task.io.sort.mb", MaxSpills)
	}
	le := binary.LittleEndian
	index := make([]byte, 0, partitions*len(spills)*indexEntrySize+footerSize)
	seal := func(size int) { index = le.AppendUint32(index, checksum(index[len(index)-size+4:])) }
	for partition := range partitions {
		for _, spill := range spills {
			run := spill[partition]
			index = le.AppendUint64(le.AppendUint64(le.AppendUint64(index, uint64(run.Offset)), uint64(run.Length)), uint64(run.Window))
			seal(indexEntrySize)
		}
	}
	index = le.AppendUint32(le.AppendUint32(le.AppendUint32(append(index, magic...), formatVersion), uint32(partitions)), uint32(len(spills)))
	seal(footerSize)
	_, err := dst.Write(index)
	return err
}

// Index locates the runs in a map's output file, which need not be trusted.
type Index struct {
	Partitions, Spills int
	file               io.ReaderAt
	start              int64
}

// OpenIndex reads the footer of a map's output file.
func OpenIndex(file io.ReaderAt, size int64) (Index, error) {
	le := binary.LittleEndian
	footer := make([]byte, footerSize)
	if _, err := file.ReadAt(footer, size-footerSize); err != nil || !sealed(footer) || string(footer[:4]) != magic {
		return Index{}, ErrDamaged
	}
	if version := le.Uint32(footer[4:]); version != formatVersion {
		return Index{}, fmt.Errorf("the map output has format %d, and this program reads format %d", version, formatVersion)
	}
	partitions, spills := int64(le.Uint32(footer[8:])), int64(le.Uint32(footer[12:]))
	if spills > MaxSpills || partitions*spills*indexEntrySize > size-footerSize {
		return Index{}, ErrDamaged
	}
	return Index{int(partitions), int(spills), file, size - footerSize - partitions*spills*indexEntrySize}, nil
}

// Entries returns the runs of count partitions from first: Spills of them for each, empty ones too.
func (x Index) Entries(first, count int) ([]Run, error) {
	if first < 0 || first > x.Partitions-count {
		return nil, fmt.Errorf("the map output has no partition %d", first+count-1)
	}
	le := binary.LittleEndian
	index := make([]byte, count*x.Spills*indexEntrySize)
	if _, err := x.file.ReadAt(index, x.start+int64(first*x.Spills*indexEntrySize)); err != nil {
		return nil, ErrDamaged
	}
	runs := make([]Run, 0, count*x.Spills)
	for entry := range slices.Chunk(index, indexEntrySize) {
		run := Run{int64(le.Uint64(entry)), int64(le.Uint64(entry[8:])), int64(le.Uint64(entry[16:]))}
		if !sealed(entry) || min(run.Offset, run.Length, run.Window) < 0 || run.Length > x.start-run.Offset {
			return nil, ErrDamaged
		}
		runs = append(runs, run)
	}
	return runs, nil
}

// Runs returns one partition's runs that are not empty.
func (x Index) Runs(partition int) ([]Run, error) {
	runs, err := x.Entries(partition, 1)
	return slices.DeleteFunc(runs, func(run Run) bool { return run.Length == 0 }), err
}

// ReadIndex returns one partition's runs that are not empty.
func ReadIndex(file io.ReaderAt, size int64, partition int) ([]Run, error) {
	index, err := OpenIndex(file, size)
	if err != nil {
		return nil, err
	}
	return index.Runs(partition)
}

func sealed(data []byte) bool {
	end := len(data) - 4
	return checksum(data[:end]) == binary.LittleEndian.Uint32(data[end:])
}
