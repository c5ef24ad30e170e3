package shuffle

import (
	"io"
	"strings"
	"sync"

	"heddle/internal/ids"
	"heddle/internal/mr/records"
)

// With many maps and many reducers, each share is tiny, and opening its file costs far more than
// sending it. Reducers run roughly in order, so the node reads a window of neighbouring partitions
// at once, and keeps their shares until the reducers come for them.
const (
	windowPartitions = 64
	maxWindowBytes   = 32 << 10
	// windowOverhead is about what a window takes beside its shares.
	windowOverhead = 320
	maxCacheBytes  = 64 << 20
)

type windowKey struct {
	app     ids.App
	attempt string
	// first is the window's first partition.
	first int
}

func windowOf(app ids.App, attempt string, partition int) windowKey {
	return windowKey{app, attempt, partition - partition%windowPartitions}
}

// window holds shares as they are sent.
type window struct {
	shares []byte
	// bounds has where each share starts, and then where the last ends.
	bounds [windowPartitions + 1]uint16
	// unsent has a bit for each partition that has not been asked for.
	unsent uint64
}

func (w *window) cost() int { return cap(w.shares) + windowOverhead }

// readWindow returns nil if the shares are not small, or cannot be read in one go.
func readWindow(file io.ReaderAt, index records.Index, first int) *window {
	count := min(index.Partitions-first, windowPartitions)
	if index.Spills != 1 || count < 2 {
		return nil
	}
	runs, err := index.Entries(first, count)
	if err != nil {
		return nil
	}
	start := runs[0].Offset
	end := start
	for _, run := range runs {
		if run.Offset != end || run.Length > maxWindowBytes-(end-start) {
			return nil
		}
		end += run.Length
	}
	data := make([]byte, end-start)
	if _, err := file.ReadAt(data, start); err != nil {
		return nil
	}
	w := &window{shares: make([]byte, 0, len(data)+6*count), unsent: 1<<count - 1}
	for i, run := range runs {
		if run.Length == 0 {
			w.shares = appendHeading(w.shares, nil)
		} else {
			w.shares = append(appendHeading(w.shares, runs[i:i+1]), data[run.Offset-start:][:run.Length]...)
		}
		w.bounds[i+1] = uint16(len(w.shares))
	}
	return w
}

// windowCache holds the windows that some reducer has yet to ask for. Its zero value is empty.
type windowCache struct {
	mu      sync.Mutex
	windows map[windowKey]*window
	bytes   int
}

// take returns a partition's share, or nil if the cache does not have it.
func (c *windowCache) take(key windowKey, partition int) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, i := c.windows[key], partition-key.first
	if w == nil || i < 0 || w.bounds[i+1] == 0 {
		return nil
	}
	if w.unsent &^= 1 << i; w.unsent == 0 {
		c.drop(key)
	}
	return w.shares[w.bounds[i]:w.bounds[i+1]]
}

// load is take, after reading the window if it is worth keeping.
func (c *windowCache) load(key windowKey, partition int, file io.ReaderAt, index records.Index) []byte {
	if w := readWindow(file, index, key.first); w != nil {
		c.add(key, w)
	}
	return c.take(key, partition)
}

func (c *windowCache) add(key windowKey, w *window) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.windows[key] != nil {
		return
	}
	// Victims are chosen at random: every reducer asks for every map, so the least recently used is the next needed.
	for victim := range c.windows {
		if c.bytes+w.cost() <= maxCacheBytes {
			break
		}
		c.drop(victim)
	}
	if c.windows == nil {
		c.windows = map[windowKey]*window{}
	}
	key.attempt = strings.Clone(key.attempt) // it is part of a whole request
	c.windows[key], c.bytes = w, c.bytes+w.cost()
}

func (c *windowCache) drop(key windowKey) {
	c.bytes -= c.windows[key].cost()
	delete(c.windows, key)
}

func (c *windowCache) forget(app ids.App) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.windows {
		if key.app == app {
			c.drop(key)
		}
	}
	if len(c.windows) == 0 {
		c.windows = nil // a map never gives back its room
	}
}
