package history

import (
	"bytes"
	"context"
	"slices"

	"heddle/internal/ids"
	"heddle/internal/statepb"
)

// Things move from the journal to the index, so every query looks in that order.

// App returns an ended application, or nil. The result must not be changed.
func (h *History) App(ctx context.Context, id ids.App) (app *statepb.EndedApp, err error) {
	h.mu.RLock()
	app = h.journal.apps[id]
	h.mu.RUnlock()
	if app == nil {
		if err := h.awaitIndex(ctx); err != nil {
			return nil, err
		}
		app, err = h.index.app(id)
	}
	if app == nil || app.Life.FinishedAtMs < h.CutoffMs() {
		return nil, err
	}
	return app, nil
}

// Scan visits the applications that are older than before and did not end before sinceMs, newest
// first, until visit returns false. The zero ID is after all. A Summary is valid only during its visit.
func (h *History) Scan(ctx context.Context, before ids.App, sinceMs int64, visit func(*Summary) bool) error {
	sinceMs = max(sinceMs, h.CutoffMs())
	var fresh []Summary
	h.mu.RLock()
	for id, app := range h.journal.apps {
		if app.Life.FinishedAtMs >= sinceMs && (before == ids.App{} || id.Compare(before) < 0) {
			fresh = append(fresh, summarize(app))
		}
	}
	h.mu.RUnlock()
	slices.SortFunc(fresh, func(a, b Summary) int { return b.ID.Compare(a.ID) })
	if err := h.awaitIndex(ctx); err != nil {
		return err
	}
	wanted := true
	err := h.index.scan(ctx, before, sinceMs, func(indexed *Summary) bool {
		for ; wanted && len(fresh) > 0 && fresh[0].ID.Compare(indexed.ID) >= 0; fresh = fresh[1:] {
			if fresh[0].ID != indexed.ID {
				wanted = visit(&fresh[0])
			}
		}
		wanted = wanted && visit(indexed)
		return wanted
	})
	for i := 0; err == nil && wanted && i < len(fresh); i++ {
		wanted = visit(&fresh[i])
	}
	return err
}

// Chunks returns an application's ended containers, latest first.
func (h *History) Chunks(ctx context.Context, id ids.App) ([]*statepb.Chunk, error) {
	h.mu.RLock()
	chunks := slices.Clone(h.journal.chunks[id])
	h.mu.RUnlock()
	if err := h.awaitIndex(ctx); err != nil {
		return nil, err
	}
	indexed, err := h.index.chunks(id)
	chunks = append(chunks, indexed...)
	slices.SortFunc(chunks, func(a, b *statepb.Chunk) int { return bytes.Compare(b.Key, a.Key) })
	return slices.CompactFunc(chunks, func(a, b *statepb.Chunk) bool { return bytes.Equal(a.Key, b.Key) }), err
}
