// Package dirs makes, measures and removes the directories that containers use.
package dirs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"heddle/internal/diskspace"
)

// Passable lets any account through a directory, without listing it.
const Passable fs.FileMode = 0o711

// Make makes dir and its missing parents. Whatever the umask, dir gets mode and new parents are passable.
func Make(dir string, mode fs.FileMode) error {
	err := os.Mkdir(dir, mode)
	if errors.Is(err, fs.ErrNotExist) {
		if err = Make(filepath.Dir(dir), Passable); err == nil {
			err = os.Mkdir(dir, mode)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chmod(dir, mode)
}

// Remove removes a tree, even one in which a container has left read-only directories.
func Remove(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	root, err := os.OpenRoot(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer root.Close()
	// What cannot be mended here makes the second removal fail.
	_ = fs.WalkDir(root.FS(), filepath.Base(dir), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = root.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}

// Usage is an amount of both things that a file system can run out of.
type Usage struct{ Bytes, Inodes int64 }

// Plus adds two amounts.
func (u Usage) Plus(other Usage) Usage { return Usage{u.Bytes + other.Bytes, u.Inodes + other.Inodes} }

// Size returns the disk space that a tree takes.
func Size(dir string) (bytes int64) { return Measure(dir).Bytes }

// Measure returns what a tree takes. Files with several names share their space among them.
func Measure(dir string) (used Usage) {
	// Files may come and go meanwhile, so errors only leave a part out.
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			if entry.IsDir() {
				stat.Nlink = 1
			}
			used = used.Plus(Usage{stat.Blocks * 512 / max(int64(stat.Nlink), 1), 1})
		}
		return nil
	})
	return used
}

// Unnamed returns what the files take that some processes hold on the disks of some directories, though they are deleted or never had a name.
func Unnamed(pids []int, dirs ...string) (used Usage) {
	var stat syscall.Stat_t
	// seen has the inodes that are counted, for each disk.
	seen := map[any]map[uint64]bool{}
	for _, dir := range dirs {
		if syscall.Stat(dir, &stat) == nil {
			seen[stat.Dev] = map[uint64]bool{}
		}
	}
	for _, pid := range pids {
		// Only root sees the files that are mapped and no longer open.
		links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		mapped, _ := filepath.Glob(fmt.Sprintf("/proc/%d/map_files/*", pid))
		for _, link := range append(links, mapped...) {
			// The link's text spares a look at every file, some of which may be on servers that do not answer.
			if target, _ := os.Readlink(link); !strings.HasSuffix(target, " (deleted)") {
				continue
			}
			if syscall.Stat(link, &stat) == nil && stat.Nlink == 0 && seen[stat.Dev] != nil && !seen[stat.Dev][stat.Ino] {
				seen[stat.Dev][stat.Ino], used = true, used.Plus(Usage{stat.Blocks * 512, 1})
			}
		}
	}
	return used
}

// Space returns what is free on the file system that holds dir, and its size. One that makes inodes as it needs them has none of either.
func Space(dir string) (free, total Usage, err error) {
	space, err := diskspace.Of(dir)
	return Usage{space.Free, space.FreeInodes}, Usage{space.Size, space.Inodes}, err
}
