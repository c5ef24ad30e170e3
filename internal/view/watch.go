package view

import (
	"context"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
)

// progressInterval is how long a watcher's minor changes are gathered. A change of state, or a new node, goes out at once.
const progressInterval = 40 * time.Millisecond

type watcher struct{ major, minor signal }

func (m *Model) touch(a *app, major bool) {
	a.shown = nil
	for w := range m.watchers[a.id] {
		if major {
			w.major.give()
		} else {
			w.minor.give()
		}
	}
}

// Watch calls changed with an application now and as it changes, until it has ended or changed returns false.
func (m *Model) Watch(ctx context.Context, id ids.App, changed func(*heddlev1.App) bool) error {
	w := &watcher{newSignal(), newSignal()}
	m.lock()
	if m.watchers[id] == nil {
		m.watchers[id] = map[*watcher]struct{}{}
	}
	m.watchers[id][w] = struct{}{}
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if delete(m.watchers[id], w); len(m.watchers[id]) == 0 {
			delete(m.watchers, id)
		}
	}()
	var last *heddlev1.App
	for {
		shown, err := m.App(ctx, id)
		if err != nil {
			return err
		}
		if shown != last && !changed(shown) || shown.Ended() {
			return nil
		}
		last = shown
		if err := w.wait(ctx); err != nil {
			return err
		}
	}
}

func (w *watcher) wait(ctx context.Context) error {
	var gathered <-chan time.Time
	for minor := w.minor; ; {
		select {
		case <-minor:
			minor, gathered = nil, time.After(progressInterval)
		case <-gathered:
			return nil
		case <-w.major:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
