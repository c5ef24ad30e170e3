package logs

import (
	"path/filepath"
	"sync"

	"github.com/fsnotify/fsnotify"
)

// watcher hears of writes in the directories that somebody follows. What it
// misses, such as files in subdirectories, the Collector's regular check finds.
type watcher struct {
	changed func(*container)

	mu      sync.Mutex
	events  *fsnotify.Watcher
	watched map[string]*container
	closed  bool
}

func (w *watcher) add(c *container) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed || w.watched[c.dir] != nil {
		return nil
	}
	if w.events == nil {
		events, err := fsnotify.NewWatcher()
		if err != nil {
			return err
		}
		w.events, w.watched = events, map[string]*container{}
		go w.run()
	}
	w.watched[c.dir] = c
	return w.events.Add(c.dir)
}

func (w *watcher) remove(c *container) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watched[c.dir] != nil {
		delete(w.watched, c.dir)
		_ = w.events.Remove(c.dir)
	}
}

func (w *watcher) run() {
	go func() {
		for range w.events.Errors { // An overflow only means that the regular check has more to find.
		}
	}()
	for event := range w.events.Events {
		w.mu.Lock()
		c := w.watched[filepath.Dir(event.Name)]
		w.mu.Unlock()
		if c != nil {
			w.changed(c)
		}
	}
}

func (w *watcher) close() {
	w.mu.Lock()
	w.closed = true
	events := w.events
	w.mu.Unlock()
	if events != nil {
		events.Close()
	}
}
