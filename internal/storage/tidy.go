package storage

// These operations clean up in a directory that others may be writing to.

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/colinmarc/hdfs/v2"
	"github.com/minio/minio-go/v7"
)

// unlessKept drops the errors of finding nothing to remove, or something that must stay.
func unlessKept(err error) error {
	// ErrExist covers a directory that is not empty.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return err
}

func (local) DiscardFiles(_ context.Context, dir string, _ func(string) bool) error {
	entries, err := os.ReadDir(dir)
	err = unlessKept(err)
	for _, entry := range entries {
		if isStaged(entry.Name()) {
			err = errors.Join(err, unlessKept(os.Remove(path.Join(dir, entry.Name()))))
		}
	}
	return err
}

func (local) RemoveEmpty(_ context.Context, dir string) error {
	if err := unlessKept(syscall.Rmdir(dir)); err != nil {
		return &fs.PathError{Op: "remove", Path: dir, Err: err}
	}
	return nil
}

func (h hadoopFS) DiscardFiles(ctx context.Context, dir string, _ func(string) bool) error {
	infos, err := h.readDir(ctx, dir)
	err = unlessKept(err)
	for _, info := range infos {
		if isStaged(info.Name()) && !isRemoteOutage(err) {
			err = errors.Join(err, h.RemoveAll(ctx, path.Join(dir, info.Name())))
		}
	}
	return err
}

func (h hadoopFS) RemoveEmpty(ctx context.Context, dir string) error {
	return h.call(ctx, "remove", dir, func(client *hdfs.Client) error {
		info, err := client.Stat(dir)
		if err == nil && info.IsDir() {
			err = client.Remove(dir)
		}
		return unlessKept(err)
	})
}

func (s *s3) DiscardFiles(ctx context.Context, dir string, ours func(string) bool) error {
	return s.abortUploads(ctx, dir, func(key string) bool {
		name := strings.TrimPrefix(key, prefixOf(dir))
		return !strings.Contains(name, "/") && ours(name)
	})
}

func (s *s3) RemoveEmpty(ctx context.Context, dir string) error {
	entries, err := s.List(ctx, dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) || len(entries) > 0 {
		return err
	}
	if err != nil {
		// Some servers have real directories, which they do not list. To them the marker's key also names a file.
		info, err := s.head(ctx, dir)
		if err == nil && (info.Size > 0 || !strings.Contains(info.ContentType, "directory")) {
			return nil
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// Only the directory's marker goes, so an object that has just arrived is safe.
	return unlessKept(s.call(ctx, "remove", dir, func(core *minio.Core) error {
		return core.RemoveObject(ctx, s.bucket, prefixOf(dir), minio.RemoveObjectOptions{})
	}))
}
