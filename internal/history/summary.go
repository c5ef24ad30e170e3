package history

import (
	"encoding/binary"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/statepb"
)

// Summary is what listings select by, and usage reports add up.
type Summary struct {
	ID                      ids.App
	Name, User, Queue, Type string
	Tags                    []string
	State                   heddlev1.App_State
	FinalStatus             heddlev1.FinalStatus
	SubmittedAtMs           int64
	// FinishedAtMs is 0 for a live application.
	FinishedAtMs int64
	Use
}

// Use is what an application held, and made of it.
type Use struct {
	MemoryMiBSeconds, UsedMemoryMiBSeconds int64
	VCoreMs, GPUMs, CPUMs                  int64
	// OverAsk is zero unless containers of one size all stayed far below it.
	OverAsk OverAsk
}

// OverAsk describes the size of container on which an application wasted most.
type OverAsk struct{ AskedMiB, PeakMiB, SuggestedMiB, SavedMiBSeconds int64 }

// A suggested size is a quarter above the peak, in steps, and must save a quarter to be worth the change.
const sizeStepMiB = 128

// UseOf reads a tally.
func UseOf(t *statepb.Tally) Use {
	use := Use{
		MemoryMiBSeconds: t.GetMemoryMibMs() / 1000, UsedMemoryMiBSeconds: t.GetUsedMemoryMibMs() / 1000,
		VCoreMs: t.GetVcoreMs(), GPUMs: t.GetGpuMs(), CPUMs: t.GetCpuMs(),
	}
	for _, size := range t.GetSizes() {
		peak := (size.PeakMemoryBytes + 1<<20 - 1) >> 20
		suggested := (peak + peak/4 + sizeStepMiB - 1) / sizeStepMiB * sizeStepMiB
		saved := (size.MemoryMib - suggested) * size.HeldMs / 1000
		if 4*suggested <= 3*size.MemoryMib && saved > use.OverAsk.SavedMiBSeconds {
			use.OverAsk = OverAsk{size.MemoryMib, peak, suggested, saved}
		}
	}
	return use
}

// SummaryOf leaves Use to the caller.
func SummaryOf(id ids.App, app *heddlev1.App) Summary {
	return Summary{
		ID: id, Name: app.Name, User: app.User, Queue: app.Queue, Type: app.Type, Tags: app.Tags,
		State: app.State, FinalStatus: app.FinalStatus, SubmittedAtMs: app.SubmittedAtMs, FinishedAtMs: app.FinishedAtMs,
	}
}

func summarize(app *statepb.EndedApp) Summary {
	s := SummaryOf(appID(app.Life.Id), app.Life.API())
	s.Use = UseOf(app.Tally)
	return s
}

// In the index a Summary is a row: varints, the time of the end first, and then the texts
// with their lengths. A million must be read in a fraction of a second, which protobuf cannot.

func (s *Summary) numbers() [11]*int64 {
	return [...]*int64{
		&s.FinishedAtMs, &s.SubmittedAtMs, &s.MemoryMiBSeconds, &s.UsedMemoryMiBSeconds, &s.VCoreMs, &s.GPUMs, &s.CPUMs,
		&s.OverAsk.AskedMiB, &s.OverAsk.PeakMiB, &s.OverAsk.SuggestedMiB, &s.OverAsk.SavedMiBSeconds,
	}
}

func (s *Summary) row() (row []byte) {
	for _, n := range s.numbers() {
		row = binary.AppendUvarint(row, uint64(*n))
	}
	row = append(row, byte(s.State), byte(s.FinalStatus))
	for _, text := range append([]string{s.Name, s.User, s.Queue, s.Type}, s.Tags...) {
		row = append(binary.BigEndian.AppendUint16(row, uint16(len(text))), text...)
	}
	return row
}

func finishedAtMs(row []byte) int64 {
	n, _ := binary.Uvarint(row)
	return int64(n)
}

// read undoes row, and reuses s.Tags. It panics if the row is damaged.
func (s *Summary) read(row []byte) {
	for _, field := range s.numbers() {
		n, size := binary.Uvarint(row)
		*field, row = int64(n), row[size:]
	}
	s.State, s.FinalStatus = heddlev1.App_State(row[0]), heddlev1.FinalStatus(row[1])
	texts := string(row[2:])
	next := func() (text string) {
		end := 2 + int(texts[0])<<8 + int(texts[1])
		text, texts = texts[2:end], texts[end:]
		return text
	}
	s.Name, s.User, s.Queue, s.Type = next(), next(), next(), next()
	for s.Tags = s.Tags[:0]; texts != ""; {
		s.Tags = append(s.Tags, next())
	}
}
