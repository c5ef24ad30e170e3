package master

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"heddle/internal/mr/job"
	"heddle/internal/storage"
)

const (
	successFile = "_SUCCESS"
	// In the job's state: each ApplicationMaster's mark, the journal's batches, and the sign that files are being published.
	markPrefix  = "master-"
	batchPrefix = "tasks-"
	commitSign  = "committing"

	parallelCalls = 16
)

// outputDir is a job's output directory. Users and other jobs may write in it too,
// so nothing is removed from it that the job's state does not show to be the job's.
type outputDir struct {
	store       storage.FS
	path, appID string
}

func (d *outputDir) state() string { return job.StateDir(d.path, d.appID) }

func (d *outputDir) mark(master int) string {
	return path.Join(d.state(), fmt.Sprintf("%s%06d", markPrefix, master))
}

func (d *outputDir) exists(ctx context.Context, name string) (bool, error) {
	_, err := d.store.Stat(ctx, name)
	return err == nil, unlessMissing(err)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// stateFiles lists the files in the job's state whose names start with prefix.
func (d *outputDir) stateFiles(ctx context.Context, prefix string) (files []string, err error) {
	entries, err := d.store.List(ctx, d.state())
	for _, entry := range entries {
		if strings.HasPrefix(path.Base(entry.Path), prefix) {
			files = append(files, entry.Path)
		}
	}
	return files, unlessMissing(err)
}

// rival returns the ID of another job that has state in the directory, if one has.
func (d *outputDir) rival(ctx context.Context) (string, error) {
	entries, err := d.store.List(ctx, path.Join(d.path, job.TemporaryDir))
	for _, entry := range entries {
		if name := path.Base(entry.Path); name != d.appID && strings.HasPrefix(name, "application_") {
			return name, nil
		}
	}
	return "", unlessMissing(err)
}

func inParallel[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(parallelCalls)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}

// declared returns the paths that the job's attempts have said they would create, beside their parts.
func (d *outputDir) declared(ctx context.Context) (map[string]bool, error) {
	files, err := d.stateFiles(ctx, job.DeclarationPrefix)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	paths := map[string]bool{}
	return paths, inParallel(files, func(file string) error {
		var names []string
		if err := d.readState(ctx, file, &names); err != nil && !errors.Is(err, errUnreadable) {
			return unlessMissing(err)
		}
		mu.Lock()
		defer mu.Unlock()
		for _, name := range names {
			paths[path.Join(d.path, name)] = true
		}
		return nil
	})
}

// subdirectories returns those of the output that lead to files, children first.
func (d *outputDir) subdirectories(files map[string]bool) []string {
	found := map[string]bool{}
	for file := range files {
		for dir := path.Dir(file); strings.HasPrefix(dir, d.path+"/"); dir = path.Dir(dir) {
			found[dir] = true
		}
	}
	dirs := slices.Sorted(maps.Keys(found))
	slices.Reverse(dirs)
	return dirs
}

// discard drops the job's files that are not published.
func (d *outputDir) discard(ctx context.Context, declared map[string]bool) error {
	return inParallel(append(d.subdirectories(declared), d.path), func(dir string) error {
		return d.store.DiscardFiles(ctx, dir, func(name string) bool {
			return declared[path.Join(dir, name)] || dir == d.path && (job.IsPart(name) || name == successFile)
		})
	})
}

// prune removes those of dirs that are empty, in order.
func (d *outputDir) prune(ctx context.Context, dirs ...string) error {
	for _, dir := range dirs {
		if err := d.store.RemoveEmpty(ctx, dir); err != nil {
			return err
		}
	}
	return nil
}

func (d *outputDir) removeState(ctx context.Context) error {
	if err := errors.Join(d.store.Discard(ctx, d.state()), d.store.RemoveAll(ctx, d.state())); err != nil {
		return err
	}
	return d.prune(ctx, path.Dir(d.state()))
}

// unpublish removes files that a commit published. _SUCCESS goes before the files that it vouches for.
func (d *outputDir) unpublish(ctx context.Context, files []storage.Staged) error {
	if err := d.store.RemoveAll(ctx, path.Join(d.path, successFile)); err != nil {
		return err
	}
	return inParallel(files, func(file storage.Staged) error {
		entry, err := d.store.Stat(ctx, file.Path)
		if err != nil || entry.IsDir || entry.Size != file.Size {
			return unlessMissing(err)
		}
		return d.store.RemoveAll(ctx, file.Path)
	})
}

// committedFiles returns what a commit may have published, and whether one was begun.
func (d *outputDir) committedFiles(ctx context.Context) (files []storage.Staged, begun bool, err error) {
	if begun, err = d.exists(ctx, path.Join(d.state(), commitSign)); !begun {
		return nil, false, err
	}
	records, err := newJournal(d, 0, zap.NewNop().Sugar()).read(ctx, func(job.Counters) counts { return counts{} })
	for _, r := range records {
		files = append(files, r.Result.Files...)
	}
	return files, true, unlessMissing(err)
}

// remove takes away all that the job wrote, and the directory if nothing else is
// in it. The state goes last, so that a removal which fails can be repeated.
func (d *outputDir) remove(ctx context.Context) error {
	if ours, err := d.exists(ctx, d.state()); !ours {
		return err
	}
	// The marks go before any file, so that a commit under way notices.
	marks, err := d.stateFiles(ctx, markPrefix)
	if err == nil {
		err = inParallel(marks, func(mark string) error { return d.store.RemoveAll(ctx, mark) })
	}
	if err != nil {
		return err
	}
	// Of two jobs with state here, at most one has got further than that.
	if rival, err := d.rival(ctx); err != nil {
		return err
	} else if started, err := d.hasStarted(ctx); err != nil {
		return err
	} else if rival != "" && !started {
		return d.removeState(ctx)
	}
	declared, err := d.declared(ctx)
	if err == nil {
		err = d.discard(ctx, declared)
	}
	if err != nil {
		return err
	}
	// Nothing more can be published now.
	files, begun, err := d.committedFiles(ctx)
	if err == nil && begun {
		err = d.unpublish(ctx, files)
	}
	if err != nil {
		return err
	}
	return d.vacate(ctx, declared)
}

// hasStarted reports whether any of the job's tasks has finished.
func (d *outputDir) hasStarted(ctx context.Context) (bool, error) {
	batches, err := d.stateFiles(ctx, batchPrefix)
	return len(batches) > 0, err
}

// vacate removes the state, and the directories that the job's files have left empty.
func (d *outputDir) vacate(ctx context.Context, files map[string]bool) error {
	if err := errors.Join(d.prune(ctx, d.subdirectories(files)...), d.removeState(ctx)); err != nil {
		return err
	}
	return d.prune(ctx, d.path)
}

// RemoveOutput removes what a job that has ended without success wrote in its output directory, and nothing else.
func RemoveOutput(ctx context.Context, url, appID string) error {
	store, dir, err := storage.Resolve(url)
	if err == nil {
		defer store.Close()
		err = (&outputDir{store, dir, appID}).remove(ctx)
	}
	if err != nil {
		return fmt.Errorf("remove the unfinished output: %w", err)
	}
	return nil
}

// ExistsError says that an output directory is there already, and what is in it.
type ExistsError struct {
	Location string
	// Holder is the job whose unfinished output it holds, if any.
	Holder string
}

// Exists explains why the directory dir, which its user calls location, cannot take a job's output.
func Exists(ctx context.Context, store storage.FS, dir, location string) error {
	holder, _ := (&outputDir{store: store, path: dir}).rival(ctx) // it exists either way
	return &ExistsError{location, holder}
}

func (e *ExistsError) Error() string {
	text := fmt.Sprintf("the output directory %s already exists", e.Location)
	if e.Holder == "" {
		return text
	}
	return fmt.Sprintf("%s: it holds the unfinished output of %s, which is still running or died before it could clean up. "+
		"If `heddle app status %[2]s` does not show it running, remove the directory and run again", text, e.Holder)
}

// Is makes it match fs.ErrExist.
func (*ExistsError) Is(target error) bool { return target == fs.ErrExist }
