package history

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"go.uber.org/zap"

	"heddle/internal/ids"
	"heddle/internal/retry"
	"heddle/internal/statepb"
)

var untilItWorks = retry.Policy{First: 250 * time.Millisecond, Max: time.Minute}

// Run loads the index, and then seals the journal and removes what has expired, until ctx ends.
// inUse reports whether an application has yet to reach the history, so that its containers must stay.
func (h *History) Run(ctx context.Context, inUse func(ids.App) bool) {
	defer h.index.close()
	defer h.failLoad(context.Canceled)
	persist := func(what string, work func(context.Context) error) bool {
		return nil == untilItWorks.Do(ctx, retry.Always, func() error {
			err := work(ctx)
			if err != nil && ctx.Err() == nil {
				h.opts.Log.Warn("cannot "+what+" the history; trying on", zap.Error(err))
				h.failLoad(err)
			}
			return err
		})
	}
	if !persist("load", h.load) {
		return
	}
	close(h.loaded)
	expiry := time.NewTicker(min(time.Hour, h.opts.Retention/10))
	defer expiry.Stop()
	for sealed := 0; ctx.Err() == nil; {
		if h.sealDue() {
			persist("store", func(ctx context.Context) error {
				// A name is never used twice: a write that seemed to fail may still arrive.
				sealed++
				return h.seal(ctx, fmt.Sprintf("%08x-%08x%s", h.opts.Epoch, sealed, segmentSuffix))
			})
			continue
		}
		select {
		case <-ctx.Done():
		case <-h.full:
		case <-h.index.damaged():
			persist("load", h.load)
		case <-expiry.C:
			if err := h.expire(ctx, inUse); err != nil && ctx.Err() == nil {
				h.opts.Log.Warn("cannot remove the expired history", zap.Error(err))
			}
		}
	}
}

// UpdateIndex brings an index up to date, for a ResourceManager that may come to lead. It changes nothing else.
func UpdateIndex(ctx context.Context, opts Options) error {
	h := New(opts, Journal{})
	defer h.index.close()
	return h.load(ctx)
}

// load adds to the index the segments that it lacks: all that other ResourceManagers wrote.
func (h *History) load(ctx context.Context) error {
	names, err := h.opts.Segments.Names(ctx)
	if err != nil {
		return err
	}
	indexed, err := h.index.open()
	if errors.Is(err, errRebuild) {
		h.opts.Log.Warn("rebuilding the history's index", zap.Error(err))
		err = h.index.discard()
	}
	if err != nil {
		return err
	}
	for _, name := range without(names, indexed) {
		content, err := h.opts.Segments.Read(ctx, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		if past, damage := decodeSegment(content); damage != nil {
			h.opts.Log.Error("skipped a damaged segment of the history", zap.String("segment", name), zap.Error(damage))
		} else if err := h.index.add(name, past); err != nil {
			return err
		}
	}
	h.index.mended()
	return nil
}

func (h *History) sealDue() bool {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.journal.isFull() || len(h.journal.entries) > 0 && latestMs(h.journal.entries[0].past) < h.CutoffMs()
}

// seal moves the start of the journal into a segment.
func (h *History) seal(ctx context.Context, name string) error {
	past, size := &statepb.Past{}, 0
	var deletions []statepb.Record
	h.mu.RLock()
	for _, e := range h.journal.entries {
		past.Apps, past.Chunks = append(past.Apps, e.past.Apps...), append(past.Chunks, e.past.Chunks...)
		deletions = append(deletions, statepb.Record{Key: e.Key})
		if size += len(e.Value); size >= 4*segmentBytes {
			break
		}
	}
	h.mu.RUnlock()
	content, err := encodeSegment(past)
	if err != nil {
		return err
	}
	if err := h.opts.Segments.Write(ctx, name, content); err != nil {
		return err
	}
	// From here on only the failed step is repeated, or each try would leave a segment.
	if err := untilItWorks.Do(ctx, retry.Always, func() error { return h.finishSeal(ctx, name, past, deletions) }); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	rest := h.journal.entries[len(deletions):]
	h.journal = Journal{}
	for _, e := range rest {
		h.journal.add(e)
	}
	return nil
}

func (h *History) finishSeal(ctx context.Context, name string, past *statepb.Past, deletions []statepb.Record) error {
	err := h.index.add(name, past)
	if errors.Is(err, errRebuild) {
		err = h.load(ctx)
	}
	if err == nil {
		err = h.opts.Commit(ctx, deletions)
	}
	if err != nil && ctx.Err() == nil {
		h.opts.Log.Warn("cannot index the history; trying on", zap.Error(err))
	}
	return err
}

// expire removes each segment of which nothing is needed any more.
func (h *History) expire(ctx context.Context, inUse func(ids.App) bool) error {
	cutoff := h.CutoffMs()
	old, err := h.index.segmentsBefore(cutoff)
	if err != nil {
		return err
	}
	for name, apps := range old {
		var expired []ids.App
		for _, id := range apps {
			if inUse(id) {
				continue
			}
			kept, err := h.App(ctx, id)
			if err != nil {
				return err
			}
			if kept == nil {
				expired = append(expired, id)
			}
		}
		if len(expired) < len(apps) {
			name = ""
		} else if err := h.opts.Segments.remove(ctx, name); err != nil {
			return err
		}
		if err := h.index.remove(name, expired); err != nil {
			return err
		}
	}
	return nil
}
