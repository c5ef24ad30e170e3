package task

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"heddle/internal/mr/job"
	"heddle/internal/mr/records"
	"heddle/internal/mr/shuffle"
)

const (
	cheapRuns   = 64
	minSortSize = 16 << 20
)

// Map is a running map attempt.
type Map struct {
	*Attempt
	// Output is set in a job with no reducers. Otherwise records go through a Sorter.
	Output *Output

	split  job.Split
	writer *records.Writer
	spills [][]records.Run
	// reading is the input that the job's code has in hand.
	reading *Input
}

func (a *Attempt) runMap(program Program, split job.Split) error {
	m := &Map{Attempt: a, split: split}
	if a.Setup.Reduces == 0 {
		return a.writeOutput(func(out *Output) error {
			m.Output = out
			return m.call(program)
		})
	}
	dir := filepath.Join(a.localDir(), shuffle.OutputDir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(dir, a.Name()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	m.writer = records.NewWriter(file, a.Config.CompressMapOutput)
	if err = m.call(program); err == nil {
		err = records.WriteIndex(file, a.Setup.Reduces, m.spills)
	}
	if err = errors.Join(err, file.Close()); err != nil {
		os.Remove(file.Name())
	}
	return err
}

// call runs the job's code, and says where in the input it failed.
func (m *Map) call(program Program) error {
	err := m.guard(func() error { return program.Map(m) })
	if in := m.reading; err != nil && in != nil {
		return fmt.Errorf("%w\ninput: %s, after %d records, the last at byte %d", err, in.Piece, in.records, in.Offset())
	}
	return err
}

// localDir spreads attempts over the node's disks.
func (a *Attempt) localDir() string {
	return a.host.LocalDirs[(a.ID.Task+a.ID.Number)%len(a.host.LocalDirs)]
}

// Memory returns the memory in which the attempt may hold records.
func (a *Attempt) Memory() []byte {
	size := a.Config.BufferSize(a.ID.Kind)
	if len(a.host.Memory) < size {
		a.host.Memory = records.Allocate(size, a.host.Contained)
	}
	return a.host.Memory[:size:size]
}

// Sorter returns a buffer that spills to the map's output. Each spill stays a
// run of its own: the reducers merge them, which saves the map a pass.
func (m *Map) Sorter(memory []byte) *records.Buffer {
	// A small buffer is faster, as long as a reducer is left with few runs to merge.
	cheapSpills := max(cheapRuns/max(m.Setup.Maps, 1), 1)
	size := max(m.split.Weight()*3/2/int64(cheapSpills), minSortSize)
	return records.NewBuffer(memory[:min(size, int64(len(memory)))], m.Setup.Reduces, func(b *records.Buffer) {
		if len(m.spills)+1 >= cheapSpills {
			b.Resize(memory)
		}
		runs := b.WriteRuns(m.writer)
		if err := m.writer.Flush(); err != nil {
			m.Fail(err)
		}
		last := runs[len(runs)-1]
		m.spills = append(m.spills, runs)
		m.Count("SPILLS", 1)
		m.Count("SPILLED_RECORDS", int64(b.Len()))
		m.Count("MAP_OUTPUT_MATERIALIZED_BYTES", last.Offset+last.Length-runs[0].Offset)
		m.KeepAlive()
	})
}

// EachInput calls read for each piece of the split, in order.
func (m *Map) EachInput(read func(*Input) error) error {
	var done, total int64
	for _, piece := range m.split.Pieces {
		total += piece.Length
	}
	scanner := NewScanner(nil, m.Config.LineLimit())
	for _, piece := range m.split.Pieces {
		in, err := m.openInput(piece, scanner)
		if err == nil {
			m.measure = func() float64 { return float64(done+in.consumed()) / float64(max(total, 1)) }
			m.reading = in
			if err := m.readPiece(in, read); err != nil {
				return err
			}
			m.reading, err = nil, scanner.Err()
		} else {
			in.close()
		}
		if err != nil {
			return fmt.Errorf("read %s: %w", job.Display(piece.URL), err)
		}
		done += piece.Length
	}
	return nil
}

func (m *Map) readPiece(in *Input, read func(*Input) error) error {
	defer in.close()
	if err := read(in); err != nil {
		return err
	}
	m.Count("MAP_INPUT_RECORDS", in.records)
	if in.Piece.URL != "" {
		m.count(job.GroupFileSystem, "BYTES_READ", in.consumed())
	}
	return context.Cause(m.Context)
}

// Sample returns a map attempt over pieces, outside any job, for a client that samples keys.
func Sample(ctx context.Context, stores *job.Stores, setup *job.Setup, config *job.Config, format Format, pieces []job.Piece) *Map {
	a := newAttempt(ctx, job.AttemptID{}, setup, config)
	a.stores, a.format = stores, format
	return &Map{Attempt: a, split: job.Split{Pieces: pieces}}
}
