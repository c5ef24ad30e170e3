package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"time"

	"github.com/colinmarc/hdfs/v2"

	"heddle/internal/retry"
	"heddle/internal/storage/access"
)

// hdfsWriter keeps a copy of the block that it is writing. After any failure it abandons that block, excludes the
// DataNodes at fault, and goes on in a new hidden file, which it fills with the old one's finished blocks and the copy.
// That one remedy serves for a lost DataNode, a lost pipeline and a NameNode's failover alike.
type hdfsWriter struct {
	ctx    context.Context
	fs     hadoopFS
	staged Staged
	// file is nil after a failure. The first finished bytes are then still in the file of staged.Handle.
	file     *hdfs.FileWriter
	finished int64
	// spool holds the bytes from finished to staged.Size.
	spool *os.File
	// failed are the hidden files that are no longer of use.
	failed []string
	done   bool
}

func (h hadoopFS) Create(ctx context.Context, file string) (Writer, error) {
	if err := h.checkWritable(ctx, file); err != nil {
		return nil, err
	}
	if err := h.mkdirAll(ctx, path.Dir(file)); err != nil {
		return nil, err
	}
	h.files.Replication = cmp.Or(h.files.Replication, h.defaults.Replication)
	h.files.BlockSize = cmp.Or(h.files.BlockSize, h.defaults.BlockSize)
	spool, err := newSpool()
	if err != nil {
		return nil, fmt.Errorf("create %s: %w", h.URL(file), err)
	}
	w := &hdfsWriter{ctx: ctx, fs: h, staged: Staged{Path: file}, spool: spool}
	if err := w.call(func() error { return nil }); err != nil {
		w.Abort()
		return nil, err
	}
	return w, nil
}

// newSpool returns a file without a name. A container's is on its node's disks.
func newSpool() (*os.File, error) {
	dir := os.TempDir()
	if access.InContainer() {
		dir = "."
	}
	spool, err := os.CreateTemp(dir, ".heddle-block-")
	if err == nil {
		err = os.Remove(spool.Name())
	}
	return spool, err
}

func (w *hdfsWriter) hidden(handle string) string { return path.Join(path.Dir(w.staged.Path), handle) }

// call runs an operation on a file that holds all that has been written so far.
func (w *hdfsWriter) call(operation func() error) error {
	return w.fs.call(w.ctx, "write", w.staged.Path, func(client *hdfs.Client) error {
		if w.file == nil {
			if err := w.begin(client); err != nil {
				return err
			}
		}
		err := operation()
		if err != nil {
			w.abandon(w.staged.Handle, err)
		}
		return err
	})
}

func (w *hdfsWriter) begin(client *hdfs.Client) (err error) {
	handle, files := stagedName(), w.fs.files
	// Even a creation that fails may have taken effect.
	w.failed = append(w.failed, handle)
	if w.file, err = client.CreateFile(w.hidden(handle), files.Replication, files.BlockSize, 0o666&^files.Umask); err != nil {
		return err
	}
	if err := w.refill(client); err != nil {
		w.abandon(handle, err)
		return err
	}
	w.failed = w.failed[:len(w.failed)-1]
	if w.staged.Handle != "" {
		w.failed = append(w.failed, w.staged.Handle)
	}
	w.staged.Handle = handle
	w.removeFailed(client)
	return nil
}

func (w *hdfsWriter) refill(client *hdfs.Client) error {
	if w.finished > 0 {
		old, err := client.Open(w.hidden(w.staged.Handle))
		if err != nil {
			return err
		}
		defer old.Close()
		if _, err := io.CopyN(w.file, old, w.finished); err != nil {
			return fmt.Errorf("copy its finished blocks: %w", err)
		}
	}
	_, err := io.Copy(w.file, io.NewSectionReader(w.spool, 0, w.staged.Size-w.finished))
	return err
}

func (w *hdfsWriter) abandon(handle string, cause error) {
	_ = w.file.Abandon()
	w.file = nil
	w.fs.dataNodes.learn(w.ctx, w.hidden(handle), cause)
}

// removeFailed leaves what it cannot remove to Discard.
func (w *hdfsWriter) removeFailed(client *hdfs.Client) {
	for _, handle := range w.failed {
		w.fs.dataNodes.forget(w.hidden(handle))
		_ = client.Remove(w.hidden(handle))
	}
	w.failed = nil
}

func (w *hdfsWriter) Write(p []byte) (written int, err error) {
	for blockSize := w.fs.files.BlockSize; written < len(p); {
		inBlock := w.staged.Size % blockSize
		chunk := p[written:][:min(int64(len(p)-written), blockSize-inBlock)]
		if err := w.call(func() error { _, err := w.file.Write(chunk); return err }); err != nil {
			return written, err
		}
		// The client begins a block only when the DataNodes and the NameNode have the one before.
		w.finished = w.staged.Size - inBlock
		if _, err := w.spool.WriteAt(chunk, inBlock); err != nil {
			return written, fmt.Errorf("keep a copy of a block of %s: %w", w.fs.URL(w.staged.Path), err)
		}
		written, w.staged.Size = written+len(chunk), w.staged.Size+int64(len(chunk))
	}
	return written, nil
}

// completion waits for a DataNode to report a file's last block to the NameNode.
var completion = retry.Policy{First: 2 * time.Millisecond, Max: time.Second, Patience: silenceLimit}

func (w *hdfsWriter) Stage() (Staged, error) {
	err := w.call(func() error {
		return completion.Do(w.ctx, func(err error) bool { return errors.Is(err, hdfs.ErrReplicating) }, w.file.Close)
	})
	if w.done = err == nil; w.done {
		w.fs.dataNodes.forget(w.hidden(w.staged.Handle))
		w.spool.Close()
	}
	return w.staged, err
}

func (w *hdfsWriter) Abort() {
	if w.done {
		return
	}
	w.done = true
	w.spool.Close()
	if w.file != nil {
		_ = w.file.Abandon()
	}
	if w.staged.Handle != "" {
		w.failed = append(w.failed, w.staged.Handle)
	}
	if client, err := w.fs.connected(); err == nil {
		w.removeFailed(client)
	}
}
