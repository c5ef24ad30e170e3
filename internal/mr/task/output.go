package task

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"heddle/internal/mr/job"
	"heddle/internal/storage"
)

const writeSize = 256 << 10

// Output writes an attempt's part file.
type Output struct {
	// Buffer is what a record is appended to, for EndRecord.
	Buffer []byte

	attempt *Attempt
	file    storage.Writer
	// packer compresses into file, if the output is compressed.
	packer  io.WriteCloser
	records int64
}

// writeOutput runs write, and stages what it wrote. On failure it leaves nothing.
func (a *Attempt) writeOutput(write func(*Output) error) error {
	store, dir, err := a.stores.Resolve(a.Setup.Output)
	// A killed attempt must not bring back a directory that its job has removed.
	if err = cmp.Or(err, a.Context.Err()); err != nil {
		return err
	}
	name := fmt.Sprintf("%s%05d", cmp.Or(a.format.PartPrefix, fmt.Sprintf("%s-%.1s-", a.Config.BaseName, a.ID.Kind)), a.ID.Task)
	if a.Config.CompressOutput {
		name += a.Config.OutputCodec.Extension
	}
	if err := a.declare(name); err != nil {
		return err
	}
	out := &Output{attempt: a, Buffer: make([]byte, 0, writeSize+writeSize/4)}
	if out.file, err = store.Create(a.Context, path.Join(dir, name)); err != nil {
		return err
	}
	defer out.file.Abort()
	if a.Config.CompressOutput {
		if out.packer, err = a.Config.OutputCodec.Writer(out.file); err != nil {
			return err
		}
	}
	if err := write(out); err != nil {
		return err
	}
	return out.stage()
}

// EndRecord takes Buffer back, with one more record appended.
func (o *Output) EndRecord(buffer []byte) {
	o.Buffer = buffer
	o.records++
	if len(o.Buffer) >= writeSize {
		o.flush()
	}
}

func (o *Output) flush() {
	var dst io.Writer = o.file
	if o.packer != nil {
		dst = o.packer
	}
	if _, err := dst.Write(o.Buffer); err != nil {
		o.attempt.Fail(err)
	}
	o.Buffer = o.Buffer[:0]
	o.attempt.KeepAlive()
}

func (o *Output) stage() error {
	a := o.attempt
	o.flush()
	if o.packer != nil {
		if err := o.packer.Close(); err != nil {
			return err
		}
	}
	if err := a.Context.Err(); err != nil {
		return err
	}
	staged, err := o.file.Stage()
	a.Count([...]string{"MAP_OUTPUT_RECORDS", "REDUCE_OUTPUT_RECORDS"}[a.ID.Kind], o.records)
	a.count(job.GroupFileSystem, "BYTES_WRITTEN", staged.Size)
	a.staged = append(a.staged, staged)
	return err
}

// sideDir is where the job's code may leave more files for the output directory.
func (a *Attempt) sideDir() string { return filepath.Join(a.localDir(), a.Name()+".files") }

func (a *Attempt) stageSideFiles() error {
	store, output, err := a.stores.Resolve(a.Setup.Output)
	if err != nil {
		return err
	}
	side := os.DirFS(a.sideDir())
	return fs.WalkDir(side, ".", func(name string, entry fs.DirEntry, err error) error {
		if name == "." && errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil || entry.IsDir() {
			return err
		}
		source, err := side.Open(name)
		if err != nil {
			return err
		}
		defer source.Close()
		file, err := store.Create(a.Context, path.Join(output, name))
		if err != nil {
			return err
		}
		defer file.Abort()
		if _, err := io.Copy(file, source); err != nil {
			return err
		}
		staged, err := file.Stage()
		a.staged = append(a.staged, staged)
		a.KeepAlive()
		return err
	})
}
