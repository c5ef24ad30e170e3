package logs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"syscall"

	"go.uber.org/zap"
)

// pageBytes is the unit in which file systems free space.
const pageBytes = 4096

// check looks at a container's files, holds them to the cap and tells the
// followers. It returns a reason if the container has to be stopped instead.
func (l *Collector) check(c *container) (reason string) {
	if err := l.refresh(c); err != nil {
		l.config.Logger.Debug("cannot list a container's logs", zap.Stringer("container", c.id), zap.Error(err))
	}
	cut, crowded := c.planCuts(int64(l.config.ContainerCap))
	if crowded {
		reason = fmt.Sprintf("its log directory holds more than %d entries, or is more than %d levels deep", maxEntries, maxDepth)
	}
	if c.hidesMoreThan(int64(l.config.ContainerCap)) {
		reason = fmt.Sprintf("its stdout or stderr was deleted or moved away, and passed the node's container_cap of %s", l.config.ContainerCap)
	}
	if len(cut) == 0 {
		return reason
	}
	// Recorded first, so that a restarted node does not take holes for zeros.
	// On a full disk that fails, and cutting matters more.
	l.save(c.app)
	if err := c.cut(cut); err != nil {
		return fmt.Sprintf("its logs passed the node's container_cap of %s, and cannot be shortened: %v", l.config.ContainerCap, err)
	}
	return reason
}

// refresh looks at a container's files, and wakes its followers if they changed.
func (l *Collector) refresh(c *container) error {
	c.mu.Lock()
	changed, err := c.refresh()
	c.mu.Unlock()
	if changed {
		l.changed(c)
	}
	return err
}

// planCuts widens holes until the files fit in limit. Small files stay whole,
// and large ones share what is left, a quarter for the start and the rest for the end.
func (c *container) planCuts(limit int64) (cut []*file, crowded bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	files := slices.SortedFunc(maps.Values(c.files), func(a, b *file) int { return cmp.Compare(a.onDisk(), b.onDisk()) })
	for i, f := range files {
		share := limit / int64(len(files)-i)
		if f.onDisk() > share {
			start := share / 4 / pageBytes * pageBytes
			if f.Hole[1] > 0 {
				start = min(start, f.Hole[0])
			}
			f.Hole = [2]int64{start, max(f.Hole[1], f.size-f.Base-(share-start))}
			cut = append(cut, f)
		}
		limit -= f.onDisk()
	}
	return cut, c.crowded
}

// cut frees the space in the files' holes. Sizes do not change, so writers notice nothing.
func (c *container) cut(files []*file) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range files {
		if f.Hole[1] == 0 {
			continue
		}
		handle, info, err := c.open(f, os.O_WRONLY)
		if errors.Is(err, fs.ErrPermission) {
			return err
		} else if err != nil {
			continue // It has just been replaced.
		}
		// A file with another name elsewhere is somebody's data, and is only left out of the logs.
		if info.Sys().(*syscall.Stat_t).Nlink == 1 {
			err = punchHole(handle, f.Hole[0], f.Hole[1]-f.Hole[0])
		} else if f.uncutSize = cmp.Or(f.uncutSize, f.size); f.size > f.uncutSize {
			err = fmt.Errorf("%q has another hard link, and keeps growing", f.path)
		}
		if handle.Close(); err != nil {
			return err
		}
	}
	return nil
}
