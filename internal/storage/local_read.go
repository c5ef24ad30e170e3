package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
)

// localVersion holds the inode's change time, which unlike the modification time cannot be set back.
func localVersion(info fs.FileInfo) string {
	stat := info.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%x.%x.%x@%x", info.Size(), info.ModTime().UnixNano(), changeTime(stat), stat.Ino)
}

func (l local) Open(ctx context.Context, path string, offset, length int64) (io.ReadCloser, error) {
	return l.OpenVersion(ctx, path, "", offset, length)
}

func (local) OpenVersion(_ context.Context, path, version string, offset, length int64) (io.ReadCloser, error) {
	file, err := lookUp(os.Open, path)
	if err != nil {
		return nil, changedIfMissing(err, path, version)
	}
	var content io.ReadCloser = file
	if version != "" {
		checked := versionReader{file, version}
		content, err = checked, checked.check()
	}
	if err == nil && offset > 0 {
		_, err = file.Seek(offset, io.SeekStart)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return limit(content, length), nil
}

// versionReader looks at its file after each read, since a write marks the inode before it changes the data.
type versionReader struct {
	file    *os.File
	version string
}

func (r versionReader) Read(p []byte) (int, error) {
	n, err := r.file.Read(p)
	if changed := r.check(); changed != nil {
		return 0, changed
	}
	return n, err
}

func (r versionReader) check() error {
	info, err := r.file.Stat()
	if err == nil {
		want, wantInode, _ := strings.Cut(r.version, "@")
		got, gotInode, _ := strings.Cut(localVersion(info), "@")
		if got == want && (gotInode == wantInode || inventsInodes(r.file.Name())) {
			return nil
		}
	} else if !errors.Is(err, syscall.ESTALE) {
		return err
	}
	return &fs.PathError{Op: "read", Path: r.file.Name(), Err: ErrChanged}
}

func (r versionReader) Close() error { return r.file.Close() }
