package nm

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/nm/container"
)

// task is a container on this node, from its launch until its exit is forgotten.
type task struct {
	id  ids.Container
	app *app
	// stopped ends when the task is told to stop, and ended is closed when it is reported and cleaned up.
	stopped context.Context
	cancel  context.CancelFunc
	ended   chan struct{}
	// changedAt is when it was admitted, and later when it ended.
	changedAt time.Time
	// adopted is set if an earlier NodeManager launched it.
	adopted bool

	// These change under roster.mu.
	taskRecord
	process *container.Process
	usage   *heddlev1.Usage
	// fetching stands in for Cached until all its files are in place.
	fetching []string

	// readings belong to the monitor.
	readings readings
}

func (t *task) memory() int64 { return t.Claims.Size.GetMemoryMib() << 20 }

// leaveStopNotice lets a container tell work that ended by itself from work that a signal cut short,
// whichever of its processes is signalled first. Unlike a file, a directory is never made through a link.
func (t *task) leaveStopNotice() {
	notice := filepath.Join(t.Dir, heddlev1.StopNotice)
	// It fails only if the container has taken its directory apart.
	_ = t.app.Account.Do(func() error {
		if err := os.Mkdir(notice, 0o700); err == nil || errors.Is(err, fs.ErrExist) {
			return nil
		}
		// A full disk has room for a new name.
		return os.Rename(filepath.Join(t.Dir, tmpDir), notice)
	})
}
