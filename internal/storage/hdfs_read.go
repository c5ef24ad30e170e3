package storage

import (
	"cmp"
	"context"
	"errors"
	"io"
	"syscall"

	"github.com/colinmarc/hdfs/v2"
)

func (h hadoopFS) Open(ctx context.Context, path string, offset, length int64) (io.ReadCloser, error) {
	return h.OpenVersion(ctx, path, "", offset, length)
}

func (h hadoopFS) OpenVersion(ctx context.Context, path, version string, offset, length int64) (io.ReadCloser, error) {
	r := &hdfsReader{ctx: ctx, fs: h, path: path, version: version, offset: offset}
	if err := h.call(ctx, "open", path, r.open); err != nil {
		return nil, changedIfMissing(err, h.URL(path), version)
	}
	return limit(r, length), nil
}

// hdfsReader leaves it to the client to move among a block's DataNodes. When none
// is left, it asks the NameNode again where the blocks of the same version are.
type hdfsReader struct {
	ctx           context.Context
	fs            hadoopFS
	path, version string
	offset        int64
	file          *hdfs.FileReader
}

func (r *hdfsReader) open(client *hdfs.Client) error {
	file, err := client.Open(r.path)
	if err != nil {
		return err
	}
	opened := hdfsEntry(r.path, file.Stat())
	switch {
	case r.version != "" && opened.Version != r.version:
		return ErrChanged
	case opened.IsDir:
		return syscall.EISDIR
	case opened.Unreadable != nil:
		return opened.Unreadable
	}
	// An empty read fetches the blocks. That goes by name, so the name must still mean this file afterwards.
	if _, err := file.Read(nil); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	info, err := client.Stat(r.path)
	if err != nil {
		return err
	} else if hdfsEntry(r.path, info).Version != opened.Version {
		return ErrChanged
	}
	if _, err := file.Seek(r.offset, io.SeekStart); err != nil {
		_, _ = file.Seek(0, io.SeekEnd) // The offset is past the end.
	}
	r.file, r.version = file, opened.Version
	return nil
}

func (r *hdfsReader) Read(p []byte) (n int, err error) {
	var end error
	err = r.fs.call(r.ctx, "read", r.path, func(client *hdfs.Client) (err error) {
		if r.file == nil {
			if err := r.open(client); err != nil {
				return err
			}
		}
		n, err = r.file.Read(p)
		r.offset += int64(n)
		if err == nil || errors.Is(err, io.EOF) {
			end = err
			return nil
		}
		if r.Close(); n > 0 {
			return nil
		}
		return err
	})
	return n, cmp.Or(changedIfMissing(err, r.fs.URL(r.path), r.version), end)
}

func (r *hdfsReader) Close() (err error) {
	if r.file != nil {
		r.file, err = nil, r.file.Close()
	}
	return err
}
