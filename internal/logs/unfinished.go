package logs

import (
	"context"
	"sync"

	"heddle/internal/storage"
)

// unfinished tells the files that are being written to a directory from those that a crash left half written.
// Only the ResourceManager writes there, and holds it for reading while it does.
type unfinished struct{ sync.RWMutex }

// discard drops the half-written files, unless this is a busy moment.
func (u *unfinished) discard(ctx context.Context, fs storage.FS, dir string) error {
	if !u.TryLock() {
		return nil
	}
	defer u.Unlock()
	return fs.Discard(ctx, dir)
}
