package master

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"heddle/internal/mr/job"
	"heddle/internal/retry"
	"heddle/internal/storage"
)

const (
	maxJournalPause = 5 * time.Second
	// maxBatchCounters bounds the memory that writing or reading one batch takes.
	maxBatchCounters = 100_000
)

// journal records finished attempts in the job's state, in the background.
type journal struct {
	dir *outputDir
	// master is the number of the ApplicationMaster that writes.
	master int
	log    *zap.SugaredLogger
	wake   chan struct{}
	// stop ends the background writer, and waits for it.
	stop     func()
	sequence int

	mu        sync.Mutex
	unwritten []record
}

func newJournal(dir *outputDir, master int, log *zap.SugaredLogger) *journal {
	return &journal{dir: dir, master: master, log: log, wake: make(chan struct{}, 1), stop: func() {}}
}

// add never waits for the storage.
func (j *journal) add(r record) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.unwritten = append(j.unwritten, r)
	j.signal()
}

func (j *journal) signal() {
	select {
	case j.wake <- struct{}{}:
	default:
	}
}

// start stores records in batches, which grow as the job goes on.
func (j *journal) start(ctx context.Context) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	// A write that is under way is seen through, unless it is only waiting for the storage.
	writing, abandon := context.WithCancel(context.WithoutCancel(ctx))
	writing = storage.WithWaitNotice(writing, func(error) {
		if ctx.Err() != nil {
			abandon()
		}
	})
	var writer sync.WaitGroup
	writer.Go(func() {
		defer abandon()
		for started := time.Now(); ; {
			select {
			case <-j.wake:
			case <-ctx.Done():
				return
			}
			pause := min(time.Since(started)/50, maxJournalPause)
			if err := j.flush(writing); err != nil {
				j.log.Warnf("Cannot record finished tasks: %v", err)
				pause = maxJournalPause
				j.signal()
			}
			if retry.Sleep(ctx, pause) != nil {
				return
			}
		}
	})
	j.stop = func() {
		cancel()
		writer.Wait()
	}
}

// flush stores what has been added so far. After a failure it may be called again.
func (j *journal) flush(ctx context.Context) error {
	j.mu.Lock()
	due := j.unwritten
	j.mu.Unlock()
	for len(due) > 0 {
		var batch []record
		for counters := 0; len(due) > 0 && counters < maxBatchCounters; due = due[1:] {
			r := due[0]
			r.Result.Counters = maps.Collect(r.counts.all())
			batch, counters = append(batch, r), counters+len(r.Result.Counters)
		}
		if err := j.write(ctx, batch); err != nil {
			return err
		}
		j.mu.Lock()
		j.unwritten = j.unwritten[len(batch):]
		j.mu.Unlock()
	}
	return nil
}

func (j *journal) write(ctx context.Context, batch []record) error {
	// Writing would bring back a directory that a later attempt has committed or removed.
	if _, err := j.dir.store.Stat(ctx, j.dir.mark(j.master)); err != nil {
		return err
	}
	j.sequence++
	name := fmt.Sprintf("%s%06d-%09d", batchPrefix, j.master, j.sequence)
	return storage.WriteWith(ctx, j.dir.store, path.Join(j.dir.state(), name), func(w io.Writer) error { return job.Write(w, batch) })
}

// errUnreadable means that a file of the job's state is damaged.
var errUnreadable = errors.New("it cannot be read")

// readState decodes one file of the job's state.
func (d *outputDir) readState(ctx context.Context, file string, value any) error {
	data, err := storage.ReadFile(ctx, d.store, file)
	if err != nil {
		return err
	}
	if err := job.Read(bytes.NewReader(data), value); err != nil {
		return fmt.Errorf("%s: %w: %w", file, errUnreadable, err)
	}
	return nil
}

// read returns what every ApplicationMaster has recorded, in order. It hands each record's counters to pack.
func (j *journal) read(ctx context.Context, pack func(job.Counters) counts) ([]record, error) {
	files, err := j.dir.stateFiles(ctx, batchPrefix)
	if err != nil {
		return nil, err
	}
	var batches [][]record
	for _, file := range files {
		var batch []record
		if err := j.dir.readState(ctx, file, &batch); errors.Is(err, errUnreadable) {
			j.log.Warnf("Some tasks will run again, because of %v", err)
			continue
		} else if err != nil {
			return nil, err
		}
		for i := range batch {
			r := &batch[i]
			r.counts, r.Result.Counters = pack(r.Result.Counters), nil
		}
		batches = append(batches, batch)
	}
	return slices.Concat(batches...), nil
}
