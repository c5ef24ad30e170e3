package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/colinmarc/hdfs/v2"

	"heddle/internal/storage/access"
)

// hadoopFS is a view of one HDFS name service.
type hadoopFS struct {
	*nameService
	files access.FileSettings
}

func openHDFS(life context.Context, a *access.HDFS, authority string, c caller) (FS, error) {
	authority, err := a.Server(authority)
	if err != nil {
		return nil, err
	}
	files, err := a.FileSettings()
	if err != nil {
		return nil, err
	}
	service, err := newNameService(life, a, authority)
	if err != nil {
		return nil, err
	}
	service.known.Store(c.forJob)
	return hadoopFS{service, files}, nil
}

func (h hadoopFS) Private() FS {
	h.files.Umask = 0o077
	return h
}

func hdfsEntry(path string, info fs.FileInfo) Entry {
	status := info.Sys().(*hdfs.FileStatus)
	entry := entryOf(path, info, fmt.Sprint(status.GetFileId(), info.Size(), info.ModTime().UnixMilli()))
	if !entry.IsDir {
		entry.Unreadable = refuseErasureCoding(path, info)
	}
	return entry
}

func refuseErasureCoding(path string, info fs.FileInfo) error {
	policy := info.Sys().(*hdfs.FileStatus).GetEcPolicy()
	if policy == nil {
		return nil
	}
	// The NameNode gives only the number of a policy that is built in.
	name := cmp.Or(policy.GetName(), fmt.Sprint("number ", policy.GetId()))
	return fmt.Errorf("%s uses erasure coding (policy %s), which is %w: use a replicated directory", path, name, errUnsupported)
}

var errUnsupported = errors.New("not supported")

// checkWritable looks at the nearest directory that exists, whose policy the new ones would inherit.
func (h hadoopFS) checkWritable(ctx context.Context, name string) error {
	return h.call(ctx, "create", name, func(client *hdfs.Client) error {
		// HDFS would take a file's hidden name, and refuse this one only when the work is done.
		if strings.Contains(name, ":") {
			return fmt.Errorf("a colon in a name is %w by HDFS", errUnsupported)
		}
		for dir := path.Dir(name); ; dir = path.Dir(dir) {
			info, err := client.Stat(dir)
			if err == nil {
				return refuseErasureCoding(dir, info)
			} else if !errors.Is(err, fs.ErrNotExist) || dir == "/" {
				return err
			}
		}
	})
}

func (h hadoopFS) Stat(ctx context.Context, path string) (entry Entry, err error) {
	err = h.call(ctx, "stat", path, func(client *hdfs.Client) error {
		info, err := client.Stat(path)
		if err == nil {
			entry = hdfsEntry(path, info)
		}
		return err
	})
	return entry, err
}

func (h hadoopFS) readDir(ctx context.Context, dir string) (infos []fs.FileInfo, err error) {
	err = h.call(ctx, "list", dir, func(client *hdfs.Client) (err error) {
		infos, err = client.ReadDir(dir)
		return err
	})
	return infos, err
}

func (h hadoopFS) List(ctx context.Context, dir string) ([]Entry, error) {
	infos, err := h.readDir(ctx, dir)
	if err != nil {
		return nil, err
	}
	entries := make([]Entry, 0, len(infos))
	for _, info := range infos {
		if !isStaged(info.Name()) {
			entries = append(entries, hdfsEntry(path.Join(dir, info.Name()), info))
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return entries, nil
}

func (h hadoopFS) Publish(ctx context.Context, staged Staged) error {
	from, err := stagedPath(staged)
	if err != nil {
		return err
	}
	err = h.call(ctx, "publish", staged.Path, func(client *hdfs.Client) error { return client.Rename(from, staged.Path) })
	if errors.Is(err, fs.ErrNotExist) {
		return checkPublished(ctx, h, staged)
	}
	return err
}

func (h hadoopFS) Discard(ctx context.Context, dir string) error {
	infos, err := h.readDir(ctx, dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, info := range infos {
		if isRemoteOutage(err) {
			break
		}
		if child := path.Join(dir, info.Name()); info.IsDir() {
			err = errors.Join(err, h.Discard(ctx, child))
		} else if isStaged(info.Name()) {
			err = errors.Join(err, h.RemoveAll(ctx, child))
		}
	}
	return err
}

// Mkdir looks first, and then only makes sure of the directory: a try whose answer was lost may have made it.
func (h hadoopFS) Mkdir(ctx context.Context, dir string) error {
	if _, err := h.Stat(ctx, dir); err == nil {
		return h.fail("mkdir", dir, fs.ErrExist)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return h.mkdirAll(ctx, dir)
}

func (h hadoopFS) mkdirAll(ctx context.Context, dir string) error {
	return h.call(ctx, "mkdir", dir, func(client *hdfs.Client) error { return client.MkdirAll(dir, 0o777&^h.files.Umask) })
}

func (h hadoopFS) RemoveAll(ctx context.Context, path string) error {
	return h.call(ctx, "remove", path, func(client *hdfs.Client) error { return client.RemoveAll(path) })
}

func (h hadoopFS) Blocks(ctx context.Context, path string) ([]Block, error) {
	return h.web.blocks(ctx, path), ctx.Err()
}
