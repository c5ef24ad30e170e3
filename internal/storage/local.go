package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// local is the host's own file system, shared mounts included.
type local struct {
	private bool
}

// Local returns the host's own file system.
func Local() FS { return local{} }

func (local) Private() FS                                     { return local{private: true} }
func (local) URL(path string) string                          { return "file://" + path }
func (local) Close() error                                    { return nil }
func (local) Blocks(context.Context, string) ([]Block, error) { return nil, nil }

func (local) Stat(_ context.Context, path string) (Entry, error) {
	info, err := lookUp(os.Stat, path)
	if err != nil {
		return Entry{}, err
	}
	if isNFS(path) {
		info = current(path, info)
	}
	return entryOf(path, info, localVersion(info)), nil
}

func entryOf(path string, info fs.FileInfo, version string) Entry {
	if info.IsDir() {
		return Entry{Path: path, ModTime: info.ModTime(), IsDir: true}
	}
	return Entry{Path: path, Size: info.Size(), ModTime: info.ModTime(), Version: version}
}

func (local) List(_ context.Context, dir string) ([]Entry, error) {
	children, err := lookUp(os.ReadDir, dir)
	if err != nil {
		return nil, err
	}
	entries, onNFS := make([]Entry, 0, len(children)), isNFS(dir)
	for _, child := range children {
		if isStaged(child.Name()) {
			continue
		}
		path := filepath.Join(dir, child.Name())
		info, err := os.Stat(path)
		unreadable := err
		if err != nil {
			// A broken link is listed, so that whoever needs it gets the error.
			info, err = os.Lstat(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if onNFS {
			info = current(path, info)
		}
		entry := entryOf(path, info, localVersion(info))
		if unreadable != nil && info.Mode()&fs.ModeSymlink != 0 {
			entry.Unreadable = fmt.Errorf("the link %s cannot be followed: %w", path, errors.Unwrap(unreadable))
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func (l local) Create(_ context.Context, path string) (Writer, error) {
	dir := filepath.Dir(path)
	if err := l.mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, stagedName()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, l.mode(0o666))
	if err != nil {
		return nil, &fs.PathError{Op: "create", Path: path, Err: errors.Unwrap(err)}
	}
	l.giveToParentsOwner(file.Name())
	return &localWriter{file: file, path: path}, nil
}

func (l local) Mkdir(_ context.Context, dir string) error { return l.mkdir(dir) }

func (l local) mkdir(dir string) error {
	parent := filepath.Dir(dir)
	err := os.Mkdir(dir, l.mode(0o777))
	if errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err := l.mkdir(parent); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		err = os.Mkdir(dir, l.mode(0o777))
	}
	if err != nil {
		return err
	}
	l.giveToParentsOwner(dir)
	return syncDir(parent)
}

func (l local) mode(open fs.FileMode) fs.FileMode {
	if l.private {
		return open & 0o700
	}
	return open
}

// giveToParentsOwner lets a store's owner read what root puts there privately.
// Where ownership cannot be changed, the file stays with its creator, which is as private.
func (l local) giveToParentsOwner(path string) {
	if !l.private || os.Geteuid() != 0 {
		return
	}
	var parent syscall.Stat_t
	if syscall.Stat(filepath.Dir(path), &parent) == nil && parent.Uid != 0 {
		_ = os.Lchown(path, int(parent.Uid), int(parent.Gid))
	}
}

func syncDir(dir string) error {
	file, err := os.Open(dir)
	if errors.Is(err, fs.ErrPermission) {
		return nil // A drop box can be written, but not opened.
	} else if err != nil {
		return err
	}
	defer file.Close()
	// Some shared file systems cannot sync a directory, and have no need to.
	if err := file.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

func (l local) Publish(ctx context.Context, staged Staged) error {
	from, err := stagedPath(staged)
	if err != nil {
		return err
	}
	if err = os.Rename(from, staged.Path); errors.Is(err, fs.ErrNotExist) {
		err = checkPublished(ctx, l, staged)
	}
	if err != nil {
		return err
	}
	return syncDir(filepath.Dir(staged.Path))
}

func (local) Discard(_ context.Context, dir string) error {
	// The slash makes the walk enter dir if it is a link.
	return filepath.WalkDir(dir+"/", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && isStaged(entry.Name()) {
			err = os.Remove(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

func (local) RemoveAll(_ context.Context, path string) error { return os.RemoveAll(path) }

// writeBehindBytes is how much is written before the disk is asked to start on it,
// so that Stage has little left to wait for.
const writeBehindBytes = 4 << 20

// cachedBytes is how much of a file is left in the page cache. Reusing the pages of the
// rest is faster than taking new ones, and does not push out data that is about to be read.
const cachedBytes = 16 << 20

type localWriter struct {
	file             *os.File
	path             string
	size, flushStart int64
	staged           bool
}

func (w *localWriter) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	w.size += int64(n)
	if err != nil {
		return n, &fs.PathError{Op: "write", Path: w.path, Err: errors.Unwrap(err)}
	}
	if w.size-w.flushStart >= writeBehindBytes {
		startFlush(w.file, w.flushStart, w.size-w.flushStart)
		if w.flushStart > cachedBytes {
			uncache(w.file, cachedBytes, w.flushStart-cachedBytes)
		}
		w.flushStart = w.size
	}
	return n, nil
}

func (w *localWriter) Stage() (Staged, error) {
	if err := errors.Join(w.file.Sync(), w.file.Close(), syncDir(filepath.Dir(w.path))); err != nil {
		return Staged{}, err
	}
	w.staged = true
	return Staged{Path: w.path, Handle: filepath.Base(w.file.Name()), Size: w.size}, nil
}

func (w *localWriter) Abort() {
	if !w.staged {
		w.file.Close()
		os.Remove(w.file.Name())
	}
}
