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
	"heddle/internal/retry"
)

// fewOutputs is how many a reducer opens on its own node, rather than ask the node.
const fewOutputs = 16

var fetchPolicy = retry.Policy{First: 50 * time.Millisecond, Max: time.Second}

// fetcher gathers one partition of every map's output, while the maps finish.
// Large runs on its own node stay where they are; others go to memory, or when that is full to disk.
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
	pauses, lastSuccess := retry.Backoff{Policy: fetchPolicy}, time.Now()
	for outputs := f.waiting(node); len(outputs) > 0 && ctx.Err() == nil; outputs = f.waiting(node) {
		f.turns <- struct{}{}
		copied, err := f.copyBatch(ctx, node, outputs)
		<-f.turns
		if copied > 0 {
			pauses.Reset()
			lastSuccess = time.Now()
		}
		if err == nil || ctx.Err() != nil {
			continue
		}
		f.Count("FAILED_SHUFFLE", 1)
		if time.Since(lastSuccess) >= f.Config.FetchPatience {
			f.report(outputs[copied:], fmt.Errorf("fetch from %s: %w", node, err))
		}
		_ = pauses.Wait(ctx) // the loop ends with ctx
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
	local, copied := node == f.host.Node, 0
	// The node keeps small outputs ready for many reducers, which is cheaper than each one opening every file.
	if !local || f.host.CA != "" && len(outputs) > fewOutputs {
		request := shuffle.Request{Node: node, Partition: f.ID.Task, Local: local, Attempts: make([]string, len(outputs))}
		for i, output := range outputs {
			request.Attempts[i] = output.Attempt
		}
		err := f.nodes.Fetch(ctx, request, func(share shuffle.Share) error {
			sources, err := f.download(share, outputs[copied].Attempt)
			if err = f.conclude(outputs[copied], sources, err); err == nil {
				copied++
			}
			return err
		})
		if err == nil || !local {
			return copied, err
		}
	}
	for ; copied < len(outputs); copied++ {
		sources, err := f.locate(outputs[copied].Attempt)
		if err := f.conclude(outputs[copied], sources, err); err != nil {
			return copied, err
		}
	}
	return copied, nil
}

// conclude takes the result of fetching one output. It returns an error that calls for another try.
func (f *fetcher) conclude(output job.MapOutput, sources []records.Source, err error) error {
	if err != nil && !errors.Is(err, shuffle.ErrGone) {
		return err
	}
	f.settle(output, sources, err == nil)
	if err != nil {
		f.report([]job.MapOutput{output}, err)
	}
	return nil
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

func (f *fetcher) download(share shuffle.Share, attempt string) ([]records.Source, error) {
	if share.Err != nil {
		return nil, share.Err
	}
	if share.InPlace {
		return f.locate(attempt)
	}
	sources := make([]records.Source, len(share.Runs))
	for i, run := range share.Runs {
		sources[i] = f.place(run, attempt)
		if err := f.receive(share.Body, sources[i]); err != nil {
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
