// Package diskspace says how full a local file system is.
package diskspace

import (
	"io/fs"
	"syscall"
)

// Space is what a file system has, and what of that is open to an ordinary account.
// Inodes is 0 where their number has no fixed limit.
type Space struct {
	Free, Size         int64
	FreeInodes, Inodes int64
}

// Of measures the file system that holds dir.
func Of(dir string) (Space, error) {
	var system syscall.Statfs_t
	if err := syscall.Statfs(dir, &system); err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	block := uint64(system.Bsize)
	return Space{int64(system.Bavail * block), int64(system.Blocks * block), int64(system.Ffree), int64(system.Files)}, nil
}

// SameDisk reports whether two directories are on one file system.
func SameDisk(a, b string) bool {
	var first, second syscall.Stat_t
	return syscall.Stat(a, &first) == nil && syscall.Stat(b, &second) == nil && first.Dev == second.Dev
}
