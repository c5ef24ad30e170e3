// Package storage is one interface over local directories, HDFS and S3.
//
// Every operation on HDFS or S3 goes through its server's call method, which repeats it
// during an outage, so each is written to be safe to repeat. Package access holds
// locations and credentials, for programs that only submit.
package storage

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"
)

// FS is one file system or bucket. Paths are absolute and slash-separated, and
// are otherwise opaque. Errors match fs.ErrNotExist and fs.ErrExist where those apply.
type FS interface {
	Stat(ctx context.Context, path string) (Entry, error)
	// List returns a directory's entries, sorted by path.
	List(ctx context.Context, dir string) ([]Entry, error)
	// Open reads length bytes from offset; a negative length reads to the end.
	Open(ctx context.Context, path string, offset, length int64) (io.ReadCloser, error)
	// OpenVersion is Open for the file as Stat or List saw it. Once the file has been changed or removed,
	// opening or reading fails with ErrChanged: no byte of another version is returned.
	OpenVersion(ctx context.Context, path, version string, offset, length int64) (io.ReadCloser, error)
	// Create starts a file, making its parents. Nothing appears at path until it is published.
	Create(ctx context.Context, path string) (Writer, error)
	// Publish makes a staged file appear at its path, whole, replacing any other.
	// Any process may do it, and repeating it is harmless.
	Publish(ctx context.Context, staged Staged) error
	// Discard drops every file that was created beneath dir and not published.
	Discard(ctx context.Context, dir string) error
	// DiscardFiles is Discard for the files directly in dir. Where other programs' unfinished
	// files look like Heddle's, as on S3, it drops only those whose names ours accepts.
	DiscardFiles(ctx context.Context, dir string, ours func(name string) bool) error
	// RemoveEmpty removes a directory if it holds nothing. Anything else stays, and is no error.
	RemoveEmpty(ctx context.Context, dir string) error
	// Mkdir makes a directory and its parents, and fails with fs.ErrExist if it is there.
	Mkdir(ctx context.Context, dir string) error
	// RemoveAll removes a file or a tree. A missing one is no error.
	RemoveAll(ctx context.Context, path string) error
	// Blocks says which hosts hold a file's data. It is empty where that is unknown.
	Blocks(ctx context.Context, path string) ([]Block, error)
	// URL returns what Resolve takes to reach path. It holds no credentials.
	URL(path string) string
	// Private returns a view, closed with this one, that keeps what it creates from other accounts.
	Private() FS
	Close() error
}

// Entry describes a file or directory.
type Entry struct {
	Path    string
	Size    int64
	ModTime time.Time
	IsDir   bool
	// Version changes whenever a file's content may have. It is opaque, and the same on every host.
	Version string
	// Unreadable says why Open would refuse the file, where a listing shows that.
	Unreadable error
}

// ErrChanged means that a file is no longer the version that was asked for.
var ErrChanged = errors.New("it was changed or removed after it was listed")

// changedIfMissing is for an error from opening a version, if there is one.
func changedIfMissing(err error, url, version string) error {
	if version != "" && errors.Is(err, fs.ErrNotExist) {
		return &fs.PathError{Op: "open", Path: url, Err: ErrChanged}
	}
	return err
}

// Split returns a path's directory and its last name. Unlike path.Dir it
// cleans nothing, since "//", "." and ".." are part of an S3 key.
func Split(name string) (dir, base string) {
	dir, base = path.Split(name)
	return dirPath(dir), base
}

// dirPath drops a directory's final slash, unless its last name is empty.
func dirPath(dir string) string {
	if dir == "/" || strings.HasSuffix(dir, "//") {
		return dir
	}
	return strings.TrimSuffix(dir, "/")
}

// CheckWritable refuses, before any work is done, a new directory in which files could not be made.
func CheckWritable(ctx context.Context, store FS, dir string) error {
	if h, ok := store.(hadoopFS); ok {
		return h.checkWritable(ctx, dir)
	}
	return nil
}

// Exists reports whether there is anything at a path that another host is about to create.
// Unlike Stat, it leaves no miss in an NFS client's cache.
func Exists(ctx context.Context, store FS, path string) (bool, error) {
	if _, isLocal := store.(local); isLocal && unlisted(path, isNFS) {
		return false, nil
	}
	_, err := store.Stat(ctx, path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Block is a range of a file, and the hosts that hold it.
type Block struct {
	Offset, Length int64
	Hosts          []string
}

// Writer writes a file that is not yet visible.
type Writer interface {
	io.Writer
	// Stage makes the content durable, ready for FS.Publish.
	Stage() (Staged, error)
	// Abort drops the file. After Stage it does nothing.
	Abort()
}

// Staged is a written file that waits to be published: a hidden file where
// there is rename, and an unfinished multipart upload on S3. It can be sent as JSON.
type Staged struct {
	Path   string
	Handle string
	Size   int64
}

// WriteFile stores all of r at path, durably. On failure nothing appears there.
func WriteFile(ctx context.Context, fs FS, path string, r io.Reader) error {
	if bucket, ok := fs.(*s3); ok {
		if small, ok := r.(interface{ Len() int }); ok && small.Len() < partBytes(0) {
			return bucket.put(ctx, path, r)
		}
	}
	return WriteWith(ctx, fs, path, func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	})
}

// WriteWith is WriteFile for content that a function produces.
func WriteWith(ctx context.Context, fs FS, path string, write func(io.Writer) error) error {
	w, err := fs.Create(ctx, path)
	if err != nil {
		return err
	}
	defer w.Abort()
	if err := write(w); err != nil {
		return err
	}
	staged, err := w.Stage()
	if err != nil {
		return err
	}
	return fs.Publish(ctx, staged)
}

// ReadFile returns the content of a small file.
func ReadFile(ctx context.Context, fs FS, path string) ([]byte, error) {
	r, err := fs.Open(ctx, path, 0, -1)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

// stagedPrefix starts the name of an unpublished file, where there is rename.
const stagedPrefix = ".heddle-staged-"

func stagedName() string { return stagedPrefix + rand.Text() }

func isStaged(name string) bool { return strings.HasPrefix(name, stagedPrefix) }

// stagedPath finds a staged file. A handle may come from another process, so it is checked.
func stagedPath(staged Staged) (string, error) {
	if !isStaged(staged.Handle) || strings.Contains(staged.Handle, "/") {
		return "", fmt.Errorf("publish %s: %q is not a staged file", staged.Path, staged.Handle)
	}
	return path.Join(path.Dir(staged.Path), staged.Handle), nil
}

// checkPublished decides what it means that a staged file is gone: it was published before, or it was discarded.
func checkPublished(ctx context.Context, store FS, staged Staged) error {
	entry, err := store.Stat(ctx, staged.Path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && (entry.IsDir || entry.Size != staged.Size) {
		return fmt.Errorf("publish %s: the staged %w", store.URL(staged.Path), fs.ErrNotExist)
	}
	return err
}

// limit ends r after length bytes, unless length is negative.
func limit(r io.ReadCloser, length int64) io.ReadCloser {
	if length < 0 {
		return r
	}
	return struct {
		io.Reader
		io.Closer
	}{io.LimitReader(r, length), r}
}
