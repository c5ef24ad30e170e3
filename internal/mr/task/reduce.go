package task

import (
	"errors"
	"os"
	"path/filepath"

	"heddle/internal/mr/job"
	"heddle/internal/mr/records"
)

// shuffleShare is the part of a reducer's progress that fetching stands for.
const shuffleShare = 1.0 / 3

func (a *Attempt) runReduce(program Program, outputs <-chan []job.MapOutput) error {
	scratch := filepath.Join(a.localDir(), a.Name())
	if err := os.MkdirAll(scratch, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	spill, err := os.Create(filepath.Join(scratch, "fetched"))
	if err != nil {
		return err
	}
	sources, err := a.shuffle(outputs, spill)
	if err = errors.Join(err, spill.Close()); err != nil {
		return err
	}
	a.tell(job.Status{Shuffled: true})
	a.Count("SHUFFLED_MAPS", int64(a.Setup.Maps))
	a.Count("MERGED_MAP_OUTPUTS", int64(len(sources)))
	for _, source := range sources {
		a.Count("REDUCE_SHUFFLE_BYTES", source.Length)
	}
	if sources, err = a.narrow(sources, scratch); err != nil {
		return err
	}
	return a.writeOutput(func(out *Output) error {
		merger := records.Merge(sources)
		a.measure = func() float64 { return shuffleShare + (1-shuffleShare)*merger.Progress() }
		err := a.guard(func() error { return program.Reduce(a, merger, out) })
		if unreadable := merger.Close(); unreadable != nil {
			return unreadable
		}
		return err
	})
}

// mergeable returns how many of the first sources one merge can take, within the open files and memory allowed.
func (a *Attempt) mergeable(sources []records.Source) int {
	files, memory := a.Config.SortFactor, a.Config.Reduce.Size.MemoryMiB<<20/8
	for i, source := range sources {
		if source.Data == nil {
			files--
		}
		if source.Data == nil || source.Unpacks() {
			memory -= source.Window
		}
		if i >= 2 && (files < 0 || memory < 0) {
			return i
		}
	}
	return len(sources)
}

// narrow merges neighbouring sources, which keeps equal keys in order, until one merge can take them all.
func (a *Attempt) narrow(sources []records.Source, scratch string) ([]records.Source, error) {
	for next := 0; a.mergeable(sources) < len(sources); next++ {
		if next >= len(sources)-1 {
			next = 0
		}
		end := next + a.mergeable(sources[next:])
		merged, err := a.mergeToFile(sources[next:end], scratch)
		if err != nil {
			return nil, err
		}
		sources[next] = merged
		sources = append(sources[:next+1], sources[end:]...)
	}
	return sources, nil
}

func (a *Attempt) mergeToFile(sources []records.Source, scratch string) (records.Source, error) {
	file, err := os.CreateTemp(scratch, "merged")
	if err != nil {
		return records.Source{}, err
	}
	merger, writer := records.Merge(sources), records.NewWriter(file, a.Config.CompressMapOutput)
	a.measure = func() float64 { return shuffleShare }
	var count int64
	for key, value, ok := merger.Next(); ok && a.Continues(); key, value, ok = merger.Next() {
		writer.Append(key, value)
		count++
	}
	run := writer.EndRun()
	for _, source := range sources {
		if source.Origin == "" {
			os.Remove(source.Path)
		}
	}
	a.Count("SPILLS", 1)
	a.Count("SPILLED_RECORDS", count)
	a.Count("REDUCE_SPILLED_BYTES", run.Length)
	return records.Source{Run: run, Path: file.Name()}, errors.Join(merger.Close(), writer.Flush(), file.Close(), a.Context.Err())
}
