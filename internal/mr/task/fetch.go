package task

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"heddle/internal/mr/job"
	"heddle/internal/mr/records"
	"heddle/internal/mr/shuffle"
)

const (
	firstFetchPause = 50 * time.Millisecond
	maxFetchPause   = time.Second
)

// fetcher gathers one partition of every map's output, while the maps finish.
// Runs on its own node stay where they are; others go to memory, or when that is full to disk.
type fetcher struct {
	*Attempt
	spill   *os.File
	copiers sync.WaitGroup
	// turns bounds how many nodes are read at once.
	turns chan struct{}
	done  chan struct{}

	mu sync.Mutex
	// wanted holds, by map, the attempt to fetch.
	wanted  []string
	fetched []bool
	sources [][]records.Source
	missing int
	// queues holds what is left to fetch, for each node that has a copier.
	queues    map[string][]job.MapOutput
	free      []byte
	spillSize int64
}

// shuffle returns the partition's runs, in the order of the maps.
func (a *Attempt) shuffle(outputs <-chan []job.MapOutput, spill *os.File) ([]records.Source, error) {
	maps := a.Setup.Maps
	f := &fetcher{
		Attempt: a, spill: spill, turns: make(chan struct{}, a.Config.ParallelCopies), done: make(chan struct{}),
		wanted: make([]string, maps), fetched: make([]bool, maps), sources: make([][]records.Source, maps), missing: maps,
		queues: map[string][]job.MapOutput{}, free: a.Memory(),
	}
	ctx, stop := context.WithCancel(a.Context)
	defer f.copiers.Wait()
	defer stop()
	for maps > 0 {
		select {
		case batch := <-outputs:
			f.add(ctx, batch)
		case <-f.done:
			return slices.Concat(f.sources...), nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, nil
}

func (f *fetcher) add(ctx context.Context, outputs []job.MapOutput) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, output := range outputs {
		f.wanted[output.Map] = output.Attempt
		if output.Skipped {
			f.keep(output.Map, nil)
		}
		if output.Attempt == "" {
			continue
		}
		queue, busy := f.queues[output.Node]
		if f.queues[output.Node] = append(queue, output); !busy {
			f.copiers.Go(func() { f.copyFrom(ctx, output.Node) })
		}
	}
}

// keep records a map's runs. The lock is held.
func (f *fetcher) keep(mapNumber int, sources []records.Source) {
	if f.fetched[mapNumber] {
		return
	}
	f.fetched[mapNumber], f.sources[mapNumber] = true, sources
	f.missing--
	f.setProgress(shuffleShare * float64(len(f.fetched)-f.missing) / float64(len(f.fetched)))
	if f.missing == 0 {
		close(f.done)
	}
}

// waiting returns what is still wanted from a node. If that is nothing, its copier must end.
func (f *fetcher) waiting(node string) []job.MapOutput {
	f.mu.Lock()
	defer f.mu.Unlock()
	queue := slices.DeleteFunc(f.queues[node], func(o job.MapOutput) bool { return f.fetched[o.Map] || f.wanted[o.Map] != o.Attempt })
	if f.queues[node] = queue; len(queue) == 0 {
		delete(f.queues, node)
	}
	return slices.Clone(queue)
}

// copyFrom fetches from one node until nothing is left there. It waits a while for
// a node that is away, since that may be a restart, and then tells the ApplicationMaster.
func (f *fetcher) copyFrom(ctx context.Context, node string) {
	pause, lastSuccess := firstFetchPause, time.Now()
	for outputs := f.waiting(node); len(outputs) > 0 && ctx.Err() == nil; outputs = f.waiting(node) {
		f.turns <- struct{}{}
		copied, err := f.copyBatch(ctx, node, outputs)
		<-f.turns
		if copied > 0 {
			pause, lastSuccess = firstFetchPause, time.Now()
		}
		if err == nil || ctx.Err() != nil {
			continue
		}
		f.Count("FAILED_SHUFFLE", 1)
		if time.Since(lastSuccess) >= f.Config.FetchPatience {
			f.report(outputs[copied:], fmt.Errorf("fetch from %s: %w", node, err))
		}
		select {
		case <-time.After(pause):
			pause = min(2*pause, maxFetchPause)
		case <-ctx.Done():
		}
	}
}

func (f *fetcher) report(outputs []job.MapOutput, cause error) {
	var status job.Status
	for _, output := range outputs {
		failure := job.FetchFailure{Attempt: output.Attempt, Cause: cause.Error(), Gone: errors.Is(cause, shuffle.ErrGone)}
		status.Unreadable = append(status.Unreadable, failure)
	}
	f.tell(status)
}

// copyBatch returns how many of outputs it dealt with.
func (f *fetcher) copyBatch(ctx context.Context, node string, outputs []job.MapOutput) (int, error) {
	get := f.locate
	if node != f.host.Node {
		client, err := shuffle.Dial(ctx, node, f.host.CA, f.Setup.AppID, f.host.Secret)
		if err != nil {
			return 0, err
		}
		defer client.Close()
		get = func(attempt string) ([]records.Source, error) { return f.download(client, attempt) }
	}
	for i, output := range outputs {
		sources, err := get(output.Attempt)
		if err != nil && !errors.Is(err, shuffle.ErrGone) {
			return i, err
		}
		f.settle(output, sources, err == nil)
		if err != nil {
			f.report(outputs[i:i+1], err)
		}
	}
	return len(outputs), nil
}

func (f *fetcher) settle(output job.MapOutput, sources []records.Source, found bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if found {
		f.keep(output.Map, sources)
	} else if f.wanted[output.Map] == output.Attempt {
		f.wanted[output.Map] = ""
	}
}

func (f *fetcher) locate(attempt string) ([]records.Source, error) {
	path, runs, err := shuffle.Locate(f.host.LocalDirs, attempt, f.ID.Task)
	sources := make([]records.Source, len(runs))
	for i, run := range runs {
		sources[i] = records.Source{Run: run, Path: path, Origin: attempt}
	}
	return sources, err
}

func (f *fetcher) download(client *shuffle.Client, attempt string) ([]records.Source, error) {
	runs, body, err := client.Fetch(attempt, f.ID.Task)
	if err != nil {
		return nil, err
	}
	sources := make([]records.Source, len(runs))
	for i, run := range runs {
		sources[i] = f.place(run, attempt)
		if err := f.receive(body, sources[i]); err != nil {
			return nil, err
		}
	}
	return sources, nil
}

// place finds room for a run.
func (f *fetcher) place(run records.Run, attempt string) records.Source {
	f.mu.Lock()
	defer f.mu.Unlock()
	source := records.Source{Run: run, Origin: attempt}
	if run.Length <= int64(len(f.free)) {
		source.Data, f.free = f.free[:run.Length], f.free[run.Length:]
	} else {
		source.Path, source.Offset = f.spill.Name(), f.spillSize
		f.spillSize += run.Length
	}
	return source
}

func (f *fetcher) receive(body io.Reader, source records.Source) error {
	if source.Data != nil {
		_, err := io.ReadFull(body, source.Data)
		return err
	}
	buffer := make([]byte, min(source.Length, writeSize))
	for done := int64(0); done < source.Length; done += writeSize {
		chunk := buffer[:min(source.Length-done, writeSize)]
		if _, err := io.ReadFull(body, chunk); err != nil {
			return err
		}
		if _, err := f.spill.WriteAt(chunk, source.Offset+done); err != nil {
			f.Fail(err) // it is this node's disk, and no fault of the map's
			return err
		}
		f.KeepAlive()
	}
	f.Count("SPILLS", 1)
	f.Count("REDUCE_SPILLED_BYTES", source.Length)
	return nil
}
