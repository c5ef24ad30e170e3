package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/colinmarc/hdfs/v2"
)

// hdfsPatience bounds each wait for a NameNode or DataNode, since the client takes no context.
const hdfsPatience = 2 * time.Minute

// hadoopFS is one HDFS name service.
type hadoopFS struct {
	client    *hdfs.Client
	authority string
	access    *hdfsAccess
	web       *webHDFS
	private   bool
	close     func() error
}

func openHDFS(life context.Context, a *hdfsAccess, authority string) (FS, error) {
	if authority == "" {
		place, err := parse(cmp.Or(a.Conf["fs.defaultFS"], a.Conf["fs.default.name"]))
		if err != nil || place.scheme != "hdfs" || place.authority == "" {
			return nil, errors.New("hdfs:/// names no NameNode: write hdfs://HOST:PORT/PATH, or set HADOOP_CONF_DIR")
		}
		authority = place.authority
	}
	if a.needsToken() && a.Token == nil {
		return nil, errors.New("this HDFS uses Kerberos: get a token with `hdfs fetchdt`, and name its file in HADOOP_TOKEN_FILE_LOCATION")
	}
	options := hdfs.ClientOptionsFromConf(a.Conf)
	if options.Addresses = a.Conf.NamenodesForNameservice(authority); options.Addresses == nil {
		options.Addresses = []string{authority}
		if _, _, noPort := net.SplitHostPort(authority); noPort != nil {
			options.Addresses[0] += ":8020"
		}
	}
	dial := dialWithin(life)
	options.User, options.Token, options.DatanodeRecovery = a.User, a.Token, true
	options.NamenodeDialFunc, options.DatanodeDialFunc = checkReplies(dial), dial
	options.NamenodeReadTimeout, options.NamenodeWriteTimeout = hdfsPatience, hdfsPatience
	client, err := hdfs.NewClient(options)
	if err != nil {
		return nil, fmt.Errorf("connect to hdfs://%s: %w", authority, err)
	}
	web := &webHDFS{
		client: &http.Client{Transport: &http.Transport{DialContext: newDialer().DialContext}, Timeout: 10 * time.Second},
		user:   a.User, addresses: webAddresses(a.Conf, options.Addresses),
	}
	return hadoopFS{client: client, authority: authority, access: a, web: web, close: sync.OnceValue(client.Close)}, nil
}

func (h hadoopFS) URL(path string) string { return "hdfs://" + h.authority + path }

func (h hadoopFS) Private() FS {
	h.private = true
	return h
}

func (h hadoopFS) Close() error {
	h.web.client.CloseIdleConnections()
	return h.close()
}

func (h hadoopFS) mode(open fs.FileMode) fs.FileMode {
	if h.private {
		return open & 0o700
	}
	return open
}

// fail names the path, and cuts a Java exception down to its message.
func (h hadoopFS) fail(op, path string, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	if remote, ok := errors.AsType[hdfsError](err); ok {
		message, _, _ := strings.Cut(remote.Message(), "\n")
		err = errors.New(cmp.Or(message, remote.Exception()))
	} else if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w to the HDFS user %s", err, h.client.User())
	}
	return &fs.PathError{Op: op, Path: h.URL(path), Err: err}
}

type hdfsError interface {
	error
	hdfs.Error
}

func (h hadoopFS) Stat(_ context.Context, path string) (Entry, error) {
	info, err := h.client.Stat(path)
	if err != nil {
		return Entry{}, h.fail("stat", path, err)
	}
	return entryOf(path, info, hdfsVersion(info)), nil
}

func (h hadoopFS) List(_ context.Context, dir string) ([]Entry, error) {
	infos, err := h.client.ReadDir(dir)
	if err != nil {
		return nil, h.fail("list", dir, err)
	}
	entries := make([]Entry, 0, len(infos))
	for _, info := range infos {
		if !isStaged(info.Name()) {
			entries = append(entries, entryOf(path.Join(dir, info.Name()), info, hdfsVersion(info)))
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return entries, nil
}

func (h hadoopFS) Open(ctx context.Context, path string, offset, length int64) (io.ReadCloser, error) {
	return h.OpenVersion(ctx, path, "", offset, length)
}

func hdfsVersion(info fs.FileInfo) string {
	return fmt.Sprint(info.Sys().(*hdfs.FileStatus).GetFileId(), info.Size(), info.ModTime().UnixMilli())
}

func (h hadoopFS) OpenVersion(ctx context.Context, path, version string, offset, length int64) (io.ReadCloser, error) {
	file, err := h.client.Open(path)
	if err != nil {
		return nil, changedIfMissing(h.fail("open", path, err), h.URL(path), version)
	}
	if version != "" && hdfsVersion(file.Stat()) != version {
		return nil, h.fail("open", path, ErrChanged)
	}
	if offset > 0 {
		if _, err := file.Seek(min(offset, file.Stat().Size()), io.SeekStart); err != nil {
			file.Close()
			return nil, h.fail("open", path, err)
		}
	}
	return limit(hdfsReader{ctx, h, file}, length), nil
}

type hdfsReader struct {
	ctx  context.Context
	fs   hadoopFS
	file *hdfs.FileReader
}

func (r hdfsReader) Read(p []byte) (int, error) {
	if err := cmp.Or(r.ctx.Err(), r.file.SetDeadline(time.Now().Add(hdfsPatience))); err != nil {
		return 0, err
	}
	n, err := r.file.Read(p)
	if errors.Is(err, io.EOF) {
		return n, err
	}
	return n, r.fs.fail("read", r.file.Name(), err)
}

func (r hdfsReader) Close() error { return r.file.Close() }

func (h hadoopFS) Create(ctx context.Context, file string) (Writer, error) {
	defaults, err := h.client.ServerDefaults()
	if err = cmp.Or(err, h.client.MkdirAll(path.Dir(file), h.mode(0o755))); err != nil {
		return nil, h.fail("create", file, err)
	}
	// HDFS would take the hidden name, and refuse this one only when the work is done.
	if strings.Contains(file, ":") {
		return nil, h.fail("create", file, errors.New("HDFS allows no colon in a name"))
	}
	replication, _ := strconv.Atoi(h.access.Conf["dfs.replication"])
	w := &hdfsWriter{ctx: ctx, fs: h, staged: Staged{Path: file, Handle: stagedName()}}
	w.hidden = path.Join(path.Dir(file), w.staged.Handle)
	if w.file, err = h.client.CreateFile(w.hidden, cmp.Or(replication, defaults.Replication), defaults.BlockSize, h.mode(0o644)); err != nil {
		return nil, h.fail("create", file, err)
	}
	return w, nil
}

type hdfsWriter struct {
	ctx    context.Context
	fs     hadoopFS
	file   *hdfs.FileWriter
	hidden string
	staged Staged
	done   bool
}

// call bounds one operation. Between operations the pipeline may idle for any time.
func (w *hdfsWriter) call(operation func() error) error {
	err := w.ctx.Err()
	if err == nil {
		_ = w.file.SetDeadline(time.Now().Add(hdfsPatience))
		err = operation()
		_ = w.file.SetDeadline(time.Time{})
	}
	return w.fs.fail("write", w.staged.Path, err)
}

func (w *hdfsWriter) Write(p []byte) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	err = w.call(func() (err error) { n, err = w.file.Write(p); return err })
	w.staged.Size += int64(n)
	return n, err
}

func (w *hdfsWriter) Stage() (Staged, error) {
	err := w.call(w.file.Close)
	// The NameNode completes a file only once a DataNode has reported its last block.
	for wait := 2 * time.Millisecond; errors.Is(err, hdfs.ErrReplicating) && wait < hdfsPatience/2; wait *= 2 {
		time.Sleep(wait)
		err = w.call(w.file.Close)
	}
	w.done = err == nil
	return w.staged, err
}

func (w *hdfsWriter) Abort() {
	if !w.done {
		// What this leaves behind, Discard finds.
		_ = w.file.Abandon()
		_ = w.fs.client.Remove(w.hidden)
	}
}

func (h hadoopFS) Publish(ctx context.Context, staged Staged) error {
	from, err := stagedPath(staged)
	if err != nil {
		return err
	}
	if err = h.client.Rename(from, staged.Path); errors.Is(err, fs.ErrNotExist) {
		return checkPublished(ctx, h, staged)
	}
	return h.fail("publish", staged.Path, err)
}

func (h hadoopFS) Discard(ctx context.Context, dir string) error {
	infos, err := h.client.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	err = h.fail("discard", dir, err)
	for _, info := range infos {
		if child := path.Join(dir, info.Name()); info.IsDir() {
			err = errors.Join(err, h.Discard(ctx, child))
		} else if isStaged(info.Name()) {
			err = errors.Join(err, h.RemoveAll(ctx, child))
		}
	}
	return err
}

func (h hadoopFS) Mkdir(_ context.Context, dir string) error {
	err := h.client.MkdirAll(path.Dir(dir), h.mode(0o755))
	if err == nil {
		err = h.client.Mkdir(dir, h.mode(0o755))
	}
	return h.fail("mkdir", dir, err)
}

func (h hadoopFS) RemoveAll(_ context.Context, path string) error {
	return h.fail("remove", path, h.client.RemoveAll(path))
}

func (h hadoopFS) Blocks(ctx context.Context, path string) ([]Block, error) {
	return h.web.blocks(ctx, path), ctx.Err()
}
