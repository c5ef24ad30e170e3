package task

import (
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"

	"heddle/internal/mr/job"
	"heddle/internal/storage"
)

// declare lists, in the job's state, files that the attempt is about to create in the output.
func (a *Attempt) declare(names ...string) error {
	if names = slices.DeleteFunc(names, job.IsPart); len(names) == 0 {
		return nil
	}
	store, output, err := a.stores.Resolve(a.Setup.Output)
	if err != nil {
		return err
	}
	// Writing would bring back the state of a job that has ended.
	state := job.StateDir(output, a.Setup.AppID)
	if _, err := store.Stat(a.Context, state); err != nil {
		return err
	}
	file := path.Join(state, job.DeclarationPrefix+a.Name()+"-"+strconv.Itoa(len(a.staged)))
	return storage.WriteWith(a.Context, store, file, func(w io.Writer) error { return job.Write(w, names) })
}

func (a *Attempt) declareSideFiles() error {
	var names []string
	// Staging them meets the same errors, and reports them.
	_ = fs.WalkDir(os.DirFS(a.sideDir()), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return nil
	})
	return a.declare(names...)
}
