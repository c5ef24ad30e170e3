package mapreduce

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"strconv"
	"unsafe"

	"heddle/internal/mr/job"
	"heddle/internal/mr/records"
	"heddle/internal/mr/task"
)

// Input is one piece of one input file.
type Input struct {
	Task
	source *task.Input
}

// Lines yields each line without its end, or with RecordSize each record.
// If the file cannot be read it ends early, and the attempt fails.
func (in *Input) Lines() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for {
			if line, ok := in.source.Next(); !ok || !yield(line) {
				return
			}
		}
	}
}

// Rows yields the piece's row numbers, in a job that has Rows.
func (in *Input) Rows() iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for {
			if row, ok := in.source.NextRow(); !ok || !yield(row) {
				return
			}
		}
	}
}

// File returns the file's path, or its URL if it is not local.
func (in *Input) File() string { return job.Display(in.source.Piece.URL) }

// Offset returns where the current line begins in the file, after any decompression.
func (in *Input) Offset() int64 { return in.source.Offset() }

// Settings adds mapreduce.map.input.file, .start and .length to the task's.
func (in *Input) Settings() Settings {
	settings, piece := in.Task.Settings(), in.source.Piece
	settings["mapreduce.map.input.file"] = in.File()
	settings["mapreduce.map.input.start"] = strconv.FormatInt(piece.Offset, 10)
	settings["mapreduce.map.input.length"] = strconv.FormatInt(piece.Length, 10)
	return settings
}

// Words yields the runs of text between ASCII white space.
func Words(text []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for base, start := 0, 0; base <= len(text); base += 64 {
			for ends := wordEnds(text[base:]); ends != 0; ends &= ends - 1 {
				end := base + bits.TrailingZeros64(ends)
				if end > start && !yield(text[start:end:end]) {
					return
				}
				start = end + 1
			}
		}
	}
}

// Fields is Words for a string. It is faster than strings.FieldsSeq, which also knows Unicode's spaces.
func Fields(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for word := range Words(bytesOf(text)) {
			if !yield(unsafe.String(&word[0], len(word))) {
				return
			}
		}
	}
}

// wordEnds has a bit for each of the first 64 bytes that is white space, and one for the end of text.
func wordEnds(text []byte) (ends uint64) {
	at := uint(0)
	for ends = 1 << uint(len(text)); at < 64 && len(text) >= 8; at, text = at+8, text[8:] {
		ends |= spaces(binary.LittleEndian.Uint64(text)) << (at & 63)
	}
	if at < 64 {
		last, _ := records.Load16(text)
		ends |= spaces(last) << (at & 63)
	}
	return ends
}

// spaces has a bit for each of eight bytes that is a space, or lies from tab to carriage return.
func spaces(word uint64) uint64 {
	const ones = 0x0101010101010101
	ascii := word & (0x7f * ones)
	blanks := ^((ascii ^ ' '*ones) + 0x7f*ones)
	controls := (ascii + (0x80-'\t')*ones) &^ (ascii + (0x7f-'\r')*ones)
	found := (blanks | controls) &^ word >> 7 & ones
	return found * 0x0102040810204080 >> 56 // gathers the eight bits in the top byte
}
