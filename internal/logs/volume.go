package logs

import (
	"fmt"

	"heddle/internal/diskspace"
	"heddle/internal/resource"
)

// On a large disk, logs and uploads leave this much free. On a small one they leave an eighth.
const (
	mostKeptFree   = int64(resource.GiB)
	mostKeptInodes = 1000
)

// volume is the file system that holds a directory.
type volume struct {
	dir  string
	size int64
}

func volumeOf(dir string) (*volume, error) {
	space, err := diskspace.Of(dir)
	return &volume{dir, space.Size}, err
}

// keptFree is the space that logs and uploads never take.
func (v *volume) keptFree() int64 { return min(v.size/8, mostKeptFree) }

// shortfall is how much must be freed before more bytes may be written.
// A disk that does not say has no shortfall: writing to it will tell.
func (v *volume) shortfall(more int64) int64 {
	space, err := diskspace.Of(v.dir)
	if err != nil || space.Size == 0 {
		return 0
	}
	return v.keptFree() + more - space.Free
}

func (v *volume) lacksInodes() bool {
	space, err := diskspace.Of(v.dir)
	return err == nil && space.FreeInodes < min(space.Inodes/8, mostKeptInodes)
}

func (v *volume) nearlyFull() noRoom {
	return noRoom{message: fmt.Sprintf("the disk of %s is nearly full, and its last %s are kept for the ResourceManager's state: make room there",
		v.dir, resource.Size(v.keptFree()>>10<<10))}
}
